"""A record in plain words, for the terminal and the page."""

from collections import Counter
from collections.abc import Iterable

from proxy.record.record import Record

REASONS = {
    "stop": "the model finished its answer",
    "tool_calls": "the model asked for tools to be run",
    "background": "it went on in the background, unguarded",
    "client_closed": "the client hung up",
    "scaffolding_leak": "the model wrote its internal call syntax as text",
    "malformed_call": "a tool call was not whole",
    "stream_cut": "the stream broke off",
    "stalled": "upstream went silent",
    "upstream_error": "upstream failed or could not be reached",
    "refused": "the proxy refused the request",
    "proxy_error": "the proxy itself failed; its log has the cause",
    "max_output_tokens": "the token limit cut the response off",
    "content_filter": "a content filter cut the response off",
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
    "bad_id": "an id was too long or of the wrong kind",
    "bad_name": "a tool's name in the history was rewritten",
    "unsupported_parameter": "temperature or top_p was dropped, as the model does not support it",
    "tools_as_text": "calls and outputs were turned into messages",
    "control_tokens": "quoted control tokens were escaped",
    "empty_output": "the final output was empty, and was filled with the streamed items",
}
UNGUARDED = {
    "chat_completions": "Chat Completions requests",
    "completions": "Completions requests",
    "tunnel": "WebSockets to other APIs",
}


def printable(text: str) -> str:
    """Names come from models and clients, so nothing in them may reach a terminal as a control character."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def tally(names: Iterable[str] | dict[str, int]) -> str:
    """`edit_file ×2, deploy`"""
    return printable(", ".join(name if count == 1 else f"{name} ×{count}" for name, count in Counter(names).items()))


def summary(record: Record) -> str:
    """What was out of the ordinary, in a few words."""
    facts = {
        "lost": tally(record.dropped_calls),
        "retried": tally(record.retried),
        "repaired": tally(record.repairs),
        "suspect": tally(record.suspect_calls),
        "error": printable(record.error_code or ""),
    }
    return "; ".join(f"{label}: {fact}" for label, fact in facts.items() if fact)


def story(record: Record) -> list[str]:
    """What happened, a sentence at a time."""
    told = [f"Repaired ({kind} ×{count}): {REPAIRS.get(kind, kind)}." for kind, count in record.repairs.items()]
    if record.repaired_calls:
        told.append(f"Calls that were given an output: {tally(record.repaired_calls)}.")
    for number, reason in enumerate(record.retried, 1):
        told.append(f"Attempt {number} was discarded and generated again: {_because(reason)}.")
    if record.retried_calls:
        told.append(f"Calls in discarded attempts, which the client never saw: {tally(record.retried_calls)}.")
    code = f" The error's code was {record.error_code}." if record.error_code else ""
    told.append(f"The turn ended because {_because(record.finish_reason)}.{code}")
    if record.dropped_calls:
        told.append(f"These calls were lost and did not run: {tally(record.dropped_calls)}.")
    elif record.lost_a_call:
        told.append("If that text was meant as a call, the call did not run.")
    if record.suspect_calls:
        told.append(f"Delivered, though their arguments may hold leaked syntax: {tally(record.suspect_calls)}.")
    return list(map(printable, told))


def particulars(record: Record) -> dict[str, str]:
    usage = record.usage or {}
    known = {
        "Turn": record.id,
        "Time": record.time,
        "Model": record.model,
        "Client": record.client,
        "Reply": f"{'streamed' if record.stream else 'in one piece'}, HTTP {record.status or 'status never sent'}",
        "Response id": record.response_id,
        "Upstream's response id": record.upstream_response_id,
        "Upstream's request id": record.upstream_request_id,
        "Attempts": str(record.attempts),
        "Tokens": usage and f"{usage.get('input_tokens', 0)} in, {usage.get('output_tokens', 0)} out",
        "Duration": f"{record.duration_ms} ms, with events held for {record.held_ms} ms",
    }
    return {label: printable(str(value)) for label, value in known.items() if value}


def _because(reason: str) -> str:
    return f"{REASONS.get(reason, 'the response was cut off')} ({reason})"
