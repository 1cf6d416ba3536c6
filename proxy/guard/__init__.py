"""The rules for a response. No I/O, no clock.

`inspector` finds faults, `buffer` says when an event may leave, `writer` owns what the client has,
and `endings` finishes a response that cannot pass as it came.
"""
