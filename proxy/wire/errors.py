"""Error bodies: upstream's, in any of the shapes that they come in, and the proxy's own."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from proxy.wire.codec import Json, as_object, as_text, encode, read_object

LOST_PARENT = "previous_response_not_found"

_TRANSIENT = re.compile(
    r"server_error|request_timeout|server_is_overloaded|rate_limit_exceeded|slow_down|too_many_requests|no_capacity"
    r"|flex_unavailable|429|5\d\d"
)
_PASSING_STATUSES = frozenset({408, 429, *range(500, 600)}) - {501}
# Gateways give these the type `server_error` too.
_LASTING = re.compile(r"invalid_(?!request_error)|context_length|content_filter|_policy|not_found|authentication")
_OVER_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(?:spend|usage)_limit_(?:exceeded|reached)|usage_not_included"
    r"|billing_hard_limit|Request too large for "
)
_LOST_PARENT = re.compile(r"previous.response", re.IGNORECASE)
_SLOW_IMAGE = "Timeout while downloading"
_SEARCHED_BYTES = 64 * 1024
_ESCAPE = re.compile(r"\\+(?:u(00[2-7][0-9a-fA-F])|([nrt]))?")
_NUMBER = r"\d{1,9}(?:\.\d{1,9})?"
_SECONDS_PER = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION = re.compile(rf"({_NUMBER}) ?(ms|s|m|h)")
_STATED_DELAY = re.compile(rf"(?:try again in|retry after) ((?:{_DURATION.pattern})+)", re.IGNORECASE)


@dataclass(frozen=True)
class ApiError:
    """An error that upstream reported, as an HTTP error or inside a response."""

    status: int
    code: str
    message: str
    kind: str
    """The error's `type`."""
    param: str
    text: str
    """The whole body without JSON's escapes, however often gateways have wrapped it."""
    delay: float | None
    """The seconds that upstream asks to wait, if it says."""
    is_transient: bool
    """Whether the same request may succeed in a moment."""
    is_outage: bool
    """Whether that is because upstream itself is overloaded or down, or is limiting the rate."""

    @classmethod
    def from_http(cls, status: int, body: bytes) -> "ApiError":
        return cls._read(read_object(body) or {}, body, status)

    @classmethod
    def from_event(cls, payload: Json) -> "ApiError":
        """Only an error on a socket has a status."""
        status = payload.get("status")
        return cls._read(payload, encode(payload), status if type(status) is int and status >= 400 else None)

    @classmethod
    def _read(cls, payload: Json, body: bytes, status: int | None) -> "ApiError":
        nested = as_object(payload.get("error"))
        detail = nested or payload
        given, kind = detail.get("code"), as_text(nested.get("type"))
        code = as_text(given) or kind or (str(given) if type(given) is int else "")
        message = as_text(detail.get("message")) or as_text(payload.get("detail")) or as_text(payload.get("error"))
        text = _ESCAPE.sub(_unescape, body[:_SEARCHED_BYTES].decode(errors="replace"))
        headers = as_object(detail.get("headers") or payload.get("headers"))
        delay = delay_in_headers(headers)
        delay = _delay_in_words(text) if delay is None else delay

        lasts = _LASTING.search(f"{code} {kind}") or _OVER_QUOTA.search(text) or forbids_retry(headers)
        says_transient = any(_TRANSIENT.fullmatch(str(sign)) for sign in (given, kind, payload.get("status")))
        is_outage = not lasts and (status in _PASSING_STATUSES if status else says_transient)
        # An image that timed out has the code for a bad one.
        is_transient = is_outage or (says_transient and not lasts and status != 501) or _SLOW_IMAGE in message
        status = status or (500 if is_transient else 400)
        return cls(status, code, message, kind, as_text(detail.get("param")), text, delay, is_transient, is_outage)

    @property
    def is_lasting(self) -> bool:
        """Whether the same request is sure to fail again. An unknown error is neither this nor transient."""
        blames_request = self.kind == "invalid_request_error" or _LASTING.search(f"{self.code} {self.kind}")
        return not self.is_transient and bool(blames_request or self.is_out_of_funds)

    @property
    def is_socket_expiry(self) -> bool:
        """Upstream ends every socket after 60 minutes."""
        return self.code == "websocket_connection_limit_reached"

    @property
    def is_locked(self) -> bool:
        """Another request is using the conversation."""
        return self.code == "conversation_locked"

    @property
    def is_lost_parent(self) -> bool:
        """Some servers give this error no code of its own."""
        has_no_code = self.code in ("", self.kind)
        return self.code == LOST_PARENT or (has_no_code and bool(_LOST_PARENT.search(f"{self.param} {self.message}")))

    @property
    def is_out_of_funds(self) -> bool:
        """A quota is spent, or the request alone is larger than the limit per minute."""
        return _OVER_QUOTA.search(self.text) is not None


def forbids_retry(headers: Mapping[str, object]) -> bool:
    return str(headers.get("x-should-retry")).lower() == "false"


def _unescape(found: re.Match[str]) -> str:
    code_point, whitespace = found.groups()
    return chr(int(code_point, 16)) if code_point else " " if whitespace else ""


def _delay_in_words(text: str) -> float | None:
    stated = _STATED_DELAY.search(text)
    if not stated:
        return None
    return sum(float(number) * _SECONDS_PER[unit] for number, unit in _DURATION.findall(stated[1].lower()))


def delay_in_headers(headers: Mapping[str, object]) -> float | None:
    for name, unit in (("retry-after-ms", "ms"), ("retry-after", "s")):
        if name in headers and re.fullmatch(_NUMBER, value := str(headers[name])):
            return float(value) * _SECONDS_PER[unit]
    return None


@dataclass(frozen=True)
class Problem:
    """An error that the proxy writes, in OpenAI's shape."""

    status: int
    code: str
    message: str
    kind: str = ""
    param: str = ""
    retry_after: int = 0
    """The seconds that the client is asked to wait, if any."""

    def detail(self) -> Json:
        kind = self.kind or ("server_error" if self.status >= 500 else "invalid_request_error")
        return {"message": self.message, "type": kind, "param": self.param or None, "code": self.code}

    def body(self) -> bytes:
        return encode({"error": self.detail()})


class Refused(Exception):
    """The proxy will not take the request."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
