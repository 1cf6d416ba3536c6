"""What a retry has to show. Without that, the client gets what it would have got from the attempt before."""

from collections.abc import Callable

from msgspec import Struct


class Evidence(Struct, frozen=True):
    """What the client would get if the turn ended with some attempt."""

    was_accepted: bool
    """Whether upstream has taken the history, in this attempt or an earlier one."""
    fails: bool
    has_output: bool
    """Whether there is a call, some text, or something else to show for the turn, such as an image."""
    has_whole_call: bool
    has_only_declared_calls: bool
    is_intact: bool
    """Whether upstream ended the response itself, and none of it has to be left out."""
    owes_an_answer: bool
    """Whether the attempt was to finish the client's answer, and has not."""


class Proof(Struct, frozen=True):
    is_met: Callable[[Evidence], bool]
    holds_output: bool = False
    """Whether the retry is held until it ends, since text that the client has could not be taken back."""


ACCEPTED = Proof(lambda evidence: evidence.was_accepted)
"""The proof for a simplified request. If none is accepted, the client gets the error about its own request."""

NOT_QUIET = Proof(lambda evidence: evidence.has_output or evidence.fails)
"""The proof after a fault. A failed retry is as loud as the fault was, but an empty one would pass for a success."""

NOT_FAILED = Proof(lambda evidence: not evidence.fails)
"""The proof after a response that could have been delivered. A failure would leave the client worse off."""

WHOLE_CALL = Proof(lambda evidence: evidence.has_whole_call, holds_output=True)
"""The proof after the model was told of a cut call. It may as well claim that the work is done, and call nothing."""

INTACT = Proof(lambda evidence: evidence.is_intact)
"""The proof after a response that had lost nothing. A salvage or a dropped call would leave the client worse off."""

DECLARED_CALLS = Proof(lambda evidence: evidence.has_whole_call and evidence.has_only_declared_calls, holds_output=True)
"""The proof after a call of an unknown tool, which the client may know how to answer."""

RESUMED = Proof(lambda evidence: not evidence.owes_an_answer)
"""The proof for a resume. `guard/resumption.py` says what finishes an answer."""
