"""The token limit would cut the same request again, so the model is told to write less."""

from proxy.guard.failures import listed
from proxy.guard.verdict import unfinished_calls_of
from proxy.turn.proofs import WHOLE_CALL
from proxy.turn.retry import Kind, Retry, as_note
from proxy.turn.situation import Situation
from proxy.wire.items import tool_name
from proxy.wire.reasons import NotRetried, Reason

# Each is more insistent than the one before, so that a model at temperature 0 does not write the same again.
# Each speaks of one reply, since a stored chain keeps the note for good.
_ADVICE = (
    "In your next reply only, make the call again with less in it. The rest of the work can follow in later calls.",
    "This is the second time. In your next reply only, make the call with half as much in it. The rest can follow.",
    "This is the last try. In your next reply only, write nothing but a short call that gets the work started.",
)


def tell_of_cut(situation: Situation) -> Retry | NotRetried | None:
    settings = situation.settings
    if situation.verdict.reason != Reason.MAX_OUTPUT_TOKENS or settings.on_cut_call != "retry":
        return None
    cut_calls = _cut_calls(situation)
    if not cut_calls:
        return None
    times_told = situation.count(Reason.MAX_OUTPUT_TOKENS)
    if times_told >= len(_ADVICE):
        return NotRetried.LASTING
    what_happened = f"The output token limit cut off your call of {listed(cut_calls)}, and no call of that reply ran."
    return Retry(
        Kind.RETRY,
        Reason.MAX_OUTPUT_TOKENS,
        uses_budget=settings.max_retries == 0,  # it is free, unless the user wants no second generation at all
        proofs=(WHOLE_CALL,),
        note=as_note(f"{what_happened} {_ADVICE[times_told]}"),
        cut_calls=tuple(dict.fromkeys([*_told_of(situation), *cut_calls])),
    )


def _cut_calls(situation: Situation) -> list[str]:
    """If the limit stopped the model before it could make a cut call again, that call is still the one to make."""
    if situation.tried.has_calls:
        return [tool_name(call.body) for call in unfinished_calls_of(situation.verdict)]
    return _told_of(situation)


def _told_of(situation: Situation) -> list[str]:
    told_of = [retry.cut_calls for retry in situation.retries if retry.cut_calls]
    return list(told_of[-1]) if told_of else []
