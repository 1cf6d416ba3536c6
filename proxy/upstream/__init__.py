"""The way to the API behind the proxy. `interface.py` says what a turn needs of it."""
