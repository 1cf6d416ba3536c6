"""What only a socket loses: itself after 60 minutes, and the unstored responses that lived in it."""

from proxy.guard.verdict import error_of
from proxy.turn.proofs import NOT_QUIET
from proxy.turn.retry import Kind, Retry
from proxy.turn.situation import ChainState, Situation

_EXPIRED = "socket_expired"


def renew_socket(situation: Situation) -> Retry | None:
    """The end of a socket is no fault of the turn, so the first uses none of MAX_RETRIES."""
    error = error_of(situation.verdict)
    has_expired = error is not None and error.is_socket_expiry
    if not has_expired or situation.count(_EXPIRED):
        return None
    if situation.tried.has_items:
        return Retry(Kind.RETRY, _EXPIRED, proofs=(NOT_QUIET,))
    return Retry(Kind.HEAL, _EXPIRED)


def replay_chain(situation: Situation) -> Retry | None:
    """Upstream has lost the parent. A plain retry is enough, since every retry carries a chain's whole history."""
    error = situation.refusal_of_request
    if error is None or not error.is_lost_parent:
        return None
    return Retry(Kind.HEAL, error.code) if situation.chain is ChainState.KEPT else None
