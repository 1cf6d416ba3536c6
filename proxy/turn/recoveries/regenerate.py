"""Sends the same request again, for a fault that another generation may not have."""

from proxy.guard.inspector import OTHER_FAMILY
from proxy.guard.verdict import (
    BrokeOff,
    CallLost,
    Errored,
    Faulty,
    Finished,
    Flawed,
    Suspicion,
    Truncated,
    Unrunnable,
    has_cut_a_call,
)
from proxy.repair.diagnosis import Cause
from proxy.turn.proofs import DECLARED_CALLS, INTACT, NOT_FAILED, NOT_QUIET, Proof
from proxy.turn.retry import Kind, Retry
from proxy.turn.situation import Situation
from proxy.wire.reasons import NotRetried, Reason

_DELAY_AFTER_AN_ERROR = 0.5
_LONGEST_DELAY_SECONDS = 10
_OTHER_FAMILY = "other_family"


def resend_after_unknown_tool(situation: Situation) -> Retry | NotRetried | None:
    """There is no note, since the client may have the tool after all. If the model insists, the call is delivered."""
    if situation.verdict.reason != Reason.UNKNOWN_TOOL:
        return None
    if situation.count(Reason.UNKNOWN_TOOL):
        return NotRetried.LASTING
    return Retry(Kind.RETRY, Reason.UNKNOWN_TOOL, uses_budget=True, proofs=(NOT_FAILED, INTACT, DECLARED_CALLS))


def regenerate(situation: Situation) -> Retry | NotRetried | None:
    verdict = situation.verdict
    if isinstance(verdict, Finished | Truncated) and not has_cut_a_call(verdict):
        return None
    if not _could_go_better(situation):
        return NotRetried.LASTING
    if situation.tried.lacks_only_its_ending and situation.received.answer:
        return NotRetried.ANSWER_RELEASED  # it is salvaged, which costs no generation
    delay = _delay_after(situation)
    if delay > _LONGEST_DELAY_SECONDS:
        return NotRetried.LASTING
    cause = _OTHER_FAMILY if verdict == OTHER_FAMILY else verdict.reason
    return Retry(Kind.RETRY, cause, delay, uses_budget=True, proofs=_proofs_after(situation))


def _could_go_better(situation: Situation) -> bool:
    match situation.verdict:
        # These two can be delivered as they are, so they are worth only one more try.
        case Unrunnable(reason=reason):
            return not situation.count(reason)
        case verdict if verdict == OTHER_FAMILY:
            return not situation.count(_OTHER_FAMILY)
        case BrokeOff() | Faulty() | Flawed() | Suspicion():
            return True
        # A limit or a filter that is named would cut the same request again.
        case Truncated(reason=reason) | CallLost(reason=reason):
            return reason == Reason.INCOMPLETE
        case Errored(error=error) if situation.tried.has_items:
            return error.is_transient or situation.cause is Cause.MODEL_OUTPUT
        # An error of any other cause has had its resends.
        case Errored():
            return situation.cause is Cause.OUTAGE
        case _:
            return False


def _delay_after(situation: Situation) -> float:
    """Upstream's own error gets a moment to pass. A cut or a leak needs none."""
    if not isinstance(situation.verdict, Errored):
        return 0
    stated = situation.tried.stated_delay
    return _DELAY_AFTER_AN_ERROR if stated is None else stated


def _proofs_after(situation: Situation) -> tuple[Proof, ...]:
    match situation.verdict:
        case Unrunnable():
            return (NOT_FAILED,)
        case Flawed() | Truncated():
            return (NOT_FAILED, NOT_QUIET)
        case _:
            return (NOT_QUIET,)
