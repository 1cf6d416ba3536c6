"""What may follow a verdict. Each recovery is a function in a file of its own, and a row of this table.

It returns a `Retry`, or the reason why there can be none, or None if the verdict is not its concern.
"""

from collections.abc import Awaitable, Callable

from proxy.guard.verdict import Verdict
from proxy.turn.recoveries.regenerate import regenerate
from proxy.turn.recoveries.repair import repair_named, simplify
from proxy.turn.recoveries.resume import resume_answer
from proxy.turn.recoveries.socket import renew_socket, replay_chain
from proxy.turn.recoveries.tell import tell_of_cut, tell_of_unknown_tool
from proxy.turn.recoveries.wait import wait_out
from proxy.turn.retry import Retry
from proxy.turn.turn import Turn
from proxy.wire.reasons import NotRetried

Recovery = Callable[[Turn, Verdict], Awaitable[Retry | NotRetried | None]]

RECOVERIES: tuple[Recovery, ...] = (
    renew_socket,
    replay_chain,
    repair_named,
    simplify,
    wait_out,
    tell_of_cut,
    tell_of_unknown_tool,
    resume_answer,
    regenerate,
)


async def first_that_applies(turn: Turn, verdict: Verdict) -> Retry | None:
    """If the verdict is a fault and there is no retry, the record says why."""
    if not (verdict.has_failed or verdict.retryable or verdict.truncated or verdict.is_tolerable):
        return None
    for recovery in RECOVERIES:
        outcome = await recovery(turn, verdict)
        if isinstance(outcome, Retry) and turn.chain and turn.chain.is_lost:
            outcome = NotRetried.PARENT_LOST
        if isinstance(outcome, Retry):
            return outcome
        if outcome:
            turn.report.not_retried(outcome)
            return None
    return None
