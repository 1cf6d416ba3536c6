"""How an attempt ended, and the rule for trying again."""

from msgspec import Struct

from proxy.wire.errors import ApiError

STOP = "stop"
TOOL_CALLS = "tool_calls"
BACKGROUND = "background"
CLIENT_CLOSED = "client_closed"
REFUSED = "refused"
PROXY_ERROR = "proxy_error"
LEAK = "scaffolding_leak"
MALFORMED = "malformed_call"
STREAM_CUT = "stream_cut"
STALLED = "stalled"
UPSTREAM_ERROR = "upstream_error"
TRUNCATED_WITHOUT_REASON = "incomplete"

DEFAULT_DELAY_SECONDS = 0.5
MAX_DELAY_SECONDS = 10


class Verdict(Struct, frozen=True):
    reason: str
    failure: str | None = None
    """What went wrong, if the proxy has to end the turn as a failure."""
    error: ApiError | None = None
    """Upstream's own error."""
    truncated: bool = False
    retryable: bool = False
    """Whether another generation could go better."""


def fault(reason: str, failure: str) -> Verdict:
    return Verdict(reason, failure, retryable=True)


def upstream_failed(error: ApiError, failure: str | None = None) -> Verdict:
    return Verdict(UPSTREAM_ERROR, failure, error, retryable=error.is_transient)


def too_large(what: str) -> Verdict:
    return Verdict(UPSTREAM_ERROR, f"upstream sent {what} larger than MAX_HELD_BYTES")


NO_TERMINAL_EVENT = fault(STREAM_CUT, "upstream ended the stream with no terminal event")
LEAKED = fault(LEAK, "the model wrote its internal call syntax as text")
SUSPECT = fault(LEAK, "a call's arguments seem to hold the model's internal call syntax")
NOT_WHOLE = fault(MALFORMED, "upstream completed a response with a call that is not whole")


def retry_delay(verdict: Verdict, stated_in_headers: float | None = None) -> float | None:
    """The seconds to wait before a retry that the turn is free to make, or None if there is to be none."""
    if not verdict.retryable:
        return None
    if verdict.error is None:
        return 0
    delay = next(
        stated for stated in (verdict.error.delay, stated_in_headers, DEFAULT_DELAY_SECONDS) if stated is not None
    )
    return delay if delay <= MAX_DELAY_SECONDS else None
