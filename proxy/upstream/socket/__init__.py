"""Upstream over a WebSocket. `routing.py` has the table that says whose a frame is."""
