"""One turn: repair, send, heal or retry, record."""
