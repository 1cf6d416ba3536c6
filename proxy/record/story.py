"""A record in plain words, for the terminal and the page."""

from collections import Counter
from collections.abc import Iterable, Iterator

from proxy.record.advice import PASSING_CAUSES, cause_of, was_cut_again
from proxy.record.record import INTERVENTIONS, ROUTINE_REPAIRS, Record
from proxy.wire.reasons import DOUBTFUL, NotRetried, Reason

REASONS: dict[str, str] = {
    Reason.STOP: "the model finished its answer",
    Reason.TOOL_CALLS: "the model asked for tools to be run",
    Reason.BACKGROUND: "it went on in the background, unguarded",
    Reason.CLIENT_CLOSED: "the client hung up",
    Reason.INTERRUPTED: "the client interrupted it",
    Reason.STEERED: "the client steered it to a new response",
    Reason.LEAK: "the model leaked its call syntax as text",
    Reason.NO_ANSWER: "the model gave no message and no call",
    Reason.UNKNOWN_TOOL: "the model called a tool that does not exist",
    Reason.MALFORMED: "a tool call was not whole",
    Reason.STREAM_CUT: "the stream broke off",
    Reason.STALLED: "upstream went silent",
    Reason.UPSTREAM_ERROR: "upstream gave an error, or could not be reached",
    Reason.REFUSED: "the proxy refused the request",
    Reason.PROXY_ERROR: "the proxy itself failed",
    Reason.MAX_OUTPUT_TOKENS: "the token limit cut the response off",
    Reason.CONTENT_FILTER: "a content filter cut the response off",
    Reason.INCOMPLETE: "upstream cut the response off",
}
NOT_RETRIED: dict[str, str] = {
    NotRetried.LASTING: "another try would not mend this",
    NotRetried.INTERRUPTED: "the client had interrupted or steered it",
    NotRetried.OUTAGE: "waiting was off, the outage had lasted too long, or upstream asked for too long a delay",
    NotRetried.BUDGET: "it had no retries left",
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
    "simplified": "upstream refused the request, and accepted a simpler one",
    "repeated_call": "upstream sent a call twice, and the copy was dropped",
    "empty_output": "the final output was empty, and was filled with the streamed items",
}
# What each step does, and what it costs the model.
SIMPLIFICATIONS = {
    "respell": ("the request was written in its plainest form", "nothing"),
    "other_spelling": ("a role or a field was spelled another way", "little"),
    "quote_items": ("rare items were quoted as text", "the form of those items"),
    "drop_reasoning": ("reasoning and the ids of items were dropped", "its hidden reasoning from earlier turns"),
    "quote_calls": ("earlier calls and their outputs were quoted as text", "the form of those calls"),
    "drop_images": ("older images were replaced with a note", "those images"),
}
UNGUARDED = {
    "chat_completions": "Chat Completions requests",
    "completions": "Completions requests",
    "tunnel": "WebSockets to other APIs",
}
_WOULD = {
    "retry": "generated the response again",
    "resume": "asked the model to finish its answer",
    "wait": "waited for upstream to recover, and sent the request again",
    "drop": "kept back what was not a whole call, and said so",
    "simplified": "tried simpler forms of the request",
}


def printable(text: str) -> str:
    """Names come from models and clients, so nothing in them may reach a terminal as a control character."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def tally(names: Iterable[str] | dict[str, int]) -> str:
    """`edit_file ×2, deploy`"""
    return printable(", ".join(name if count == 1 else f"{name} ×{count}" for name, count in Counter(names).items()))


def in_words(reason: str) -> str:
    return REASONS.get(reason, REASONS[Reason.INCOMPLETE])


def summary(record: Record) -> str:
    """What was out of the ordinary, in a few words."""
    facts = {
        "injected": printable(record.injected or ""),
        "lost" if record.lost_a_call else "not delivered": tally(record.dropped_calls),
        "written as text": tally(record.leaked_calls),
        "retried": tally(record.retried),
        "waited": _wait(record) if record.waited else "",
        "resumed": "the answer" if record.resumed else "",
        "salvaged": "what was whole" if record.salvaged else "",
        "not retried": record.not_retried if record.not_retried != NotRetried.LASTING else "",
        "repaired": tally({kind: count for kind, count in _repairs(record).items() if kind not in ROUTINE_REPAIRS}),
        "simplified": tally(_steps_taken(record)),
        "guarding would": tally(_would_briefly(record)),
        "suspect": tally(record.suspect_calls),
        "error": printable(_error(record)),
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
        "Began": record.time,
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
    if record.injected:
        yield f"This was a drill: the proxy injected the fault {record.injected}."
    for kind, count in _repairs(record).items():
        yield f"Repaired ({kind} ×{count}): {REPAIRS.get(kind, kind)}."
    if record.repaired_calls:
        yield f"Calls that were given an output: {tally(record.repaired_calls)}."
    yield from _simplified(record)
    if record.waited:
        yield f"It waited for upstream to recover: {_wait(record)}."
    for number, reason in enumerate(record.retried, 1):
        told = " The model was told so." if reason in (Reason.MAX_OUTPUT_TOKENS, Reason.UNKNOWN_TOOL) else ""
        yield f"Attempt {number} was followed by another, because {_because(reason)}.{told}"
    if record.resumed:
        yield "The answer was resumed: the model repeated what the client had, word for word, and went on from there."
    if record.retried_calls:
        yield f"Calls in discarded attempts, which the client never saw: {tally(record.retried_calls)}."


def _simplified(record: Record) -> Iterator[str]:
    steps = _steps_taken(record)
    if steps and record.finish_reason == Reason.UPSTREAM_ERROR and not record.response_id:
        yield f"Simpler forms of the request were tried ({', '.join(steps)}), and upstream accepted none."
        return
    for step in steps:
        change, loss = SIMPLIFICATIONS.get(step, ("the request was changed", "what that step takes out"))
        yield f"Simplified for upstream ({step}): {change}. The model lost {loss}."


def _so_far(record: Record) -> Iterator[str]:
    given = "some output" if record.output_released else "no output yet"
    yield f"The turn is still open, on attempt {max(record.attempts, 1)}. The client has been given {given}."


def _ending(record: Record) -> Iterator[str]:
    yield f"The turn ended because {_because(record.finish_reason)}."
    if record.outcome == "abandoned":
        yield f"The client had waited {record.duration_ms / 1000:.1f} s, and had been given no output."
    elif record.empty and record.outcome == "truncated":
        yield "The client was given no text and no call."
    if error := _error(record):
        yield f"The error: {error}."
    if record.not_retried:
        tense = "would not have been" if record.mode == "observe" else "was not"
        again = " again" if record.retried or record.waited else ""
        yield f"It {tense} retried{again}: {_why_not_retried(record)}."
    if record.salvaged:
        yield "It was salvaged: the calls or the final answer that were whole were delivered as a completed response."
    leak_came_back = record.finish_reason == Reason.LEAK and record.not_retried == NotRetried.LASTING
    if record.finish_reason in DOUBTFUL or (leak_came_back and not record.error_code and not record.salvaged):
        yield "The response was delivered as it came."
    yield from _calls(record)


def _why_not_retried(record: Record) -> str:
    if record.not_retried == NotRetried.LASTING and cause_of(record) in PASSING_CAUSES:
        return (
            "the error went to the client at once. The proxy does not wait for an upstream that has never answered it, "
            "that says not to retry, or whose rate limit is smaller than the request"
        )
    if record.not_retried in (NotRetried.LASTING, NotRetried.BUDGET) and was_cut_again(record):
        return "the model had been told of the limit, and its call was cut off all the same"
    return f"{NOT_RETRIED.get(record.not_retried or '', 'it was ruled out')} ({record.not_retried})"


def _calls(record: Record) -> Iterator[str]:
    if dropped := tally(record.dropped_calls):
        if record.mode == "observe":
            yield f"These calls were lost, as they reached the client cut off or broken: {dropped}."
        else:
            yield f"These calls were {'lost' if record.lost_a_call else 'not delivered,'} and did not run: {dropped}."
    if leaked := tally(record.leaked_calls):
        yield f"These calls were written as text, which runs nothing unless a client parses it: {leaked}."
    elif record.finish_reason == Reason.LEAK and not dropped:
        yield "If that text was meant as a call, the call did not run."
    if suspect := tally(record.suspect_calls):
        yield f"These calls were delivered, though their arguments may hold leaked syntax: {suspect}."


def _observed(record: Record) -> Iterator[str]:
    if record.mode == "observe":
        yield "The proxy only observed this turn, and guarded nothing."
        for action in dict.fromkeys(record.would):
            yield f"Guarding would have {_WOULD.get(action) or f'made the repair {action}'}."


def _would_briefly(record: Record) -> list[str]:
    changes = (action for action in record.would if action not in ROUTINE_REPAIRS)
    return [action if action in INTERVENTIONS else f"repair {action}" for action in changes]


def _repairs(record: Record) -> dict[str, int]:
    """A simplified request is told by its steps instead."""
    return {kind: count for kind, count in record.repairs.items() if not (kind == "simplified" and record.simplified)}


def _steps_taken(record: Record) -> list[str]:
    """An observed turn names the step that guarding would have tried first."""
    return [] if record.mode == "observe" else list(dict.fromkeys(record.simplified))


def _wait(record: Record) -> str:
    cause = f" ({printable(record.waited_for)})" if record.waited_for else ""
    return f"{record.waited_ms / 1000:.1f} s{cause}"


def _error(record: Record) -> str:
    """After a fault such as a leak, the code and status only say how the proxy ended the turn."""
    if record.finish_reason not in (Reason.UPSTREAM_ERROR, Reason.REFUSED):
        return ""
    status = f"HTTP {record.status}" if (record.status or 0) >= 300 else None
    parameter = record.error_param and f"parameter {record.error_param}"
    return ", ".join(filter(None, (status, record.error_code, parameter)))


def _because(reason: str) -> str:
    return f"{in_words(reason)} ({reason})"
