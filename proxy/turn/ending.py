"""Ends a guarded turn: with which attempt, in which form, and with the record handed in before the last frame."""

from proxy.guard import failures
from proxy.guard.endings import Ending
from proxy.guard.judge import failure_of_cut
from proxy.guard.verdict import Verdict
from proxy.turn.client import Finish
from proxy.turn.turn import Turn
from proxy.wire.items import tool_name
from proxy.wire.reasons import FAULTS, NotRetried, Reason

_NOT_A_STREAM = Verdict(Reason.UPSTREAM_ERROR, "upstream answered the retry of a stream in one piece")
_PARENT_LOST = "upstream has lost the response that this one continues. Send the whole history."


async def end_turn(turn: Turn, verdict: Verdict) -> None:
    writer, report = turn.writer, turn.report
    turn.note_outcome(verdict)
    report.spent(turn.attempt)
    must_stream = writer.has_begun or writer.event_count > 0 or turn.policy.on_socket
    if must_stream and not turn.attempt.is_stream and not verdict.failure:
        verdict = _NOT_A_STREAM
    verdict = _after_any_fallback(turn, _with_any_earlier_fault(turn, verdict))
    attempt = turn.attempt
    if not verdict.has_failed:
        await _map_ids(turn)

    is_deliverable = not verdict.has_failed and (verdict.is_tolerable or not (verdict.retryable or verdict.cut_a_call))
    if report.record.not_retried == NotRetried.PARENT_LOST and not is_deliverable:
        words = f" Upstream said: {verdict.error.message}" if verdict.error and verdict.error.message else ""
        ending = attempt.endings.of_failure(failures.inviting_a_retry(f"{verdict.reason}: {_PARENT_LOST}{words}"))
    elif must_stream or (attempt.is_stream and attempt.inspector.response and not attempt.passes_untouched):
        ending = attempt.endings.of_stream(verdict, turn.cut_calls)
    elif attempt.passes_untouched:
        report.ended(attempt, verdict, Ending(), writer)
        body = attempt.body if attempt.has_whole_body else None
        return await report.finish(Finish(attempt.reply, body=body, untouched=True))
    else:
        ending = attempt.endings.of_whole_reply(verdict, turn.cut_calls, attempt.body)
    report.ended(attempt, verdict, ending, writer)
    await report.finish(Finish(attempt.reply, writer.take(), ending.body, ending.problem, trailing=[*attempt.unread]))


def _after_any_fallback(turn: Turn, verdict: Verdict) -> Verdict:
    fallback, attempt = turn.fallback, turn.attempt
    if not (fallback and fallback.is_better_than(attempt, verdict, turn.writer)):
        return verdict
    attempt.endings.make_way_for_retry(left_open=attempt.resumption.answer if attempt.resumption else None)
    attempt.close()
    turn.writer.begin_attempt()
    turn.attempt = fallback.attempt
    if fallback.verdict.reason == Reason.NO_ANSWER:  # the notice then names what the model tried to call
        turn.cut_calls = [*(tool_name(call.body) for call in attempt.output.calls), *attempt.output.leaked_tools]
    if fallback.is_refusal:
        turn.report.not_simplified()
    if attempt.resumption:
        turn.report.not_retried(NotRetried.ANSWER_RELEASED)
    return fallback.verdict


def _with_any_earlier_fault(turn: Turn, verdict: Verdict) -> Verdict:
    """A retry that came to nothing has not mended the fault before it, and must not make that quiet."""
    if turn.cut_calls and verdict.leaves_work_undone and not turn.attempt.output.calls:
        reason = verdict.reason if verdict.truncated else Reason.MAX_OUTPUT_TOKENS
        return Verdict(reason, failure_of_cut(reason, turn.policy, agent_can_go_on=False), truncated=True)
    faults = [cause for cause in turn.report.record.retried if cause in FAULTS]
    if faults and verdict.reason == Reason.NO_ANSWER:
        return Verdict(faults[-1], "the response went wrong, and its retry had no answer")
    return verdict


async def _map_ids(turn: Turn) -> None:
    """Later requests will name a stored response, and a resumed message, by the id that the client was shown."""
    attempt, writer, services = turn.attempt, turn.writer, turn.services
    if not turn.policy.request.stored:
        return
    shown_id = (writer.is_spliced and writer.response_id) or attempt.response_id
    services.outages.note_stored(turn.account, shown_id)
    real_ids: dict[object, object] = {shown_id: attempt.response_id}
    if attempt.resumption and attempt.resumption.rewrite:
        real_ids[writer.items[attempt.resumption.answer].body.get("id")] = attempt.resumption.rewrite.body.get("id")
    for shown, real in real_ids.items():
        if isinstance(shown, str) and isinstance(real, str) and real not in ("", shown):
            await services.recorder.map_id(shown, real)
