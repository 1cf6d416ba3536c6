"""The verdict on an attempt that upstream has turned down, or that has broken on the way."""

from proxy.guard.verdict import BrokeOff, Failure, Rejected, Unreached, Unusable, of_excess
from proxy.upstream.errors import Cut, TooLarge, Unreachable, UpgradeRefused
from proxy.upstream.headers import Headers, as_mapping
from proxy.upstream.interface import Reply
from proxy.wire.codec import Bytes
from proxy.wire.errors import ApiError
from proxy.wire.reasons import Reason


def verdict_on_error(error: Exception, idle_seconds: float) -> Failure:
    match error:
        case TimeoutError():
            return BrokeOff(Reason.STALLED, f"upstream was silent for {idle_seconds:g} s")
        case TooLarge():
            return of_excess("a reply")
        case UpgradeRefused():
            return _rejected(error.status or 502, error.headers, error.body, str(error))
        case Unreachable():
            return Unreached(Reason.UPSTREAM_ERROR, str(error), has_answered_before=error.is_outage)
        case Cut():
            return BrokeOff(Reason.STREAM_CUT, str(error))
        case _:
            return Unusable(Reason.STREAM_CUT, str(error))


def verdict_on_status(reply: Reply, body: Bytes) -> Rejected | None:
    if reply.status < 300:
        return None
    return _rejected(reply.status, reply.headers, body, f"upstream answered {reply.status}")


def _rejected(status: int, headers: Headers, body: Bytes, description: str) -> Rejected:
    return Rejected(Reason.UPSTREAM_ERROR, description, ApiError.from_http(status, bytes(body), as_mapping(headers)))
