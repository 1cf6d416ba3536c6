"""Repairs of a request, before it is sent and after upstream refuses it. Nothing here does I/O."""
