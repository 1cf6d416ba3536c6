"""Measurements. Everything here talks only to loopback."""
