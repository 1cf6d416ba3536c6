"""The `turnguard` command."""
