"""The way to the API behind the proxy.

A turn knows two protocols, both in `interface.py`. An `Upstream` sends a request, and a `Reply` gives what comes back.
`http/` and `socket/` implement them, and `faults/` wraps either for a fire drill. Nothing here judges a reply or
decides to retry.

Take a streamed turn over HTTP, whose connection breaks:

1. The turn calls `send(None)`, which means the request as the client sent it. `headers.py` says which headers go with
   it, and `endpoint.py` says where to.
2. `send` returns once the status has come. The reply's `form` is "stream", so the turn calls `read_events` until it has
   a verdict.
3. A read raises `Cut`. The errors in `errors.py` differ in what is known of the request: after `Unreachable` it never
   left, and after `Cut` it may have run.
4. The turn closes the reply, which stops the generation, and calls `send` again.

On a socket, the turn takes the same four steps.
"""
