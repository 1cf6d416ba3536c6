"""`turnguard check` and `turnguard demo`: the same requests, alone and through the proxy."""
