"""Upstream over HTTP: `pool.py` moves bytes, and `turn.py` makes a turn's replies of them."""
