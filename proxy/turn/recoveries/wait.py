"""Waits for what passes by itself: an overload, a rate limit, a restart, or upstream's lag in storing a response."""

import random

from proxy.guard.verdict import BrokeOff, Errored, Unreached, UpstreamFailure, Verdict
from proxy.repair.diagnosis import Cause
from proxy.turn.proofs import NOT_FAILED
from proxy.turn.retry import Kind, Retry
from proxy.turn.situation import Situation
from proxy.wire.reasons import UNREACHABLE, NotRetried

_FIRST_DELAY_SECONDS = 0.5
_LONGEST_DELAY_SECONDS = 10
_MOST_DOUBLINGS = 16
_JITTER = 0.25
_SECONDS_WITH_A_RESPONSE_IN_HAND = 3
# A stated delay that keeps proving too short grows too, but this many times more slowly than an unstated one.
_SLOWER_IF_STATED = 5


def wait_for_storage(situation: Situation) -> Retry | None:
    """Azure can take seconds to find what it has just stored. If the wait is in vain, a heal may still help."""
    if situation.refusal_of_request is None or not situation.names_what_was_just_stored:
        return None
    return _wait(situation, situation.leeway.of_request)


def wait_out(situation: Situation) -> Retry | NotRetried | None:
    if situation.tried.has_items or not _is_outage(situation):
        return None
    if situation.settings.max_wait_seconds == 0 and isinstance(situation.verdict, Errored):
        return None  # with waiting off, an error inside a stream still gets a retry, as any broken stream does
    return _wait(situation, _seconds_for_an_outage(situation)) or NotRetried.OUTAGE


def cause_of(verdict: Verdict) -> str:
    """For the record: the status, the code, or both."""
    match verdict:
        case Errored(error=error):
            return error.code or verdict.reason
        case UpstreamFailure(error=error):
            return f"{error.status} {error.code}".strip()
        case Unreached():
            return UNREACHABLE
        case _:
            return verdict.reason


def _is_outage(situation: Situation) -> bool:
    match situation.verdict:
        case UpstreamFailure(error=error):
            return error.is_locked or (error.is_outage and situation.cause is Cause.OUTAGE)
        # An upstream that has never answered is more likely a typo.
        case Unreached(has_answered_before=has_answered_before):
            return has_answered_before
        # A balancer, or a container's port, accepts a connection and then drops it while its server is starting.
        case BrokeOff() if not situation.tried.had_reply:
            return bool(situation.retries) and situation.retries[-1].kind is Kind.WAIT
        case _:
            return False


def _seconds_for_an_outage(situation: Situation) -> float:
    """If an earlier attempt can be delivered, the client would have had that at once without the proxy."""
    proofs = [proof for retry in situation.retries for proof in retry.proofs]
    if NOT_FAILED not in proofs:
        return situation.leeway.of_outage
    waited = sum(retry.delay for retry in situation.retries if retry.kind is Kind.WAIT)
    return min(situation.leeway.of_outage, _SECONDS_WITH_A_RESPONSE_IN_HAND - waited)


def _wait(situation: Situation, seconds_left: float) -> Retry | None:
    stated = situation.tried.stated_delay
    shortest_of_use = min(_FIRST_DELAY_SECONDS, situation.settings.max_wait_seconds / 4)
    if seconds_left <= 0 or seconds_left < max(stated or 0, shortest_of_use):
        return None
    waits_so_far = sum(retry.kind is Kind.WAIT for retry in situation.retries)
    least, most = _delay_range(stated, waits_so_far)
    if most > seconds_left:
        least = max(stated or 0, min(least, seconds_left / 2))
        most = seconds_left
    # The random part keeps a crowd of turns from coming back in one instant.
    return Retry(Kind.WAIT, cause_of(situation.verdict), random.uniform(least, most))


def _delay_range(stated: float | None, waits_so_far: int) -> tuple[float, float]:
    doubled = _FIRST_DELAY_SECONDS * 2 ** min(waits_so_far, _MOST_DOUBLINGS)
    if stated is None:
        middle = min(doubled, _LONGEST_DELAY_SECONDS)
        return middle * (1 - _JITTER), middle * (1 + _JITTER)
    least = max(stated, min(doubled / _SLOWER_IF_STATED, _LONGEST_DELAY_SECONDS))
    return least, least * (1 + _JITTER)
