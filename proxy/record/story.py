"""A record in plain words, for the terminal and the page."""

from collections import Counter
from collections.abc import Iterable, Iterator

from proxy.record.record import ROUTINE_REPAIRS, Record
from proxy.wire.reasons import NotRetried, Reason

REASONS: dict[str, str] = {
    Reason.STOP: "the model finished its answer",
    Reason.TOOL_CALLS: "the model asked for tools to be run",
    Reason.BACKGROUND: "it went on in the background, unguarded",
    Reason.CLIENT_CLOSED: "the client hung up",
    Reason.INTERRUPTED: "the client interrupted it",
    Reason.STEERED: "the client steered it to a new response",
    Reason.LEAK: "the model wrote its internal call syntax as text",
    Reason.MALFORMED: "a tool call was not whole",
    Reason.STREAM_CUT: "the stream broke off",
    Reason.STALLED: "upstream went silent",
    Reason.UPSTREAM_ERROR: "of an error from upstream, or on the way to it",
    Reason.REFUSED: "the proxy refused the request",
    Reason.PROXY_ERROR: "the proxy itself failed",
    Reason.MAX_OUTPUT_TOKENS: "the token limit cut the response off",
    Reason.CONTENT_FILTER: "a content filter cut the response off",
    Reason.INCOMPLETE: "upstream cut the response off",
}
NOT_RETRIED: dict[str, str] = {
    NotRetried.LASTING: "another try would not mend this",
    NotRetried.INTERRUPTED: "the client had interrupted or steered it",
    NotRetried.BUDGET: "MAX_RETRIES was spent",
    NotRetried.EFFECTS: "it may have acted already, through a conversation, the background or a hosted tool",
    NotRetried.CALL_RELEASED: "the client already had a call, which could then have run twice",
    NotRetried.ANSWER_RELEASED: "the client already had part of the answer",
    NotRetried.PARENT_LOST: "its parent response lived only in upstream's socket, and went with the failure",
}
REPAIRS = {
    "orphan_call": "a tool call had no output, and was given one",
    "orphan_output": "a tool output had no call, and was quoted as text",
    "cut_arguments": "a call's arguments were cut off, and were replaced with {}",
    "notice": "the id of one of the proxy's own notices was removed",
    "stranded_reasoning": "reasoning had lost the item that it led to, and was dropped",
    "missing_reasoning": "an item had lost its reasoning, and its id was removed",
    "duplicate_item": "two items had the same id",
    "unknown_item": "upstream did not know an item's id",
    "bad_encrypted_content": "upstream could not decrypt reasoning, which was dropped",
    "bad_id": "an id was empty, reused, too long or of the wrong kind",
    "bad_name": "a tool's name in the history was rewritten",
    "unsupported_parameter": "temperature or top_p was dropped, as the model does not support it",
    "tools_as_text": "calls and outputs were turned into messages",
    "control_tokens": "quoted control tokens were escaped",
    "unknown_field": "an item had a field that upstream does not know, which was dropped",
    "missing_field": "an item lacked a required field, which was added empty",
    "wrong_part": "a part of an item had a type that does not fit there",
    "bad_media": "upstream could not use an image or a file, which was replaced with a note",
    "too_long": "a tool's output or arguments passed upstream's limit, and were shortened",
    "call_order": "a message stood between a call and its output, and was moved after them",
    "expired_container": "a container had expired, and its calls were quoted as text",
    "bad_text": "text held half of a character, which was replaced",
    "empty_output": "the final output was empty, and was filled with the streamed items",
}
UNGUARDED = {
    "chat_completions": "Chat Completions requests",
    "completions": "Completions requests",
    "tunnel": "WebSockets to other APIs",
}
_WOULD = {"retry": "generated the response again", "drop": "kept back what was not a whole call, and said so"}


def printable(text: str) -> str:
    """Names come from models and clients, so nothing in them may reach a terminal as a control character."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def tally(names: Iterable[str] | dict[str, int]) -> str:
    """`edit_file ×2, deploy`"""
    return printable(", ".join(name if count == 1 else f"{name} ×{count}" for name, count in Counter(names).items()))


def summary(record: Record) -> str:
    """What was out of the ordinary, in a few words."""
    facts = {
        "lost" if record.lost_a_call else "not delivered": tally(record.dropped_calls),
        "written as text": tally(record.leaked_calls),
        "retried": tally(record.retried),
        "salvaged": "whole calls" if record.salvaged else "",
        "not retried": record.not_retried if record.not_retried != NotRetried.LASTING else "",
        "repaired": tally({kind: count for kind, count in record.repairs.items() if kind not in ROUTINE_REPAIRS}),
        "guarding would": tally(_would_briefly(record)),
        "suspect": tally(record.suspect_calls),
        "error": printable(" at ".join(filter(None, (record.error_code, record.error_param)))) or _bad_status(record),
    }
    return "; ".join(f"{label}: {fact}" for label, fact in facts.items() if fact)


def story(record: Record) -> list[str]:
    """What happened, a sentence at a time. For a turn that is still open, what has happened so far."""
    ending = _so_far(record) if record.finish_reason == Reason.PENDING else _ending(record)
    return [printable(sentence) for sentence in (*_help_given(record), *ending, *_observed(record))]


def particulars(record: Record) -> dict[str, str]:
    ended = record.finish_reason != Reason.PENDING
    manner = "on a WebSocket" if record.transport == "websocket" else "streamed" if record.stream else "in one piece"
    requests = record.upstream_requests
    known = {
        "Turn": record.id,
        "Time": record.time,
        "Model": record.model,
        "Client": record.client,
        "Label": record.label,
        "Session": record.session,
        "Trace": record.trace_id,
        "Reply": f"{manner}, status {record.status}" if record.status else manner,
        "Response id": record.response_id,
        "Upstream's response id": record.upstream_response_id,
        "Upstream's request id": record.upstream_request_id,
        "Attempts": f"{record.attempts}, in {requests} requests"
        if requests > record.attempts
        else str(record.attempts),
        "Tokens": ", ".join(f"{count} {kind}" for kind, count in record.tokens().items()),
        "Duration": ended and f"{record.duration_ms} ms, with events held for {record.held_ms} ms",
    }
    return {label: printable(str(value)) for label, value in known.items() if value}


def _help_given(record: Record) -> Iterator[str]:
    for kind, count in record.repairs.items():
        yield f"Repaired ({kind} ×{count}): {REPAIRS.get(kind, kind)}."
    if record.repaired_calls:
        yield f"Calls that were given an output: {tally(record.repaired_calls)}."
    for number, reason in enumerate(record.retried, 1):
        told = " The model was told so." if reason == Reason.MAX_OUTPUT_TOKENS else ""
        yield f"Attempt {number} was discarded and generated again, because {_because(reason)}.{told}"
    if record.retried_calls:
        yield f"Calls in discarded attempts, which the client never saw: {tally(record.retried_calls)}."


def _so_far(record: Record) -> Iterator[str]:
    given = "some output" if record.output_released else "no output yet"
    yield f"The turn is still open, on attempt {max(record.attempts, 1)}. The client has been given {given}."


def _ending(record: Record) -> Iterator[str]:
    yield f"The turn ended because {_because(record.finish_reason)}."
    if record.outcome == "abandoned":
        yield f"It had waited {record.duration_ms / 1000:.1f} s, and had been given no output."
    error = {"code": record.error_code, "parameter": record.error_param, "status": _bad_status(record)}
    if details := ", ".join(f"{name} {value}" for name, value in error.items() if value):
        yield f"The error: {details}."
    if record.not_retried:
        tense = "would not have been" if record.mode == "observe" else "was not"
        again = " again" if record.retried else ""
        why = NOT_RETRIED.get(record.not_retried, "it was ruled out")
        yield f"It {tense} retried{again}: {why} ({record.not_retried})."
    if record.salvaged:
        yield "It was salvaged: the calls that were whole were delivered as a completed response."
    if record.dropped_calls:
        fate = "lost" if record.lost_a_call else "not delivered,"
        yield f"These calls were {fate} and did not run: {tally(record.dropped_calls)}."
    if record.leaked_calls:
        yield f"These calls were written as text, which runs nothing: {tally(record.leaked_calls)}."
    elif record.finish_reason == Reason.LEAK and not record.dropped_calls:
        yield "If that text was meant as a call, the call did not run."
    if record.suspect_calls:
        yield f"ResponseWriter, though their arguments may hold leaked syntax: {tally(record.suspect_calls)}."


def _observed(record: Record) -> Iterator[str]:
    if record.mode == "observe":
        yield "The proxy only observed this turn (MODE=observe), and changed nothing."
        for action in dict.fromkeys(record.would):
            yield f"Guarding would have {_WOULD.get(action) or f'made the repair {action}'}."


def _would_briefly(record: Record) -> list[str]:
    return [
        action if action in _WOULD else f"repair {action}" for action in record.would if action not in ROUTINE_REPAIRS
    ]


def _bad_status(record: Record) -> str:
    return f"HTTP {record.status}" if (record.status or 0) >= 300 else ""


def _because(reason: str) -> str:
    return f"{REASONS.get(reason, REASONS[Reason.INCOMPLETE])} ({reason})"
