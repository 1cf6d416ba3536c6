"""Why a turn ended, and why it was not tried again."""

from enum import StrEnum


class Reason(StrEnum):
    """The finish reasons that the proxy knows. A truncated response may also have one of upstream's own."""

    PENDING = "pending"

    STOP = "stop"
    TOOL_CALLS = "tool_calls"
    BACKGROUND = "background"
    CLIENT_CLOSED = "client_closed"
    INTERRUPTED = "interrupted"
    STEERED = "steered"

    MAX_OUTPUT_TOKENS = "max_output_tokens"
    CONTENT_FILTER = "content_filter"
    INCOMPLETE = "incomplete"

    NO_ANSWER = "no_answer"
    UNKNOWN_TOOL = "unknown_tool"

    LEAK = "scaffolding_leak"
    MALFORMED = "malformed_call"
    STREAM_CUT = "stream_cut"
    STALLED = "stalled"
    UPSTREAM_ERROR = "upstream_error"
    REFUSED = "refused"
    PROXY_ERROR = "proxy_error"


UNREACHABLE = "upstream_unreachable"
"""The error code of a request that never left."""

ASKED_FOR_BY_CLIENT = frozenset({Reason.INTERRUPTED, Reason.STEERED})
GOOD = frozenset({Reason.STOP, Reason.TOOL_CALLS, Reason.BACKGROUND, Reason.CLIENT_CLOSED, *ASKED_FOR_BY_CLIENT})
DOUBTFUL = frozenset({Reason.NO_ANSWER, Reason.UNKNOWN_TOOL})
"""The response is delivered as it came, though it leaves the agent nothing to run."""
FAULTS = frozenset(
    {
        Reason.LEAK,
        Reason.MALFORMED,
        Reason.STREAM_CUT,
        Reason.STALLED,
        Reason.UPSTREAM_ERROR,
        Reason.REFUSED,
        Reason.PROXY_ERROR,
    }
)


class NotRetried(StrEnum):
    LASTING = "lasting"
    INTERRUPTED = "interrupted"
    OUTAGE = "outage"
    BUDGET = "budget"
    EFFECTS = "effects"
    CALL_RELEASED = "call_released"
    ANSWER_RELEASED = "answer_released"
    PARENT_LOST = "parent_lost"
