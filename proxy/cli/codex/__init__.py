"""Codex ignores OPENAI_BASE_URL without a word, so `turnguard run` finds its provider and moves that."""
