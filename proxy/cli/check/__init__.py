"""`turnguard check` and `turnguard demo`: the same requests, alone and through the proxy.

A `Case` is a short conversation, which a plain `Client` holds with the service. A `Trial` plays it twice and compares
the two results. For "The stream dies inside a call":

    alone      a proxy that only observes cuts the stream, and the client objects: damaged, "half a call"
    guarded    a proxy that guards cuts it too, and retries; its record says so: ok, "retried"
    verdict    better

Each side gets a new proxy, so that nothing learned in one case helps another. The demo is the same check, with
`builtin` as its service.
"""
