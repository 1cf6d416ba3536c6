"""The one cause of a turn's problem, and the one table that says what each cause is and what to do about it."""

from typing import NamedTuple

from proxy.record.record import ROUTINE_REPAIRS, Record
from proxy.wire.errors import ApiError
from proxy.wire.reasons import DOUBTFUL, FAULTS, GOOD, Reason


class Cause(NamedTuple):
    problem: str
    """A clause, which can follow "because"."""
    remedy: str
    setting: str = ""
    """What the remedy's last sentence introduces, ready to paste into a shell."""


# The ledger stores these names, so one may be added but never changed.
CAUSES: dict[str, Cause] = {
    "wrong_upstream": Cause(
        "upstream does not serve the Responses API",
        "The server must have POST /responses. Give the API's base URL, which usually ends in /v1, as in",
        "TURNGUARD_UPSTREAM=http://127.0.0.1:8080/v1",
    ),
    "unreachable": Cause(
        "upstream could not be reached",
        "It is down, or the way to it is. If no turn has ever worked, check upstream's host and port, its "
        "certificate, and any proxy that the environment names.",
    ),
    "outage": Cause(
        "upstream gave a server error",
        "If other requests fail too, it is an outage. If only one keeps failing, upstream cannot handle something "
        "in it: start a new session. Either way, the provider will want upstream's request id.",
    ),
    "chance_error": Cause(
        "upstream refused a request by chance",
        "It took the same request a moment later. If this is frequent, give the provider upstream's request ids.",
    ),
    "not_ready": Cause(
        "upstream was still busy with the turn before",
        "If this is frequent, check that two agents do not share a conversation, or have the client send its history.",
    ),
    "rate_limit": Cause(
        "upstream's rate limit was reached",
        "Run fewer agents at once, send smaller requests, or ask the provider for a higher limit.",
    ),
    "quota": Cause(
        "the account's quota is spent", "Add credit, or raise the spending limit. Trying again will not help."
    ),
    "key_refused": Cause(
        "upstream refused the client's key",
        "The proxy has no key of its own. Check that the client's is for this upstream, and may use this model.",
    ),
    "context_overflow": Cause(
        "the history is too long for the model", "Have the agent compact its history, or start a new session."
    ),
    "request_refused": Cause(
        "upstream refused the request", "The client was given upstream's message, which should say what to change."
    ),
    "needs_may_drop": Cause(
        "upstream refused a parameter or a tool",
        "Leaving it out could change the cost, the privacy or the answer, so the proxy does that only if you allow it.",
    ),
    "parameter_mended": Cause(
        "upstream refused a parameter or a tool as it was sent",
        "Guarding mends this on every turn. To need no repair, change it in the client's settings.",
    ),
    "proxy_busy": Cause(
        "the proxy had no room for the request",
        "Open turns had filled its memory. Add replicas, or give it more memory and set",
        "TURNGUARD_MAX_BUFFERED_BYTES=2GiB",
    ),
    "request_too_large": Cause(
        "the request is larger than the proxy accepts",
        "Have the agent send less, or raise the limit, as with",
        "TURNGUARD_MAX_BODY_BYTES=1GiB",
    ),
    Reason.REFUSED: Cause(
        "the proxy refused the request", "The client was given a message that says what to change in its request."
    ),
    Reason.PROXY_ERROR: Cause(
        "the proxy itself failed", "This is a bug in Turnguard. Please report it, with the traceback from its log."
    ),
    Reason.LEAK: Cause(
        "the model wrote a call as text",
        "If it keeps happening in one session, start a new one, or use another model. If the text only discussed "
        "call syntax, turn the check off with",
        "TURNGUARD_LEAK_MODELS=''",
    ),
    Reason.MALFORMED: Cause(
        "the model made a call that is not whole",
        "If it keeps happening, give the tool a strict schema, or use another model.",
    ),
    Reason.NO_ANSWER: Cause(
        "the model gave no message and no call", "If it keeps happening, reword the prompt, or use another model."
    ),
    Reason.UNKNOWN_TOOL: Cause(
        "the model called a tool that the request does not declare",
        "Check that the prompt names only tools that the request declares. Otherwise use another model.",
    ),
    Reason.STREAM_CUT: Cause(
        "the stream broke off",
        "If streams break at about the same age, raise the timeout of any gateway between the proxy and upstream.",
    ),
    Reason.STALLED: Cause(
        "upstream went silent",
        "It may be overloaded. If the model was only thinking, give it longer, as with",
        "TURNGUARD_IDLE_SECONDS=1200",
    ),
    Reason.MAX_OUTPUT_TOKENS: Cause(
        "the token limit cut the response off",
        "Raise max_output_tokens in the client, or ask for smaller steps. Reasoning counts against it too.",
    ),
    "shortened_call": Cause(
        "the model shortened a call to fit the token limit",
        "Check that the work was finished, such as the whole of a file. Then raise max_output_tokens in the client.",
    ),
    Reason.CONTENT_FILTER: Cause(
        "a content filter cut the response off", "Reword the task, or review the filter's settings with the provider."
    ),
    Reason.INCOMPLETE: Cause(
        "upstream cut the response off", "Look for a limit on output or context size in upstream's settings."
    ),
    "abandoned": Cause(
        "the client left before any output",
        "If nobody cancelled it, the client timed out. Raise its timeout, or keep silences shorter than that, as with",
        "TURNGUARD_MAX_SILENCE_SECONDS=10",
    ),
    Reason.CLIENT_CLOSED: Cause(
        "the client hung up",
        "If nobody cancelled it, the client timed out while the call was being written. Raise its timeout.",
    ),
    "suspect": Cause(
        "a call's arguments may hold leaked syntax", "Check what the call did, such as the file that it wrote."
    ),
    "damaged_request": Cause(
        "the request needed repair",
        "Guarding mends this on every turn. Without it upstream may refuse the session for good, so report it as a "
        "bug in the client.",
    ),
    "simplified": Cause(
        "upstream refused the request in the form that it came in",
        "The server does not take all that this client sends. Guarding looks for a simpler form that it takes. If "
        "that costs the model too much, start a new session, or use a server that takes the whole API.",
    ),
    "repeated_call": Cause(
        "upstream sent a call twice", "Guarding drops the copy. Without it, the agent may run the call twice."
    ),
    "empty_output": Cause(
        "upstream's final output was empty",
        "Guarding mends this. Without it, the answer may vanish when its stream ends.",
    ),
}
_ENDINGS_WITH_NO_ROW: dict[str, str] = {
    Reason.STOP: "the model finished its answer",
    Reason.TOOL_CALLS: "the model asked for tools to be run",
    Reason.BACKGROUND: "it went on in the background, unguarded",
    Reason.INTERRUPTED: "the client interrupted it",
    Reason.STEERED: "the client steered it to a new response",
    Reason.UPSTREAM_ERROR: "upstream gave an error",
}

PASSING_CAUSES = ("unreachable", "outage", "rate_limit", "not_ready")
"""The same request may succeed later."""

_REPAIRS_OF_RESPONSES = {"empty_output", "repeated_call"}
_REPAIRS_OF_PARAMETERS = {"unsupported_parameter", "bad_parameter", "bad_tool", "dropped_parameter", "dropped_tool"}
_FAULTS_WITH_A_ROW = FAULTS | DOUBTFUL | {Reason.MAX_OUTPUT_TOKENS, Reason.CONTENT_FILTER}
_CAUSE_BY_CODE = {
    "upstream_unreachable": "unreachable",
    "conversation_locked": "not_ready",
    "unreadable_reply": "wrong_upstream",
    "invalid_api_key": "key_refused",
    "context_length_exceeded": "context_overflow",
    **dict.fromkeys(("rate_limit_exceeded", "too_many_requests", "slow_down", "429"), "rate_limit"),
}
_CAUSE_BY_STATUS = {
    401: "key_refused",
    403: "key_refused",
    408: "outage",
    429: "rate_limit",
    **dict.fromkeys(range(300, 400), "wrong_upstream"),
}


def in_words(reason: str) -> str:
    """A finish reason as a clause. One that is upstream's own means that upstream cut the response off."""
    if reason in _ENDINGS_WITH_NO_ROW:
        return _ENDINGS_WITH_NO_ROW[reason]
    is_known = reason in _FAULTS_WITH_A_ROW or reason == Reason.CLIENT_CLOSED
    return CAUSES[reason if is_known else Reason.INCOMPLETE].problem


def cause_of(record: Record) -> str | None:
    """A key of `CAUSES`, or None if the turn had no problem."""
    if not record.is_problem:
        return None
    if record.outcome == "abandoned":
        return cause_of_wait(record.waited_for) if record.waited else "abandoned"
    if record.finish_reason not in GOOD:
        return _cause_of_bad_ending(record)
    match record.outcome:
        case "lost":
            return Reason.CLIENT_CLOSED if record.finish_reason == Reason.CLIENT_CLOSED else Reason.MALFORMED
        case "suspect":
            return "suspect" if record.calls_with_leaked_syntax else "shortened_call"
        case "saved":
            return _cause_of_recovery(record)
    return _cause_of_repair(record)


def cause_of_wait(error: str | None) -> str:
    status, code = status_and_code(error or "")
    if code.endswith("not_found") or status == 404:
        return "not_ready"  # the proxy waits only for a response or an item that it has just seen end
    cause = _cause_of_error(status, code)
    return cause if cause in PASSING_CAUSES else "outage"


def status_and_code(error: str) -> tuple[int, str]:
    """The record names an error by its status, its code or both, as in `429 rate_limit_exceeded`."""
    first, _, rest = error.partition(" ")
    return (int(first), rest) if first.isdecimal() else (0, error)


def _cause_of_bad_ending(record: Record) -> str:
    if record.finish_reason == Reason.REFUSED and record.error_code in ("proxy_busy", "request_too_large"):
        return record.error_code
    if record.finish_reason != Reason.UPSTREAM_ERROR:
        return _cause_of_fault(record.finish_reason)
    if record.may_drop:
        return "needs_may_drop"
    cause = _cause_of_error(record.status or 0, record.error_code or "", record.error_param)
    if cause == "request_refused" and record.would_chiefly == "repair":
        return _cause_of_repair(record)
    return cause


def _cause_of_recovery(record: Record) -> str:
    if record.retried:
        return _cause_of_fault(record.retried[-1])
    if record.resent and not record.waited:
        cause = _cause_of_error(*status_and_code(record.resent[-1]))
        return cause if cause in PASSING_CAUSES else "chance_error"
    return cause_of_wait(record.waited_for)


def _cause_of_repair(record: Record) -> str:
    repairs = {*record.repairs, *record.would} - ROUTINE_REPAIRS
    if "simplified" in repairs:
        return "simplified"
    if repairs and repairs <= _REPAIRS_OF_RESPONSES:
        return min(repairs)
    if repairs and repairs <= _REPAIRS_OF_PARAMETERS | _REPAIRS_OF_RESPONSES:
        return "parameter_mended"
    return "damaged_request"


def _cause_of_fault(reason: str) -> str:
    if reason == Reason.UPSTREAM_ERROR:
        return "outage"  # only a passing error is a reason to generate again
    return reason if reason in _FAULTS_WITH_A_ROW else Reason.INCOMPLETE


def _cause_of_error(status: int, code: str, param: str | None = None) -> str:
    # An error inside a stream has the status 200. Its code has to tell, and with no code it counts as a server error.
    is_bare_stream_error = status < 400 and not code
    error = ApiError.from_event({"error": {"code": code}, "status": 500 if is_bare_stream_error else status})
    if error.is_out_of_funds:
        return "quota"
    if cause := _CAUSE_BY_CODE.get(code) or _CAUSE_BY_STATUS.get(status):
        return cause
    # A 404 that names a model, an item or a response comes from the right API.
    names_what_is_missing = param or code.endswith(("_not_found", "DeploymentNotFound"))
    if status in (404, 405, 501) and not names_what_is_missing:
        return "wrong_upstream"
    return "outage" if error.is_transient else "request_refused"
