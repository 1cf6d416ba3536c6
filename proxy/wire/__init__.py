"""The protocol: JSON, SSE framing, events, item types, requests and error bodies. No I/O, no clock."""
