"""What may follow a verdict. Each recovery is a pure function, and a row of the table below.

It returns a `Retry`, or the reason why there can be none, or None if the verdict is not its concern. It checks neither
budget nor effects, since the gate does that for all of them.

A wait lasts as long as upstream asks, or else half a second, doubling up to ten. Besides the usual statuses, a turn
waits for a 402 that states a delay, for a locked conversation, and for an item that was stored in the last minute and
cannot be found yet. It does not wait for a 501, or for a request or a model that is too large. Once a request's wait
has run out, or its client has hung up, that request gets no other for five minutes.

A refusal is never resumed, nor is a message that upstream itself closed as cut. A tool is not judged to be unknown in a
chained request, since an earlier turn may have declared it.
"""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from proxy.turn.recoveries.refusal import heal, resend, simplify
from proxy.turn.recoveries.regenerate import regenerate, resend_after_unknown_tool
from proxy.turn.recoveries.resume import as_resume
from proxy.turn.recoveries.socket import renew_socket, replay_chain
from proxy.turn.recoveries.tell import tell_of_cut
from proxy.turn.recoveries.wait import wait_for_storage, wait_out
from proxy.turn.retry import Retry
from proxy.turn.situation import Situation
from proxy.wire.reasons import NotRetried

Recovery = Callable[[Situation], Retry | NotRetried | None]

RECOVERIES: tuple[Recovery, ...] = (
    renew_socket,
    replay_chain,
    wait_for_storage,
    heal,
    wait_out,
    resend,
    simplify,
    tell_of_cut,
    resend_after_unknown_tool,
    regenerate,
)
_OF_A_WARM_UP: tuple[Recovery, ...] = (renew_socket, replay_chain, heal)
"""A warm-up is only there to save time, so it is not worth a delay."""


def proposals(situation: Situation) -> Iterator[Retry | NotRetried]:
    for recovery in _OF_A_WARM_UP if situation.is_warm_up else RECOVERIES:
        proposal = recovery(situation)
        if isinstance(proposal, Retry):
            yield _completed(proposal, situation)
        elif proposal:
            yield proposal


def _completed(retry: Retry, situation: Situation) -> Retry:
    """Adds what holds for any retry, whatever its cause."""
    if situation.tried.may_have_been_billed:
        retry = replace(retry, uses_budget=True)
    if retry.generates_again and situation.received.answer:
        retry = as_resume(retry, situation.received.answer)
    return retry
