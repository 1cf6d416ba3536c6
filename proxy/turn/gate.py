"""The one gate. Every request after a turn's first passes here, whichever recovery proposed it."""

from proxy.turn.retry import Retry, retries_left
from proxy.turn.situation import ChainState, Situation
from proxy.wire.reasons import NotRetried


def obstacle_to(retry: Retry, situation: Situation) -> NotRetried | None:
    if situation.is_interrupted:
        return NotRetried.INTERRUPTED
    if retry.uses_budget and retries_left(situation.retries, situation.settings) <= 0:
        has_failed_to_resume = situation.tried.was_resume and situation.received.answer
        return NotRetried.ANSWER_RELEASED if has_failed_to_resume else NotRetried.BUDGET
    if situation.tried.may_have_acted:
        return NotRetried.EFFECTS
    if situation.received.has_call:
        return NotRetried.CALL_RELEASED
    if retry.generates_again and not _can_follow_what_the_client_has(situation):
        return NotRetried.ANSWER_RELEASED
    if situation.chain is ChainState.LOST:
        return NotRetried.PARENT_LOST
    return None


def _can_follow_what_the_client_has(situation: Situation) -> bool:
    received = situation.received
    if received.has_output and not situation.settings.retry_after_text:
        return False
    if received.answer:
        return received.answer.can_be_resumed
    # After a leak, the clean start is closed and a whole answer follows. JSON could not be read that way.
    return not received.has_json
