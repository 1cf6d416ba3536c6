"""Reads an attempt and the client's side for the facts of a `Situation`."""

import re

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import Call
from proxy.guard.resumption import can_be_resumed, text_of
from proxy.guard.verdict import BrokeOff, Errored, Unreached, UpstreamFailure, Verdict, error_of
from proxy.guard.writer import ResponseWriter
from proxy.repair.diagnosis import Cause
from proxy.turn.attempt import Attempt
from proxy.turn.situation import Answer, Received, Tried
from proxy.wire.codec import as_text
from proxy.wire.items import type_of
from proxy.wire.reasons import Reason

# Azure bills a request that it has worked on, even if it then answers with one of these.
_MAY_FOLLOW_WORK = (408, 500, 502, 504)
_LONG_WORK_SECONDS = 10
# An error inside a stream has no status, so only its code can show that it stands for a 429 or a 503.
_NO_ROOM = re.compile("overload|rate_limit|too_many|slow_down|capacity|unavailable")


def survey_attempt(attempt: Attempt, verdict: Verdict, cause: Cause | None) -> Tried:
    output = attempt.output
    return Tried(
        had_reply=attempt.reply is not None,
        has_items=bool(output.items),
        has_calls=bool(output.calls),
        may_have_acted=_has_effects(attempt, verdict) and not _was_turned_away(attempt, verdict, cause),
        may_have_been_billed=_may_have_been_billed(attempt, verdict),
        was_resume=attempt.resumption is not None,
        lacks_only_its_ending=not output.calls and attempt.finisher.can_salvage(verdict),
        stated_delay=attempt.stated_delay(verdict),
    )


def survey_client(writer: ResponseWriter, attempt: Attempt, verdict: Verdict) -> Received:
    messages = [item for item in writer.items if isinstance(item, AssistantMessage) and not item.blank]
    answer = None
    if message := _message_to_resume(messages, attempt, verdict):
        sent = writer.items[message]
        phase = as_text(message.body.get("phase"))
        answer = Answer(message, text_of(sent.body_so_far), phase, can_be_resumed(message, sent, verdict))
    return Received(
        has_output=bool(writer.items),
        has_call=any(isinstance(item, Call) for item in writer.items),
        has_json=attempt.policy.request.asks_for_json and any(message.is_answer for message in messages),
        answer=answer,
    )


def _has_effects(attempt: Attempt, verdict: Verdict) -> bool:
    """A stream shows each hosted tool as it starts. A reply in one piece shows them only if it comes, and ends well."""
    if attempt.output.has_effects:
        return True
    has_shown_all = attempt.inspector.response is not None and not isinstance(verdict, UpstreamFailure)
    is_unseen = not (attempt.policy.is_streamed or has_shown_all)
    return is_unseen and attempt.policy.request.has_acting_hosted_tool


def _was_turned_away(attempt: Attempt, verdict: Verdict, cause: Cause | None) -> bool:
    """Whether it is certain that upstream did nothing with the request."""
    if isinstance(verdict, Unreached):
        return True
    error = error_of(verdict)
    has_generated = attempt.output.items or cause is Cause.MODEL_OUTPUT
    if error is None or has_generated:
        return False
    if error.is_locked:
        return True
    if attempt.inspector.response is not None:
        return False
    if error.is_socket_expiry:
        return not attempt.policy.request.buffer_ids  # an audio buffer is lost with its socket
    return error.was_turned_away or (isinstance(verdict, Errored) and error.is_lasting)


def _may_have_been_billed(attempt: Attempt, verdict: Verdict) -> bool:
    if attempt.output.items or attempt.seconds_at_upstream <= _LONG_WORK_SECONDS:
        return False
    if not isinstance(verdict, UpstreamFailure):
        return isinstance(verdict, BrokeOff)
    error = verdict.error
    stands_for_no_room = error.stated_status is None and _NO_ROOM.search(error.code)
    return error.status in _MAY_FOLLOW_WORK and not stands_for_no_room


def _message_to_resume(released: list[AssistantMessage], attempt: Attempt, verdict: Verdict) -> AssistantMessage | None:
    """The client's last message, unless it is a preamble, or has leaked."""
    resumption = attempt.resumption
    if resumption and not resumption.is_proved:
        return resumption.answer
    ends_with_an_answer = released and released[-1].is_answer
    if verdict.reason == Reason.LEAK or not ends_with_an_answer:
        return None
    answer = released[-1]
    in_this_attempt = resumption.rewrite if resumption and answer is resumption.answer else answer
    if in_this_attempt is None or in_this_attempt not in attempt.output.items:
        return None
    if answer.body.get("phase") != "final_answer" and _leads_to_a_tool(in_this_attempt, attempt):
        return None
    return answer


def _leads_to_a_tool(message: AssistantMessage, attempt: Attempt) -> bool:
    """A search counts only behind a message that has ended, since some servers search in mid-answer."""
    later = attempt.output.items[message.position + 1 :]
    if any(isinstance(item, Call) for item in later):
        return True
    return message.done and any(type_of(item.body).endswith("_call") for item in later)
