"""Ends a guarded turn with one of its attempts. Whatever later turns need is saved before the client gets the end."""

from typing import NamedTuple

from proxy.guard import failures
from proxy.guard.finisher import Ending
from proxy.guard.items import Call
from proxy.guard.verdict import Ended, Flawed, Unusable, Verdict, error_of, has_cut_a_call
from proxy.guard.writer import ResponseWriter
from proxy.turn.attempt import Attempt
from proxy.turn.fallback import Result
from proxy.turn.outgoing import Outgoing
from proxy.turn.peers import LastPart
from proxy.turn.services import Services
from proxy.turn.turn import Turn
from proxy.wire.codec import as_text
from proxy.wire.errors import Problem
from proxy.wire.items import tool_name
from proxy.wire.reasons import NotRetried, Reason

_NOT_A_STREAM = Unusable(Reason.UPSTREAM_ERROR, "upstream answered the retry of a stream in one piece")
_PARENT_LOST = "upstream has lost the response that this one continues. Send the whole history."


class Conclusion(NamedTuple):
    """What a socket needs to know of a turn in order to continue it."""

    shown_id: str
    real_id: str
    outgoing: Outgoing


async def end_turn(services: Services, turn: Turn, result: Result) -> Conclusion:
    attempt, verdict, was_accepted = result
    writer = turn.delivery.writer
    books = turn.books
    lost_in_retry = _return_to(result, turn) if attempt is not turn.attempt else []
    if not was_accepted:
        await turn.outgoing.give_up_search()
        books.search_failed(turn.outgoing.pending)

    if turn.obstacle == NotRetried.PARENT_LOST and _needed_a_retry(verdict):
        ending = attempt.finisher.fail_stream(_parent_lost(verdict))
    elif _ends_as_a_stream(attempt, writer):
        if isinstance(verdict, Ended) and not attempt.is_stream:
            verdict = _NOT_A_STREAM
        ending = attempt.finisher.end_stream(verdict, lost_in_retry)
    elif attempt.passes_untouched:
        ending = Ending(body=attempt.body if attempt.has_whole_body else None)
    else:
        ending = attempt.finisher.end_whole_reply(verdict, attempt.body, lost_in_retry)

    shortened = _shortened_calls(attempt, ending)
    if shortened:
        turn.outgoing.pending.remind_of(as_text(call.body.get("call_id")) for call in shortened)
    shown_id = attempt.shown_id
    if isinstance(verdict, Ended):
        await _remember_response(services, turn.outgoing, attempt)
    services.ids.note_ended(shown_id)

    books.ended(attempt, verdict, ending)
    books.guarded(attempt, ending, shortened, has_output=bool(writer.items))
    frames = writer.take()
    is_untouched = attempt.passes_untouched and not (frames or ending.problem)
    await books.finish(LastPart(attempt.reply, frames, ending.body, ending.problem, is_untouched, [*attempt.unread]))
    return Conclusion(shown_id, attempt.response_id, turn.outgoing)


def _return_to(earlier: Result, turn: Turn) -> list[str]:
    """Throws the last attempt away. Returns its calls, if the client would otherwise never learn of them."""
    last = turn.attempt
    last.finisher.make_way_for_retry(left_open=last.resumption.answer if last.resumption else None)
    last.close()
    turn.books.gave_up(last)
    turn.delivery.writer.begin_attempt()
    turn.note_obstacle(NotRetried.ANSWER_RELEASED if last.is_resuming else turn.obstacle or NotRetried.LASTING)
    if earlier.verdict.reason != Reason.NO_ANSWER:
        return []
    calls = [tool_name(call.body) for call in last.output.calls] or last.cut_calls
    return [*calls, *last.output.leaked_tools]


def _needed_a_retry(verdict: Verdict) -> bool:
    is_complete = isinstance(verdict, Ended) and not isinstance(verdict, Flawed)
    return has_cut_a_call(verdict) or not is_complete


def _parent_lost(verdict: Verdict) -> Problem:
    text = f"{verdict.reason}: {_PARENT_LOST}"
    error = error_of(verdict)
    if error and error.message:
        text += f" Upstream said: {error.message}"
    return failures.inviting_a_retry(text)


def _ends_as_a_stream(attempt: Attempt, writer: ResponseWriter) -> bool:
    """A client that has had nothing yet over HTTP can still be given a status and a body, and needs no stream."""
    has_opened = writer.has_begun or writer.event_count
    if has_opened or not attempt.policy.transport.has_status:
        return True
    return attempt.is_stream and attempt.inspector.response is not None and not attempt.passes_untouched


def _shortened_calls(attempt: Attempt, ending: Ending) -> list[Call]:
    """If the model was told of a cut and has called only other tools, the work that is left follows from those."""
    if not attempt.cut_calls:
        return []
    made_again = [call for call in ending.delivered_calls if tool_name(call.body) in attempt.cut_calls]
    # A call that was lost again is named in the notice, and the others were not made in its place.
    return made_again if made_again or ending.dropped_calls else ending.delivered_calls


async def _remember_response(services: Services, outgoing: Outgoing, attempt: Attempt) -> None:
    """Later requests name a stored response, and a resumed message, by the id that the client was shown."""
    outgoing.pending.answered_as(attempt.response_id)
    if attempt.policy.request.adds_hosted_mcp or attempt.policy.inherits_effects:
        services.outages.note_effects(attempt.shown_id)
    if not attempt.policy.request.stored:
        return
    if attempt.inspector.response and attempt.inspector.response.store is not False:
        # If the proxy had to mend the ids, upstream may never have had them, and a wait for one would be in vain.
        items = [] if "ids" in attempt.filled_in else attempt.output.items
        item_ids = [as_text(item.body.get("id")) for item in items]
        services.outages.note_stored(outgoing.account, [attempt.response_id, *item_ids])
    for shown_id, real_id in attempt.real_ids().items():
        await services.ids.save(shown_id, real_id)
