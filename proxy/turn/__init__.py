"""One turn, from its request to its record. Start at `loop.py`."""
