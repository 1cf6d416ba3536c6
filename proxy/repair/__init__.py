"""Repairs of a request, before it is sent and after upstream refuses it. Nothing here does I/O.

A turn sees only a `PendingRequest`. That changes a request in three ways, each of which needs more evidence:

1. Up front (`upfront.py`), for damage that every server refuses, such as a call with no output.
2. By a rule (`rules.py`), when an error names the damage: in an item, a tool or a parameter. A rule acts at once, and
   is cached as soon as upstream accepts the result.
3. By a search (`simplify/`), when the same request has been refused three times and no rule knows why. What the search
   finds is a plan, which is trusted only when a second turn confirms it (`plans.py`).

`diagnosis.py` tells the turn which of these an error deserves, and `mender.py` carries them out. All of them edit a
`History`, in which everything stays the bytes that came until it is changed. The same damage always gets the same
repair in the same place, since a prompt cache needs an unchanged prefix.

An example. Codex sends a `developer` message and `prompt_cache_retention` to a server that takes neither.

    turn 1  as it came         400 "Unsupported parameter: prompt_cache_retention"  a rule drops it
            without it         400 "Unexpected message role."                       no rule knows this
            the same, twice    400, 400                                             so it is no chance
            `system` role      200                                                  the rule and the plan are stored
    turn 2  without it         400 "Unexpected message role."                       this confirms the plan
            `system` role      200
    turn 3  both, up front     200

Had turn 2 been accepted with its `developer` message, the plan would have been forgotten.

Servers word their errors as they like. Prefer what an error shares with the request, such as a path, a name or a value,
to any list of sentences. Add a rule only where the search would lose more.

A quote stands between two marks that its content cannot forge. The proxy never fetches an image or a file. The cache
keeps hashes of up to 20,000 pieces for an hour, but a repair of encrypted content lasts for as long as it is used.
"""
