"""Turnguard: a reverse proxy that guards turns of the OpenAI Responses API."""
