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
    looks_like_outage: bool = False
    """Whether upstream seems to be down or overloaded, and may soon be back."""
    was_turned_away: bool = False
    """Whether it is certain that upstream did nothing with the request."""
    delay: float | None = None
    """The seconds that upstream asks to wait, if it says."""
    retryable: bool = False
    """Whether the same request could go better."""
    provisional: bool = False
    """Worth a retry, but if there is none the attempt goes on to another verdict."""
    is_tolerable: bool = False
    """Worth one more try. If it comes back, the response is delivered as it is."""
    truncated: bool = False
    unfinished_calls: tuple[Call, ...] = ()
    """Of a response that has ended: the calls that must not be run."""

    @classmethod
    def of_fault(cls, fault: Fault, *, provisional: bool = False) -> "Verdict":
        return cls(fault.reason, fault.description, retryable=True, provisional=provisional)

    @classmethod
    def of_error(cls, error: ApiError, failure: str | None = None) -> "Verdict":
        return cls(
            Reason.UPSTREAM_ERROR,
            failure,
            error,
            looks_like_outage=error.is_outage or error.is_locked,
            was_turned_away=error.status in (429, 503) or error.is_locked or error.is_socket_expiry,
            delay=error.delay,
            retryable=error.is_transient,
        )

    @classmethod
    def of_cut(cls, description: str) -> "Verdict":
        return cls(Reason.STREAM_CUT, description, retryable=True)

    @classmethod
    def of_excess(cls, what: str) -> "Verdict":
        return cls(Reason.UPSTREAM_ERROR, f"upstream sent {what} larger than MAX_HELD_BYTES")

    @property
    def cut_a_call(self) -> bool:
        return self.truncated and bool(self.unfinished_calls)

    @property
    def leaves_work_undone(self) -> bool:
        return self.truncated or self.reason == Reason.NO_ANSWER

    @property
    def closes_cut_text(self) -> bool:
        """On a timeout, upstream closes its open message as if that were whole."""
        return self.error is not None and self.error.code == "request_timeout"

    @property
    def has_failed(self) -> bool:
        return bool(self.failure or self.error)

    @property
    def broke_off(self) -> bool:
        """Whether the response stopped for a reason that has nothing to do with what the model wrote."""
        return self.reason in (Reason.STREAM_CUT, Reason.STALLED) or bool(self.error and self.error.is_transient)


UNREACHABLE = "upstream_unreachable"
NO_TERMINAL_EVENT = Verdict.of_cut("upstream ended the stream with no terminal event")
SUSPECT = Verdict(Reason.LEAK, retryable=True, provisional=True)
OTHER_FAMILY = Verdict(Reason.LEAK, retryable=True, provisional=True, is_tolerable=True)
IN_BACKGROUND = Verdict(Reason.BACKGROUND)
NOT_UNDERSTOOD = Verdict(
    Reason.UPSTREAM_ERROR, "upstream's reply is not a response that the proxy can read", error_code="unreadable_reply"
)
