"""Clients over HTTP: turns, and everything else, which is relayed."""
