"""The HTTP driver: `turn` for what is guarded, and `relay` for everything else."""
