"""`turnguard demo`: the four faults, with and without the proxy."""
