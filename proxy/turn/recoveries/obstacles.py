"""What stands in the way of sending a request again."""

from proxy.guard.items import Call
from proxy.guard.verdict import Verdict
from proxy.turn.turn import Turn
from proxy.wire.errors import ApiError
from proxy.wire.reasons import NotRetried

_DEFAULT_DELAY_SECONDS = 0.5
_LONGEST_DELAY_SECONDS = 10


def refusal_in(turn: Turn, verdict: Verdict) -> ApiError | None:
    """Upstream's error, if it came before any item and the client still wants the turn. Nothing was generated then."""
    return None if turn.attempt.output.items or turn.client.interrupted.is_set() else verdict.error


def delay_before_retry(turn: Turn, verdict: Verdict) -> float | None:
    """None if the fault will last. Upstream's own error gets a moment to pass, and a cut or a leak gets none."""
    stated = turn.attempt.stated_delay(verdict) if verdict.error else 0
    delay = _DEFAULT_DELAY_SECONDS if stated is None else stated
    return delay if verdict.retryable and delay <= _LONGEST_DELAY_SECONDS else None


def obstacle_to_generating(turn: Turn, *, is_free: bool = False) -> NotRetried | None:
    if turn.client.interrupted.is_set():
        return NotRetried.INTERRUPTED
    if turn.retries_left <= 0 and not is_free:
        return NotRetried.BUDGET
    if turn.attempt.output.has_effects:
        return NotRetried.EFFECTS
    if any(isinstance(item, Call) for item in turn.writer.items):
        return NotRetried.CALL_RELEASED
    if turn.writer.items and not turn.policy.settings.retry_after_text:
        return NotRetried.ANSWER_RELEASED
    return None
