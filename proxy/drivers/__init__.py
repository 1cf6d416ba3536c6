"""All the I/O and framing of a turn. `conductor` does what a turn asks, over HTTP or a WebSocket."""
