"""Upstream has refused the request, and would take it if its history were mended."""

from proxy.guard.verdict import Verdict
from proxy.turn.recoveries.obstacles import refusal_in
from proxy.turn.retry import Retry
from proxy.turn.turn import Turn

_SIMPLIFIED = "simplified"


async def repair_named(turn: Turn, verdict: Verdict) -> Retry | None:
    """Mends the damage that the error names."""
    pending, refusal = turn.pending, refusal_in(turn, verdict)
    is_healed = refusal is not None and await turn.services.work_on(len(pending.body), pending.heal, refusal)
    return Retry("heal", "healed") if is_healed else None


async def simplify(turn: Turn, verdict: Verdict) -> Retry | None:
    """Tries a plainer request. If none is accepted, the client gets the first error, which is about what it sent."""
    pending, refusal = turn.pending, refusal_in(turn, verdict)
    # Upstream has taken this history before, so it is what the proxy added that it refuses.
    if not refusal or turn.was_accepted:
        return None
    if not await turn.services.work_on(len(pending.body), pending.simplify, refusal):
        return None
    return Retry("heal", _SIMPLIFIED, falls_back_on=None if turn.count(_SIMPLIFIED) else "refusal")
