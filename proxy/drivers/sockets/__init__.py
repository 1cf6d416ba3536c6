"""The WebSocket driver. `upgrade` opens both sockets, and then runs a `session` of turns or a plain `tunnel`."""
