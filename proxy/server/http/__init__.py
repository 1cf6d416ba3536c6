"""Clients over HTTP.

A request is answered by one coroutine, `http_turn` or `relay`, which writes to a `Connection`. If the client hangs up,
that coroutine is cancelled wherever it is waiting, and closes its request to upstream on the way out. If upstream
breaks off and nothing can be done, the coroutine returns without `Connection.end`. uvicorn then drops the connection,
so the client cannot take half a reply for a whole one.
"""
