"""The end of an observed turn. Every event has passed at once, and the record says what guarding would have done.

What the guards would have released decides whether they could retry. So the writer keeps its account as usual, but
nothing is ever sent from it.
"""

from contextlib import suppress

from proxy.guard.endings import Ending
from proxy.guard.failures import problem_of
from proxy.guard.policy import read_limit
from proxy.guard.verdict import Verdict
from proxy.turn.client import Finish
from proxy.turn.retry import Retry
from proxy.turn.turn import Turn
from proxy.upstream.errors import TooLarge, UpstreamError
from proxy.wire import events
from proxy.wire.items import tool_name
from proxy.wire.reasons import ASKED_FOR_BY_CLIENT, Reason


async def watch_to_the_end(turn: Turn, verdict: Verdict, retry: Retry | None) -> None:
    attempt, report = turn.attempt, turn.report
    turn.note_outcome(verdict)
    seen = Ending(dropped_calls=_broken_calls(turn, verdict))
    would: list[str] = [] if retry is None or retry.kind == "heal" else [retry.kind]
    if retry is None and not attempt.passes_untouched:
        guarded = _guarded_ending(turn, verdict)
        seen.suspect_calls = guarded.suspect_calls
        would += ["drop"] if guarded.dropped_calls or (verdict.reason == Reason.LEAK and not _passed(turn)) else []
        would += ["empty_output"] if guarded.filled_output else []
    would += ["repeated_call"] if attempt.output.repeated_calls else []
    report.record.would = [*(+turn.pending.repairs), *would]
    report.record.simplified = list(turn.pending.simplified)
    try:
        await _pass_the_rest(turn)
    finally:
        frames = report.passed(attempt.latest_read, turn.policy)
        report.ended(attempt, verdict, seen, turn.writer)
    if attempt.reply is None:
        return await report.finish(Finish(problem=problem_of(verdict, [], has_effects=False)))
    if attempt.has_whole_body:
        return await report.finish(Finish(attempt.reply, body=attempt.body, untouched=True))
    await report.finish(Finish(attempt.reply, [bytes(attempt.body)] if attempt.body else frames, untouched=True))


async def _pass_the_rest(turn: Turn) -> None:
    """Up to the read that has the ending, since that read must wait for the record."""
    attempt, limit = turn.attempt, read_limit(turn.policy.settings)
    with suppress(UpstreamError, TooLarge):
        while attempt.reply and attempt.is_stream and not attempt.passes_untouched:
            for event in attempt.latest_read:
                if event.response is not None:
                    attempt.inspector.note(event.response)
            has_ended = attempt.inspector.awaits_rest_of_failure
            if has_ended or any(event.type in events.ENDINGS for event in attempt.latest_read):
                return
            if attempt.reply.unfinished_bytes > limit:
                return
            await turn.flush()
            attempt.latest_read = await attempt.reply.read_events()


def _guarded_ending(turn: Turn, verdict: Verdict) -> Ending:
    attempt = turn.attempt
    if attempt.has_whole_body:
        return attempt.endings.of_whole_reply(verdict, [], attempt.body)
    return attempt.endings.of_stream(verdict, [])


def _passed(turn: Turn) -> bool:
    return any(message.has_passed_a_leak for message in turn.attempt.output.messages)


def _broken_calls(turn: Turn, verdict: Verdict) -> list[str]:
    """Those that reached the client cut or malformed. After a leak, the rest of the response is not inspected."""
    if verdict.reason == Reason.LEAK or verdict.reason in ASKED_FOR_BY_CLIENT:
        return []
    calls = turn.attempt.output.calls
    return [tool_name(call.body) for call in calls if not call.whole or call in verdict.unfinished_calls]
