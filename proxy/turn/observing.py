"""An observed turn. Every event passes at once, and the record says what guarding would have done.

What the guards would have released decides whether they could retry. So they run as usual up to the first decision,
but nothing that they write is ever sent.
"""

from contextlib import closing, suppress

from proxy.guard.failures import problem_of
from proxy.guard.finisher import Ending
from proxy.guard.policy import read_limit
from proxy.guard.verdict import Failure, Suspicion, Verdict, unfinished_calls_of
from proxy.turn.attempt import Attempt
from proxy.turn.delivery import Delivery
from proxy.turn.loop import decide
from proxy.turn.peers import LastPart
from proxy.turn.retry import Kind, Retry
from proxy.turn.services import Services
from proxy.turn.turn import Turn
from proxy.upstream.errors import TooLarge, UpstreamError
from proxy.wire import events
from proxy.wire.items import tool_name
from proxy.wire.reasons import ASKED_FOR_BY_CLIENT, Reason

# A heal is named by its repair, so it has no entry.
_WOULD = {Kind.WAIT: "wait", Kind.RESEND: "retry", Kind.RETRY: "retry", Kind.RESUME: "resume"}


async def watch_turn(services: Services, turn: Turn) -> None:
    with closing(turn):
        attempt = turn.attempt
        verdict, retry = await _first_decision(turn)
        seen = Ending(dropped_calls=_broken_calls(attempt, verdict))
        if retry:
            would = [_WOULD[retry.kind]] if retry.kind in _WOULD else []
        else:
            guarded = _guarded_ending(attempt, verdict)
            seen.delivered_calls = guarded.delivered_calls
            would = _changes_in(guarded, attempt, verdict)
        if attempt.output.repeated_calls:
            would.append("repeated_call")
        if attempt.filled_in:
            would.append("stream_shape")
        turn.books.observed(turn.outgoing.pending, would)

        try:
            await _pass_the_rest(attempt, turn.delivery)
        finally:
            frames = turn.delivery.take_frames(attempt)
            turn.books.ended(attempt, verdict, seen)
        services.ids.note_ended(attempt.response_id)
        await turn.books.finish(_last_part(attempt, verdict, frames))


async def _first_decision(turn: Turn) -> tuple[Verdict, Retry | None]:
    while True:
        verdict = await turn.next_verdict()
        decision = await decide(turn, verdict)
        if isinstance(decision, Retry):
            return verdict, decision
        if decision:
            turn.note_obstacle(decision)
        if not isinstance(verdict, Suspicion):
            return verdict, None
        turn.attempt.go_on()


def _guarded_ending(attempt: Attempt, verdict: Verdict) -> Ending:
    if attempt.passes_untouched:
        return Ending()
    if attempt.has_whole_body:
        return attempt.finisher.end_whole_reply(verdict, attempt.body)
    return attempt.finisher.end_stream(verdict)


def _changes_in(guarded: Ending, attempt: Attempt, verdict: Verdict) -> list[str]:
    has_passed_a_leak = any(message.has_passed_a_leak for message in attempt.output.messages)
    drops_a_leak = verdict.reason == Reason.LEAK and not has_passed_a_leak
    changes = ["drop"] if guarded.dropped_calls or drops_a_leak else []
    if guarded.filled_output:
        changes.append("empty_output")
    return changes


def _broken_calls(attempt: Attempt, verdict: Verdict) -> list[str]:
    """The tools whose calls reached the client cut or malformed. After a leak, the rest is not judged."""
    if verdict.reason == Reason.LEAK or verdict.reason in ASKED_FOR_BY_CLIENT:
        return []
    unfinished = unfinished_calls_of(verdict)
    return [tool_name(call.body) for call in attempt.output.calls if not call.whole or call in unfinished]


async def _pass_the_rest(attempt: Attempt, delivery: Delivery) -> None:
    """Up to the read that has the ending, since that read must wait for the record."""
    reply = attempt.reply
    is_read_as_events = attempt.is_stream and not attempt.passes_untouched
    if reply is None or not is_read_as_events:
        return
    limit = read_limit(attempt.policy.settings)
    with suppress(UpstreamError, TooLarge):
        while True:
            has_ended = attempt.inspector.has_heard_an_ending or any(e.type in events.ENDINGS for e in attempt.unread)
            attempt.skim()
            if has_ended or reply.unfinished_bytes > limit:
                return
            await delivery.flush(attempt)
            await attempt.read()


def _last_part(attempt: Attempt, verdict: Verdict, frames: list[bytes]) -> LastPart:
    if attempt.reply is None:
        assert isinstance(verdict, Failure)
        return LastPart(problem=problem_of(verdict, [], has_effects=False))
    if attempt.has_whole_body:
        return LastPart(attempt.reply, body=attempt.body, untouched=True)
    return LastPart(attempt.reply, [bytes(attempt.body)] if attempt.body else frames, untouched=True)
