"""Sends the same request again, for a fault that another generation may not have."""

from proxy.guard.verdict import Verdict
from proxy.turn.recoveries.obstacles import obstacle_to_a_new_answer
from proxy.turn.retry import Retry
from proxy.turn.turn import Turn
from proxy.upstream.headers import stated_delay
from proxy.wire.reasons import NotRetried

MAX_DELAY_SECONDS = 10

_DEFAULT_DELAY_SECONDS = 0.5
_TOLERATED = "tolerable {}"


async def regenerate(turn: Turn, verdict: Verdict) -> Retry | NotRetried | None:
    if not (verdict.has_failed or verdict.retryable or verdict.cut_a_call):
        return None
    cause, delay = (
        _TOLERATED.format(verdict.reason) if verdict.is_tolerable else verdict.reason,
        delay_after(turn, verdict),
    )
    if not verdict.retryable or delay > MAX_DELAY_SECONDS or (verdict.is_tolerable and turn.count(cause)):
        return NotRetried.LASTING
    if obstacle := obstacle_to_a_new_answer(turn, verdict):
        return obstacle
    # A response that could have been delivered must not become a failure.
    can_be_delivered = verdict.is_tolerable and not verdict.provisional
    return Retry("retry", cause, is_free=False, delay=delay, falls_back_on="failure" if can_be_delivered else None)


def delay_after(turn: Turn, verdict: Verdict) -> float:
    """Upstream's own error is given a moment to pass. A cut or a leak is retried at once."""
    if verdict.error is None:
        return 0
    stated = (verdict.delay, stated_delay(turn.attempt.reply.headers) if turn.attempt.reply else None)
    return next((seconds for seconds in stated if seconds is not None), _DEFAULT_DELAY_SECONDS)
