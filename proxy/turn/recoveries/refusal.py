"""Upstream has answered with an error. It may come by chance, or the request may really be at fault.

A change that the error names is made at once. Any other is a guess, so the error first has to show that it repeats.
"""

from itertools import takewhile

from proxy.repair.diagnosis import Cause
from proxy.turn.proofs import ACCEPTED, NOT_QUIET
from proxy.turn.recoveries.wait import cause_of
from proxy.turn.retry import Kind, Retry
from proxy.turn.situation import Situation
from proxy.wire.reasons import NotRetried

_RESEND_DELAYS = (0.5, 1)
# A request that was healed or generated again gets resends of its own, up to this many in the whole turn.
_MOST_RESENDS = 6
_SIMPLIFIED = "simplified"


def heal(situation: Situation) -> Retry | None:
    """Mends what the error names."""
    return Retry(Kind.HEAL, "healed", repair="heal") if situation.refusal else None


def resend(situation: Situation) -> Retry | NotRetried | None:
    """Sends the request again as it is."""
    error = situation.refusal
    may_be_resent = error is not None and not error.forbids_retry
    if not (may_be_resent and _may_be_chance(situation)):
        return None
    is_about_model_output = situation.cause is Cause.MODEL_OUTPUT
    if is_about_model_output and situation.settings.max_retries == 0:
        return NotRetried.BUDGET
    delay = _delay_before_resend(situation)
    if delay is None:
        return None
    cause = cause_of(situation.verdict)
    if is_about_model_output:
        # The model has tried to make a call, so an empty response would hide that loss.
        return Retry(Kind.RESEND, cause, delay, follows_a_generation=True, proofs=(NOT_QUIET,))
    return Retry(Kind.RESEND, cause, delay)


def simplify(situation: Situation) -> Retry | None:
    """Tries the next plainer request."""
    # If upstream has taken this history before, the fault is not in it.
    if situation.refusal is None or situation.was_accepted:
        return None
    if _may_be_about_the_request(situation):
        return Retry(Kind.HEAL, _SIMPLIFIED, repair="simplify", proofs=(ACCEPTED, NOT_QUIET))
    return None


def _may_be_chance(situation: Situation) -> bool:
    if situation.cause is Cause.MODEL_OUTPUT:
        return True
    # A search begins only once the error has repeated.
    return _may_be_about_the_request(situation) and not _is_searching(situation)


def _may_be_about_the_request(situation: Situation) -> bool:
    """A bare 404 from a route that has never answered more likely means a wrong address."""
    error = situation.refusal
    is_404 = error is not None and error.status == 404
    if is_404 and situation.cause is Cause.BARE:
        return situation.route_has_answered
    return situation.cause in (Cause.BARE, Cause.UNEXPLAINED)


def _is_searching(situation: Situation) -> bool:
    return situation.count(_SIMPLIFIED) > 0 and not situation.was_accepted


def _delay_before_resend(situation: Situation) -> float | None:
    """None if the request has had its resends, or the client would give up first."""
    kinds = [retry.kind for retry in situation.retries if retry.kind is not Kind.WAIT]
    in_a_row = len(list(takewhile(lambda kind: kind is Kind.RESEND, reversed(kinds))))
    if in_a_row >= len(_RESEND_DELAYS) or kinds.count(Kind.RESEND) >= _MOST_RESENDS:
        return None
    delay = _RESEND_DELAYS[in_a_row]
    return delay if delay < situation.leeway.of_client else None
