"""The side that clients talk to. `app.py` has the routes."""
