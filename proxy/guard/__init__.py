"""The rules for a response. They do no I/O and read no clock.

`inspector` finds faults, `buffer` says when an event may leave, `writer` owns what the client has, `resumption`
continues a cut answer, and `endings` finishes a response that cannot pass as it came.
"""
