"""Upstream over HTTP: `pool.py` moves bytes, and `reply.py` makes a turn's replies of them."""
