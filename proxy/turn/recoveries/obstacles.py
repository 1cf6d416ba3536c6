"""What stands in the way of sending a request again."""

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import Call, Hosted
from proxy.guard.verdict import Verdict
from proxy.turn.turn import Turn
from proxy.wire.errors import ApiError
from proxy.wire.reasons import NotRetried, Reason


def refusal_in(turn: Turn, verdict: Verdict) -> ApiError | None:
    """Upstream's error, if it came before any item and the client still wants the turn. Nothing was generated then."""
    return None if turn.attempt.output.items or turn.client.interrupted.is_set() else verdict.error


def obstacle_to_a_new_answer(turn: Turn, verdict: Verdict, *, is_free: bool = False) -> NotRetried | None:
    """The first reason why the response may not be generated again from its start."""
    obstacle = obstacle_to_generating(turn, is_free=is_free)
    if obstacle is None and _would_answer_twice(turn, verdict):
        return NotRetried.ANSWER_RELEASED
    return obstacle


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


def answer_in_progress(turn: Turn, *, even_before_calls: bool = False) -> AssistantMessage | None:
    """The client's last message, if it is an answer and the response has not gone on to use a tool."""
    resumption, items = turn.attempt.resumption, turn.attempt.output.items
    if resumption and not resumption.is_proved:
        return resumption.answer
    messages = [item for item in turn.writer.items if isinstance(item, AssistantMessage) and not item.blank]
    if not messages or not messages[-1].is_answer:
        return None
    answer = messages[-1]
    in_this_attempt = resumption.rewrite if resumption and answer is resumption.answer else answer
    if in_this_attempt is None or in_this_attempt not in items:
        return None
    later, is_final = items[in_this_attempt.position + 1 :], answer.body.get("phase") == "final_answer"
    if any(isinstance(item, Call) for item in later) and not (is_final and even_before_calls):
        return None
    # Some servers put a search in the middle of an answer.
    has_searched = in_this_attempt.done and any(isinstance(item, Hosted) for item in later)
    return None if has_searched and not is_final else answer


def _would_answer_twice(turn: Turn, verdict: Verdict) -> bool:
    """After a leak, the clean start is closed and a whole answer follows. JSON could not be read that way."""
    if turn.policy.request.asks_for_json:
        return any(isinstance(item, AssistantMessage) and item.is_answer for item in turn.writer.items)
    return verdict.reason != Reason.LEAK and answer_in_progress(turn) is not None
