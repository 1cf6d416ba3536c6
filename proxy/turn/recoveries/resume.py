"""Finishes an answer that broke off while the client was reading it."""

from msgspec.structs import replace

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import Call
from proxy.guard.resumption import can_be_resumed, text_of
from proxy.guard.verdict import Verdict
from proxy.turn.recoveries.obstacles import delay_before_retry, obstacle_to_generating
from proxy.turn.retry import FallsBackOn, Retry, note
from proxy.turn.turn import Turn
from proxy.wire.items import type_of
from proxy.wire.reasons import NotRetried, Reason

_WRITE_IT_AGAIN = note(
    "Your last reply was cut off. Write it again from its first character, exactly as it was, and then finish it."
)


async def resume_answer(turn: Turn, verdict: Verdict) -> Retry | NotRetried | None:
    attempt, delay = turn.attempt, delay_before_retry(turn, verdict)
    if delay is None or not _answer_to_resume(turn, verdict):
        return None
    if not turn.policy.request.stored and attempt.endings.can_salvage_answer(verdict):
        return NotRetried.ANSWER_RELEASED  # nothing can chain to it, so only its ending is missing
    retry = generating_again(turn, verdict, Retry("retry", verdict.reason, is_free=False, delay=delay))
    return NotRetried.ANSWER_RELEASED if retry == NotRetried.BUDGET and attempt.resumption else retry


def generating_again(turn: Turn, verdict: Verdict, retry: Retry) -> Retry | NotRetried:
    """This retry, if nothing stands in its way. It becomes a resume if the client would else get an answer twice."""
    if obstacle := obstacle_to_generating(turn, is_free=retry.is_free):
        return obstacle
    answer = _answer_to_resume(turn, verdict)
    if answer is None:
        # After a leak, the clean start is closed and a whole answer follows. JSON could not be read that way.
        has_answer = any(isinstance(item, AssistantMessage) and item.is_answer for item in turn.writer.items)
        return NotRetried.ANSWER_RELEASED if has_answer and turn.policy.request.asks_for_json else retry
    sent = turn.writer.items[answer]
    if not can_be_resumed(answer, sent, verdict):
        return NotRetried.ANSWER_RELEASED
    shown = [{"type": "message", "role": "assistant", "content": text_of(sent.body_so_far)}, _WRITE_IT_AGAIN]
    # Whatever goes wrong before there is proof, the turn ends as it would have without the first resume.
    falls_back_on: FallsBackOn = None if turn.attempt.is_resuming else "failure"
    return replace(retry, kind="resume", shown=shown, answer=answer, falls_back_on=falls_back_on)


def _answer_to_resume(turn: Turn, verdict: Verdict) -> AssistantMessage | None:
    """The client's last message, unless it is a preamble, or has leaked."""
    resumption, items = turn.attempt.resumption, turn.attempt.output.items
    if resumption and not resumption.is_proved:
        return resumption.answer
    messages = [item for item in turn.writer.items if isinstance(item, AssistantMessage) and not item.blank]
    if verdict.reason == Reason.LEAK or not messages or not messages[-1].is_answer:
        return None
    answer = messages[-1]
    in_this_attempt = resumption.rewrite if resumption and answer is resumption.answer else answer
    if in_this_attempt is None or in_this_attempt not in items:
        return None
    # With no phase, a message is a preamble if a tool is used after it. Some servers search in mid-answer, though.
    later = items[in_this_attempt.position + 1 :]
    has_searched = in_this_attempt.done and any(type_of(item.body).endswith("_call") for item in later)
    is_preamble = has_searched or any(isinstance(item, Call) for item in later)
    return None if is_preamble and answer.body.get("phase") != "final_answer" else answer
