"""One turn, from its request to its record. Start at `loop.py`.

An *attempt* is one request to upstream, and a *verdict* says how it ended. After a bad verdict the loop asks three
questions, each of which has one place:

    recoveries/   What could be tried?   Pure functions from a `Situation` to a `Retry`.
    gate.py       Is that allowed?       Budget, effects, and what the client already has.
    proofs.py     Did it work?           Asked when the turn ends. A retry with no proof gives way to the try before it.

A recovery changes nothing. Only the loop does, through the `Turn`, whose parts each own one kind of state:

    outgoing.py     the request, with its repairs and the proxy's notes
    delivery.py     what the client has been sent, and when it last heard anything
    patience.py     how long the turn has waited
    fallback.py     the attempts that were given up, in case their retries prove nothing
    bookkeeper.py   the record, which the turn writes and never reads

An example. The token limit cuts a call, so the verdict is `CallLost`. `tell_of_cut` proposes to send the request again
with a note, and names the proof `WHOLE_CALL`. The gate finds no obstacle, and the first attempt is kept as a fallback.
The model now answers "I have saved it" and calls nothing. That is a sound response, so no recovery applies, and the
turn ends. But the proof is not met. The second attempt's text, which was held, is thrown away, and the client gets the
failure of the first.

The loop knows the network only through two protocols: `upstream/interface.py`, and `Client` in `peers.py`.
"""
