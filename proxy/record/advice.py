"""The one cause of a turn's problem, and what to do about it."""

from typing import NamedTuple

from proxy.record.record import ROUTINE_REPAIRS, Record
from proxy.wire.errors import ApiError
from proxy.wire.reasons import FAULTS, GOOD, NotRetried, Reason


class Advice(NamedTuple):
    problem: str
    remedy: str


# The ledger stores these names, so one may be added but never changed.
ADVICE = {
    "wrong_upstream": Advice(
        "UPSTREAM does not serve the Responses API",
        "Set UPSTREAM to the API's base URL, which usually ends in /v1. The server must have POST /responses.",
    ),
    "unreachable": Advice(
        "Upstream could not be reached",
        "It is down, or the way to it is. If no turn has ever worked, check UPSTREAM's host and port, HTTPS_PROXY "
        "and the certificate.",
    ),
    "outage": Advice(
        "Upstream had an outage",
        "Nothing is wrong with the request. Try again later; if it lasts, give the provider upstream's request id.",
    ),
    "rate_limit": Advice(
        "Upstream's rate limit was reached", "Run fewer agents at once, or ask the provider for a higher limit."
    ),
    "quota": Advice(
        "The account's quota is spent", "Add credit, or raise the spending limit. Trying again will not help."
    ),
    "key_refused": Advice(
        "Upstream refused the client's key",
        "The proxy has no key of its own. Check that the client's is for this UPSTREAM, and may use this model.",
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
        "Open turns had filled MAX_BUFFERED_BYTES. Raise it together with the memory limit, or add replicas.",
    ),
    "request_too_large": Advice(
        "The request is larger than the proxy accepts", "Raise MAX_BODY_BYTES, or have the agent send less."
    ),
    Reason.REFUSED: Advice(
        "The proxy refused the request", "The client was given a message that says what to change in its request."
    ),
    Reason.PROXY_ERROR: Advice(
        "The proxy itself failed", "This is a bug in Turnguard. Please report it, with the traceback from its log."
    ),
    Reason.LEAK: Advice(
        "The model wrote a call as text",
        "This is the model's fault. If it keeps happening in one session, start a new one, or use another model. "
        "If the text only discussed call syntax, take the model out of LEAK_MODELS.",
    ),
    Reason.MALFORMED: Advice(
        "The model made a call that is not whole",
        "If it keeps happening, give the tool a strict schema, or use another model.",
    ),
    Reason.STREAM_CUT: Advice(
        "The stream broke off",
        "If streams break at about the same age, raise the timeout of any gateway between the proxy and upstream.",
    ),
    Reason.STALLED: Advice(
        "Upstream went silent", "If the model was only thinking, raise IDLE_SECONDS. Otherwise upstream is overloaded."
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
        "If nobody cancelled it, the client timed out. Raise its timeout, or set MAX_SILENCE_SECONDS below that.",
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
    "empty_output": Advice(
        "Upstream's final output was empty",
        "Guarding mends this. Without it, the answer may vanish when its stream ends.",
    ),
}

_REMEDY_FOR_NO_RETRY: dict[str | None, str] = {
    NotRetried.BUDGET: "A higher MAX_RETRIES gives such a turn more tries.",
    NotRetried.ANSWER_RELEASED: "HOLD=all lets such a turn be retried, at the cost of streaming.",
    NotRetried.CALL_RELEASED: "HOLD=all lets such a turn be retried, at the cost of streaming.",
    NotRetried.EFFECTS: "Check what the turn has already done before you run it again.",
    NotRetried.PARENT_LOST: "A client that does not then send its whole history needs store:true, or WEBSOCKETS=false.",
}


def remedies(record: Record) -> list[str]:
    """What to do about this turn; nothing if it had no problem."""
    cause = cause_of(record)
    if cause is None:
        return []
    advice = ADVICE[cause]
    told = [f"{advice.problem}. {advice.remedy}"]
    if record.would_chiefly:
        told.append("Set MODE=guard to have the proxy step in.")
    if record.not_retried in _REMEDY_FOR_NO_RETRY:
        told.append(_REMEDY_FOR_NO_RETRY[record.not_retried])
    return told


def cause_of(record: Record) -> str | None:
    """A key of `ADVICE`, or None if the turn had no problem."""
    if not record.is_problem:
        return None
    outcome, reason = record.outcome, record.finish_reason
    if outcome == "abandoned":
        return "abandoned"
    if reason == Reason.UPSTREAM_ERROR:
        return _cause_of_error(record)
    if reason == Reason.REFUSED and record.error_code in ("proxy_busy", "request_too_large"):
        return record.error_code
    if reason not in GOOD:
        return _cause_of_fault(reason)
    if outcome == "lost":
        return Reason.CLIENT_CLOSED if reason == Reason.CLIENT_CLOSED else Reason.MALFORMED
    if outcome == "suspect":
        return "suspect"
    if outcome == "saved" and record.retried:
        return _cause_of_fault(record.retried[-1])
    return (
        "empty_output" if {*record.repairs, *record.would} - ROUTINE_REPAIRS == {"empty_output"} else "damaged_request"
    )


def _cause_of_fault(reason: str) -> str:
    if reason == Reason.UPSTREAM_ERROR:
        return "outage"  # no other error is retried
    known = reason in FAULTS or reason in (Reason.MAX_OUTPUT_TOKENS, Reason.CONTENT_FILTER)
    return reason if known else Reason.INCOMPLETE


def _cause_of_error(record: Record) -> str:
    status, code = record.status or 0, record.error_code or ""
    # An error inside a stream has the status 200, so there its code has to tell.
    error = ApiError.from_event({"error": {"code": code}, "status": status if code or status >= 400 else 500})
    if code == "upstream_unreachable":
        return "unreachable"
    if error.is_out_of_funds:
        return "quota"
    # A 404 that names a model, an item or a response comes from the right API.
    names_what_is_missing = record.error_param or code.endswith(("_not_found", "DeploymentNotFound"))
    if code == "unreadable_reply" or 300 <= status < 400 or (status in (404, 405, 501) and not names_what_is_missing):
        return "wrong_upstream"
    if status in (401, 403) or code == "invalid_api_key":
        return "key_refused"
    if status == 429 or code in ("rate_limit_exceeded", "too_many_requests", "slow_down", "429"):
        return "rate_limit"
    if code == "context_length_exceeded":
        return "context_overflow"
    if error.is_transient or status == 408:
        return "outage"
    return "damaged_request" if record.would_chiefly == "repair" else "request_refused"
