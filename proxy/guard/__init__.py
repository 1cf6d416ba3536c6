"""The rules for a response. No I/O, no clock.

`inspector` finds faults, `holdback` says when an event may leave, `delivered` owns what the client has,
and `endings` finishes a response that cannot pass as it came.
"""
