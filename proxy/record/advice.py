"""The one cause of a turn's problem, and what to do about it. A setting is named in a form that can be pasted."""

from typing import NamedTuple

from proxy.record.record import ROUTINE_REPAIRS, Record
from proxy.wire.errors import ApiError
from proxy.wire.reasons import DOUBTFUL, FAULTS, GOOD, NotRetried, Reason


class Advice(NamedTuple):
    problem: str
    remedy: str


# The ledger stores these names, so one may be added but never changed.
ADVICE = {
    "wrong_upstream": Advice(
        "Upstream does not serve the Responses API",
        "Give the API's base URL, which usually ends in /v1, as in TURNGUARD_UPSTREAM=http://127.0.0.1:8080/v1 for a "
        "local server. The server must have POST /responses.",
    ),
    "unreachable": Advice(
        "Upstream could not be reached",
        "It is down, or the way to it is. If no turn has ever worked, check upstream's host and port, its "
        "certificate, and any proxy that the environment names.",
    ),
    "outage": Advice(
        "Upstream had an outage",
        "Nothing is wrong with the request. If it lasts or comes back often, give the provider upstream's request id.",
    ),
    "not_ready": Advice(
        "Upstream was still busy with the turn before",
        "If this is frequent, check that two agents do not share a conversation, or have the client send its history.",
    ),
    "rate_limit": Advice(
        "Upstream's rate limit was reached",
        "Run fewer agents at once, send smaller requests, or ask the provider for a higher limit.",
    ),
    "quota": Advice(
        "The account's quota is spent", "Add credit, or raise the spending limit. Trying again will not help."
    ),
    "key_refused": Advice(
        "Upstream refused the client's key",
        "The proxy has no key of its own. Check that the client's is for this upstream, and may use this model.",
    ),
    "context_overflow": Advice(
        "The history is too long for the model", "Have the agent compact its history, or start a new session."
    ),
    "request_refused": Advice(
        "Upstream refused the request",
        "The client was given upstream's message, which says what to change. The same request will fail again.",
    ),
    "proxy_busy": Advice(
        "The proxy had no room for the request",
        "Open turns had filled its memory. Add replicas, or allow more, as with TURNGUARD_MAX_BUFFERED_BYTES=2GiB and "
        "a memory limit to match.",
    ),
    "request_too_large": Advice(
        "The request is larger than the proxy accepts",
        "Have the agent send less, or raise the limit, as with TURNGUARD_MAX_BODY_BYTES=1GiB.",
    ),
    Reason.REFUSED: Advice(
        "The proxy refused the request", "The client was given a message that says what to change in its request."
    ),
    Reason.PROXY_ERROR: Advice(
        "The proxy itself failed", "This is a bug in Turnguard. Please report it, with the traceback from its log."
    ),
    Reason.LEAK: Advice(
        "The model leaked a call as text",
        "This is the model's fault. If it keeps happening in one session, start a new one, or use another model. "
        "If the text only discussed call syntax, TURNGUARD_LEAK_MODELS='' turns the check off.",
    ),
    Reason.MALFORMED: Advice(
        "The model made a call that is not whole",
        "If it keeps happening, give the tool a strict schema, or use another model.",
    ),
    Reason.NO_ANSWER: Advice(
        "The model gave no answer",
        "It ended with no message and no call. If it keeps happening, reword the prompt, or use another model.",
    ),
    Reason.UNKNOWN_TOOL: Advice(
        "The model called a tool that does not exist",
        "Check that the prompt names only tools that the request declares. Otherwise use another model.",
    ),
    Reason.STREAM_CUT: Advice(
        "The stream broke off",
        "If streams break at about the same age, raise the timeout of any gateway between the proxy and upstream.",
    ),
    Reason.STALLED: Advice(
        "Upstream went silent",
        "If the model was only thinking, give it longer, as with TURNGUARD_IDLE_SECONDS=1200. "
        "Otherwise upstream is overloaded.",
    ),
    Reason.MAX_OUTPUT_TOKENS: Advice(
        "The token limit cut the response off",
        "Raise max_output_tokens in the client, or ask for smaller steps. Reasoning counts against it too.",
    ),
    Reason.CONTENT_FILTER: Advice(
        "A content filter cut the response off", "Reword the task, or review the filter's settings with the provider."
    ),
    Reason.INCOMPLETE: Advice(
        "Upstream cut the response off", "Look for a limit on output or context size in upstream's settings."
    ),
    "abandoned": Advice(
        "The client left before any output",
        "If nobody cancelled it, the client timed out. Raise its timeout, or keep silences shorter than that, as "
        "with TURNGUARD_MAX_SILENCE_SECONDS=10.",
    ),
    Reason.CLIENT_CLOSED: Advice(
        "The client left before it had a call",
        "If nobody cancelled it, the client timed out while the call was being written. Raise its timeout.",
    ),
    "suspect": Advice(
        "A call's arguments may hold leaked syntax", "Check what the call did, such as the file that it wrote."
    ),
    "damaged_request": Advice(
        "The request needed repair",
        "Guarding mends this on every turn. Without it upstream may refuse the session for good, so report it as a "
        "bug in the client.",
    ),
    "simplified": Advice(
        "Upstream refused the request in the form that it came in",
        "The server does not take all that this client sends. Guarding looks for a simpler form that it takes. If "
        "that costs the model too much, start a new session, or use a server that takes the whole API.",
    ),
    "repeated_call": Advice(
        "Upstream sent a call twice", "Guarding drops the copy. Without it, the agent may run the call twice."
    ),
    "empty_output": Advice(
        "Upstream's final output was empty",
        "Guarding mends this. Without it, the answer may vanish when its stream ends.",
    ),
}

PASSING_CAUSES = ("unreachable", "outage", "rate_limit", "not_ready")
"""The same request may succeed later."""

_REPAIRS_OF_RESPONSES = {"empty_output", "repeated_call"}
_HOLD_ALL = "With TURNGUARD_HOLD=all such a turn can be retried, at the cost of streaming."
_REMEDY_FOR_NO_RETRY: dict[str | None, str] = {
    NotRetried.OUTAGE: "To wait longer for an outage to pass, set a time such as TURNGUARD_MAX_WAIT_SECONDS=300.",
    NotRetried.ANSWER_RELEASED: _HOLD_ALL,
    NotRetried.CALL_RELEASED: _HOLD_ALL,
    NotRetried.EFFECTS: "Check what the turn has already done before you run it again.",
    NotRetried.PARENT_LOST: "If the client does not then send its whole history, have it send store: true, or keep "
    "it on HTTP with TURNGUARD_WEBSOCKETS=false.",
}


def remedies(record: Record) -> list[str]:
    """What to do about this turn; nothing if it had no problem."""
    cause = cause_of(record)
    if cause is None:
        return []
    if record.injected and record.outcome == "saved":
        return ["Nothing. The fault was injected as a drill, and the turn was saved."]
    advice = ADVICE[cause]
    told = [f"{advice.problem}. {advice.remedy}"]
    if record.would_chiefly:
        told.append("To have the proxy step in, set TURNGUARD_MODE=guard, or send the header x-turnguard-mode: guard.")
    if record.not_retried == NotRetried.BUDGET and not was_cut_again(record):
        counted = sum(reason != Reason.MAX_OUTPUT_TOKENS for reason in record.retried)
        told.append(f"With TURNGUARD_MAX_RETRIES={counted + 1} such a turn gets one more try.")
    if record.not_retried in _REMEDY_FOR_NO_RETRY and record.outcome != "saved":
        told.append(_REMEDY_FOR_NO_RETRY[record.not_retried])
    return told


def was_cut_again(record: Record) -> bool:
    """Whether the token limit cut a call off although the model had been told of an earlier cut."""
    return record.finish_reason == Reason.MAX_OUTPUT_TOKENS and Reason.MAX_OUTPUT_TOKENS in record.retried


def cause_of(record: Record) -> str | None:
    """A key of `ADVICE`, or None if the turn had no problem."""
    if not record.is_problem:
        return None
    outcome, reason = record.outcome, record.finish_reason
    if outcome == "abandoned":
        return _cause_of_wait(record) if record.waited else "abandoned"
    if reason == Reason.UPSTREAM_ERROR:
        cause = _cause_of_error(record.status or 0, record.error_code or "", record.error_param)
        return _cause_of_repair(record) if cause == "request_refused" and record.would_chiefly == "repair" else cause
    if reason == Reason.REFUSED and record.error_code in ("proxy_busy", "request_too_large"):
        return record.error_code
    if reason not in GOOD:
        return _cause_of_fault(reason)
    if outcome == "lost":
        return Reason.CLIENT_CLOSED if reason == Reason.CLIENT_CLOSED else Reason.MALFORMED
    if outcome == "suspect":
        return "suspect"
    if outcome == "saved":
        return _cause_of_fault(record.retried[-1]) if record.retried else _cause_of_wait(record)
    return _cause_of_repair(record)


def _cause_of_repair(record: Record) -> str:
    repairs = {*record.repairs, *record.would} - ROUTINE_REPAIRS
    if "simplified" in repairs:
        return "simplified"
    return min(repairs) if repairs and repairs <= _REPAIRS_OF_RESPONSES else "damaged_request"


def _cause_of_wait(record: Record) -> str:
    """`waited_for` is a status, a code, or both."""
    words = (record.waited_for or "").split()
    status = int(words.pop(0)) if words and words[0].isdecimal() else 0
    code = " ".join(words)
    if code == "previous_response_not_found":
        return "not_ready"
    cause = _cause_of_error(status, code, None)
    return cause if cause in PASSING_CAUSES else "outage"


def _cause_of_fault(reason: str) -> str:
    if reason == Reason.UPSTREAM_ERROR:
        return "outage"  # no other error is retried
    known = reason in FAULTS | DOUBTFUL or reason in (Reason.MAX_OUTPUT_TOKENS, Reason.CONTENT_FILTER)
    return reason if known else Reason.INCOMPLETE


def _cause_of_error(status: int, code: str, param: str | None) -> str:
    # An error inside a stream has the status 200, so there its code has to tell.
    error = ApiError.from_event({"error": {"code": code}, "status": status if code or status >= 400 else 500})
    if code == "upstream_unreachable":
        return "unreachable"
    if code == "conversation_locked":
        return "not_ready"
    if error.is_out_of_funds:
        return "quota"
    # A 404 that names a model, an item or a response comes from the right API.
    names_what_is_missing = param or code.endswith(("_not_found", "DeploymentNotFound"))
    if code == "unreadable_reply" or 300 <= status < 400 or (status in (404, 405, 501) and not names_what_is_missing):
        return "wrong_upstream"
    if status in (401, 403) or code == "invalid_api_key":
        return "key_refused"
    if status == 429 or code in ("rate_limit_exceeded", "too_many_requests", "slow_down", "429"):
        return "rate_limit"
    if code == "context_length_exceeded":
        return "context_overflow"
    return "outage" if error.is_transient or status == 408 else "request_refused"
