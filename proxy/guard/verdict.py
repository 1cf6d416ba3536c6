"""How an attempt ended. There are three families of verdict:

Ended       upstream has ended the response, and it can be delivered, if need be without some of its items
Failure     there is no response to deliver, so the turn fails unless it is retried or salvaged
Suspicion   something is worth a retry, but if there is none the attempt goes on to another verdict
"""

from msgspec import Struct

from proxy.guard.items import Call, Fault
from proxy.wire.errors import ApiError
from proxy.wire.reasons import Reason


class Verdict(Struct, frozen=True):
    reason: str
    """A `Reason`, or upstream's own for a truncation."""


class Ended(Verdict, frozen=True):
    unfinished_calls: tuple[Call, ...] = ()
    """The calls that must not be run."""


class Finished(Ended, frozen=True):
    """There is nothing to mend."""


class Truncated(Ended, frozen=True):
    """A limit or a filter stopped the response. Its unfinished calls, if any, are those that were cut."""


class Flawed(Ended, frozen=True):
    """A leak or a malformed call came after a whole call, so the agent could go on without the bad item."""


class Unrunnable(Ended, frozen=True):
    """The response is well formed, but has no answer, or calls a tool that does not exist."""


class Failure(Verdict, frozen=True):
    description: str
    """What went wrong, in words for the client."""


class Faulty(Failure, frozen=True):
    """The model wrote a leak or a malformed call."""


class CallLost(Failure, frozen=True):
    """A limit or a filter cut a call, and delivering the rest of the response would hide that."""

    unfinished_calls: tuple[Call, ...]


class BrokeOff(Failure, frozen=True):
    """The reply was cut, or has stalled."""


class Unreached(Failure, frozen=True):
    """The request never left."""

    has_answered_before: bool


class Unusable(Failure, frozen=True):
    """The proxy cannot go on with the reply, and another would be no different."""

    code: str | None = None


class UpstreamFailure(Failure, frozen=True):
    """Upstream has reported an error."""

    error: ApiError


class Rejected(UpstreamFailure, frozen=True):
    """The error is the reply's HTTP status."""


class Errored(UpstreamFailure, frozen=True):
    """The error is an event, or a response with the status `failed`."""


class Suspicion(Verdict, frozen=True):
    fault: Fault


def of_fault(fault: Fault) -> Faulty:
    return Faulty(fault.reason, fault.description)


def of_excess(what: str) -> Unusable:
    return Unusable(Reason.UPSTREAM_ERROR, f"upstream sent {what} larger than MAX_HELD_BYTES")


def error_of(verdict: Verdict) -> ApiError | None:
    return verdict.error if isinstance(verdict, UpstreamFailure) else None


def unfinished_calls_of(verdict: Verdict) -> tuple[Call, ...]:
    return verdict.unfinished_calls if isinstance(verdict, Ended | CallLost) else ()


def has_cut_a_call(verdict: Verdict) -> bool:
    return isinstance(verdict, Truncated | CallLost) and bool(verdict.unfinished_calls)


def broke_off(verdict: Verdict) -> bool:
    """Whether the response stopped for a passing reason that has nothing to do with what the model wrote."""
    if isinstance(verdict, UpstreamFailure):
        return verdict.error.is_transient
    return isinstance(verdict, BrokeOff)


def closes_cut_text(verdict: Verdict) -> bool:
    """On a timeout, upstream closes its open message as if that were whole."""
    return isinstance(verdict, UpstreamFailure) and verdict.error.code == "request_timeout"


NO_TERMINAL_EVENT = BrokeOff(Reason.STREAM_CUT, "upstream ended the stream with no terminal event")
IN_BACKGROUND = Finished(Reason.BACKGROUND)
NOT_UNDERSTOOD = Unusable(
    Reason.UPSTREAM_ERROR, "upstream's reply is not a response that the proxy can read", code="unreadable_reply"
)
