"""Sends the same request again, for a fault that another generation may not have."""

from proxy.guard.verdict import Verdict
from proxy.turn.recoveries.obstacles import delay_before_retry
from proxy.turn.recoveries.resume import generating_again
from proxy.turn.retry import FallsBackOn, Retry
from proxy.turn.turn import Turn
from proxy.wire.reasons import NotRetried


async def regenerate(turn: Turn, verdict: Verdict) -> Retry | NotRetried | None:
    if not (verdict.has_failed or verdict.retryable or verdict.cut_a_call):
        return None
    cause = f"tolerable {verdict.reason}" if verdict.is_tolerable else verdict.reason
    if (delay := delay_before_retry(turn, verdict)) is None or (verdict.is_tolerable and turn.count(cause)):
        return NotRetried.LASTING
    # A first response that could have been delivered must not become a failure.
    is_first = not any(retry.generates_again for retry in turn.retries)
    falls_back_on: FallsBackOn = "failure" if is_first and verdict.is_tolerable and not verdict.provisional else None
    return generating_again(turn, verdict, Retry("retry", cause, False, delay, falls_back_on=falls_back_on))
