"""Upstream over a WebSocket.

One socket carries many turns. A *lane* is a `stream_id`, and runs one response at a time. An `Exchange` is one
`response.create` and the frames that answer it; the turn reads it as its `Reply`.

Take a turn whose response fails, and which is sent again:

1. `SocketUpstream.send` (`pool.py`) opens an exchange on the pool's current socket, and sends the create.
2. The socket's reader (`reader.py`) asks the table in `routing.py` whose each frame is, and puts it in that exchange.
   A frame that belongs to no response goes straight to the client.
3. Upstream sends `error`. The turn closes the exchange, and sends again.
4. If no other lane needs the old socket, it is *retired*: it is closed, and the pool opens a new one
   (`connection.py`). The client's own socket stays open.
5. If the old socket is kept, upstream may yet send `response.failed` for the same failure. `leftovers.py` knows that
   frame, so that it does not end the retry.

`modes.py` has all that differs when the proxy only observes.

A retry on a socket that another lane needs first waits for the response that it replaces to end or stall. Renewing a
socket at upstream's limit of 60 minutes costs nothing of MAX_RETRIES.
"""
