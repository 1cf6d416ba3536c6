"""Waits out an outage: an overload, a rate limit, or an upstream that has gone away for a moment."""

import random

from proxy.guard.verdict import Verdict
from proxy.turn.outages import is_outage
from proxy.turn.retry import Retry
from proxy.turn.turn import Turn
from proxy.wire.reasons import NotRetried, Reason

_FIRST_DELAY_SECONDS = 0.5
_LONGEST_DELAY_SECONDS = 10
# The part of the client's own timeout that may be spent, so that it gets the real error and not a timeout.
_SHARE_OF_CLIENTS_TIMEOUT = 0.8


async def wait_out(turn: Turn, verdict: Verdict) -> Retry | NotRetried | None:
    attempt, longest = turn.attempt, turn.policy.settings.max_wait_seconds
    will_pass = is_outage(verdict) or _is_still_down(turn, verdict) or _is_slow_to_store(turn, verdict)
    if attempt.output.items or not will_pass:
        return None
    if turn.client.interrupted.is_set():
        return NotRetried.INTERRUPTED
    has_begun = attempt.inspector.response is not None and not (verdict.error and verdict.error.is_locked)
    if turn.policy.has_effects and (has_begun or not verdict.was_turned_away):
        return NotRetried.EFFECTS
    if not longest:
        return None if verdict.retryable else NotRetried.OUTAGE
    stated = attempt.stated_delay(verdict)
    if stated and stated > longest:
        return NotRetried.OUTAGE  # nothing is waited for, so the outage's clock does not start
    delay = _next_delay(stated, sum(retry.kind == "wait" for retry in turn.retries), _seconds_left(turn), longest)
    return NotRetried.OUTAGE if delay is None else Retry("wait", _cause_of(turn, verdict), delay=delay)


def _is_still_down(turn: Turn, verdict: Verdict) -> bool:
    """A balancer, or a container's port, accepts a connection and then drops it while its server is starting."""
    was_waiting = bool(turn.retries) and turn.retries[-1].kind == "wait"
    return was_waiting and turn.attempt.reply is None and verdict.reason == Reason.STREAM_CUT and verdict.retryable


def _is_slow_to_store(turn: Turn, verdict: Verdict) -> bool:
    is_lost = verdict.error is not None and verdict.error.is_lost_parent
    return is_lost and turn.services.outages.was_just_stored(turn.account, turn.policy.request.previous_response_id)


def _seconds_left(turn: Turn) -> float:
    """Another turn's success starts the outage's clock again, so each turn's own waiting is bounded too."""
    policy, longest = turn.policy, turn.policy.settings.max_wait_seconds
    ends_at = turn.services.outages.began_at(turn.account, policy.request.model) + longest
    if not turn.writer.has_begun:  # after that, heartbeats keep the client's timer from running out
        ends_at = min(ends_at, turn.report.started_at + policy.client_timeout * _SHARE_OF_CLIENTS_TIMEOUT)
    return min(ends_at - turn.now(), longest - turn.report.record.waited_ms / 1000)


def _next_delay(stated: float | None, waits: int, left: float, longest: float) -> float | None:
    """Every delay has a random part, so that a crowd of turns does not come back in one instant."""
    if left < max(stated or 0, min(_FIRST_DELAY_SECONDS, longest / 4)):
        return None
    doubled = min(_FIRST_DELAY_SECONDS * 2 ** min(waits, 16), _LONGEST_DELAY_SECONDS * (1 if stated is None else 5))
    if stated is None:
        least, most = doubled * 0.75, doubled * 1.25
    else:  # a short stated delay that keeps proving too short grows as well
        least = max(stated, doubled / 5)
        most = least * 1.25
    if most > left:
        least, most = max(stated or 0, min(least, left / 2)), left
    return random.uniform(least, most)


def _cause_of(turn: Turn, verdict: Verdict) -> str:
    if verdict.error is None:
        return verdict.error_code or verdict.reason
    if turn.attempt.is_stream:  # an error in a stream has no status of its own
        return verdict.error.code or verdict.reason
    return f"{verdict.error.status} {verdict.error.code}".strip()
