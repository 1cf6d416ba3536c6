"""Clients over a WebSocket.

`upgrade.py` opens upstream's socket, and then accepts the client's. A socket to the Responses API gets a `Session`, and
any other is tunnelled unread (`tunnel.py`). In a session, each `response.create` is a turn, and any other frame is a
*command*. A *lane* is a `stream_id`: its turns run in order, beside those of other lanes.

Take a turn with `store: false` that breaks off after its preamble, and that the client then interrupts:

1. `session.py` makes the create a `SocketTurn` (`turn.py`), which waits for its lane and then runs as over HTTP.
2. The turn's `LaneClient` (`client.py`) sends the preamble. The client now knows the response as `resp_1`.
3. Upstream's socket closes, and the turn goes again on a new one. There the response is `resp_2`.
4. The client interrupts `resp_1`. `commands.py` tells the turn that it may no longer be retried, and passes the command
   on with `resp_2` in it. Upstream's answer is renamed the other way.
5. The turn ends. `responses.py` keeps that pair of ids and the chain's items, so that the next turn can continue
   `resp_1` even if upstream has lost it.

A peer that stops reading holds up only its own socket. No message is compressed.

The libraries keep a socket's last frame until another comes, which `protocol.py` works around, and a closed socket's
handshake until Python next collects garbage.

A command that names no response and no `stream_id` is for the turn that has no `stream_id`, or else for every turn. Any
failure reaches the client as one frame with a `status`, and a lost parent has the code `previous_response_not_found`.
While a response is held, the client gets `keepalive` events.
"""
