"""Finishes an answer that broke off while the client was reading it."""

from msgspec.structs import replace

from proxy.guard.resumption import can_be_resumed, text_of
from proxy.guard.verdict import Verdict
from proxy.turn.recoveries.obstacles import answer_in_progress, obstacle_to_generating
from proxy.turn.recoveries.regenerate import MAX_DELAY_SECONDS, delay_after
from proxy.turn.retry import Retry, note
from proxy.turn.turn import Turn
from proxy.wire.reasons import NotRetried

_WRITE_IT_AGAIN = note(
    "Your last reply was cut off. Write it again from its first character, exactly as it was, and then finish it."
)


async def resume_answer(turn: Turn, verdict: Verdict) -> Retry | NotRetried | None:
    attempt, delay = turn.attempt, delay_after(turn, verdict)
    if not (verdict.retryable and (verdict.broke_off or attempt.is_resuming)) or delay > MAX_DELAY_SECONDS:
        return None
    if not turn.policy.request.stored and attempt.endings.can_salvage_answer(verdict):
        return NotRetried.ANSWER_RELEASED  # nothing can chain to it, so only its ending is missing
    retry = resuming(turn, verdict.reason, is_free=False)
    if retry == NotRetried.BUDGET and attempt.resumption:
        return NotRetried.ANSWER_RELEASED
    return replace(retry, delay=delay) if isinstance(retry, Retry) else retry


def resuming(turn: Turn, cause: str, *, is_free: bool) -> Retry | NotRetried | None:
    """None if the client is not in the middle of an answer."""
    answer = answer_in_progress(turn, even_before_calls=True)
    if answer is None:
        return None
    if obstacle := obstacle_to_generating(turn, is_free=is_free):
        return obstacle
    if not can_be_resumed(answer, turn.writer.items[answer]):
        return NotRetried.ANSWER_RELEASED
    # Whatever goes wrong before there is proof, the turn ends as it would have without the resume.
    has_fallback = turn.attempt.is_resuming
    shown = [
        {"type": "message", "role": "assistant", "content": text_of(turn.writer.items[answer].body_so_far)},
        _WRITE_IT_AGAIN,
    ]
    return Retry(
        "resume", cause, is_free, shown=shown, answer=answer, falls_back_on=None if has_fallback else "failure"
    )
