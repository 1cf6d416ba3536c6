"""How an attempt ended."""

from msgspec import Struct

from proxy.guard.items import Call, Fault
from proxy.wire.errors import ApiError
from proxy.wire.reasons import Reason


class Verdict(Struct, frozen=True):
    reason: str
    """A `Reason`, or upstream's own for a truncation."""
    failure: str | None = None
    """What went wrong, if the proxy has to end the turn as a failure."""
    error: ApiError | None = None
    """Upstream's own error."""
    error_code: str | None = None
    """For the record, where upstream gave no error."""
    retryable: bool = False
    """Whether the same request could go better."""
    provisional: bool = False
    """Worth a retry, but if there is none the attempt goes on to another verdict."""
    truncated: bool = False
    unfinished_calls: tuple[Call, ...] = ()
    """Of a response that has ended: the calls that must not be run."""

    @classmethod
    def of_fault(cls, fault: Fault, *, provisional: bool = False) -> "Verdict":
        return cls(fault.reason, fault.description, retryable=True, provisional=provisional)

    @classmethod
    def of_error(cls, error: ApiError, failure: str | None = None) -> "Verdict":
        return cls(Reason.UPSTREAM_ERROR, failure, error, retryable=error.is_transient)

    @classmethod
    def of_cut(cls, description: str) -> "Verdict":
        return cls(Reason.STREAM_CUT, description, retryable=True)

    @classmethod
    def of_excess(cls, what: str) -> "Verdict":
        return cls(Reason.UPSTREAM_ERROR, f"upstream sent {what} larger than MAX_HELD_BYTES")

    @property
    def cut_a_call(self) -> bool:
        return self.truncated and bool(self.unfinished_calls)


NO_TERMINAL_EVENT = Verdict.of_cut("upstream ended the stream with no terminal event")
SUSPECT = Verdict(Reason.LEAK, retryable=True, provisional=True)
NOT_UNDERSTOOD = Verdict(
    Reason.UPSTREAM_ERROR, "upstream's reply is not a response that the proxy can read", error_code="unreadable_reply"
)
