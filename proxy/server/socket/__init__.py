"""Clients over a WebSocket: sessions of turns, and everything else, which is tunnelled."""
