"""Upstream over HTTP: `pool.py` moves bytes, and `reply.py` makes a turn's replies of them.

The status and headers decide a reply's form, before any of its body is read. For a request that asks for a stream:

    200 text/event-stream        "stream"  cut into events, each with the bytes that it came in
    200 application/json         "whole"   one response, from a server that does not stream
    429 text/html                "whole"   an error, whatever its type
    200 text/plain               "opaque"  relayed unread, as is any body in an unknown encoding

A wrong type is allowed for. A "whole" 200 whose first bytes are those of an event is a stream after all, and a "stream"
that holds one finished response as JSON gives it as its ending.

The pool keeps no cookies and follows no redirects. A changed or regenerated request gets its own `Idempotency-Key` and
bypasses OpenRouter's cache, or it could be given the same faulty reply again.
"""
