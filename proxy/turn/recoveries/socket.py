"""What only a socket loses: itself after 60 minutes, and the unstored responses that lived in it."""

from proxy.guard.verdict import Verdict
from proxy.turn.recoveries.obstacles import refusal_in
from proxy.turn.recoveries.resume import generating_again
from proxy.turn.retry import Retry
from proxy.turn.turn import Turn
from proxy.wire.reasons import NotRetried

_EXPIRED = "socket_expired"


async def renew_socket(turn: Turn, verdict: Verdict) -> Retry | NotRetried | None:
    """The end of a socket is no fault of the turn, so the first costs no retry."""
    if not (verdict.error and verdict.error.is_socket_expiry) or turn.count(_EXPIRED):
        return None
    if turn.policy.has_effects and (turn.attempt.inspector.response or turn.policy.request.buffer_ids):
        return NotRetried.EFFECTS
    if refusal_in(turn, verdict):
        return Retry("heal", _EXPIRED)
    return generating_again(turn, verdict, Retry("retry", _EXPIRED))


async def replay_chain(turn: Turn, verdict: Verdict) -> Retry | None:
    """Any retry of a chained turn carries the chain's whole history. Here nothing else was wrong."""
    refusal = refusal_in(turn, verdict)
    if refusal and refusal.is_lost_parent and turn.chain and not turn.chain.is_lost:
        return Retry("heal", refusal.code)
    return None
