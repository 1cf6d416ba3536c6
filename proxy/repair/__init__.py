"""Request in, request out: up-front repairs, and heals for what upstream refuses. No I/O, no clock."""
