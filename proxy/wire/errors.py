"""Error bodies: upstream's, in any of the shapes that they come in, and the proxy's own."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from proxy.wire import limits
from proxy.wire.codec import Json, as_object, as_text, encode, read_object
from proxy.wire.delays import delay_in_headers, delay_in_words, delay_until_reset

LOST_PARENT = "previous_response_not_found"

_PAYMENT_REQUIRED = 402
_TOO_MANY_REQUESTS = 429
_NOT_IMPLEMENTED = 501
# 498 is Groq's, for a flex tier that is full.
_PASSING_STATUSES = frozenset({408, 429, 498, *range(500, 600)}) - {_NOT_IMPLEMENTED}
# With 408 and 499, somebody gave up on a request that may have been running.
_TURNED_AWAY_STATUSES = frozenset({*range(400, 500), 503}) - {408, 499}
_PASSING_CODE = re.compile(
    r"server_error|request_timeout|vector_store_timeout|server_is_overloaded|rate_limit_exceeded|slow_down"
    r"|too_many_requests|no_capacity|capacity_exceeded|flex_unavailable|429|498|5\d\d"
)
# Gateways give these the type `server_error` too.
_LASTING_CODE = re.compile(r"invalid_(?!request_error)|context_length|content_filter|_policy|not_found|authentication")
_LOST_PARENT = re.compile(r"previous.response", re.IGNORECASE)
_REFUSES_A_FIELD = re.compile(
    r"unsupported|(?:not|n.t|only|longer) support|implement|not (?:allowed|permitted)|disabled"
    r"|(?:unknown|unrecogni.ed|unexpected|extra) (?!previous|resp)",
    re.IGNORECASE,
)
# An image that timed out has the same code as a bad one.
_SLOW_IMAGE = "Timeout while downloading"
_SEARCHED_BYTES = 64 * 1024
_LONGEST_EXPLANATION = 4096
_ESCAPE = re.compile(r"\\+(?:u(00[2-7][0-9a-fA-F])|([nrt]))?")
_START_OF_AN_ECHO = re.compile(r"""["`{]|(?<!\w)'""")


@dataclass(frozen=True)
class ApiError:
    """An error that upstream reported, as an HTTP error or inside a response."""

    code: str
    message: str
    kind: str
    """The error's `type`."""
    param: str
    text: str
    """The whole body without JSON's escapes, however often gateways have wrapped it."""
    stated_status: int | None
    """That of the HTTP reply, or of an error on a socket. An error inside a stream has none."""
    _labels: tuple[str, ...]
    """Its code, type and status as the body gives them. Servers put a name or a number in any of the three."""
    _headers: Mapping[str, str] = field(compare=False, repr=False)
    """The headers of the reply, and those that the body repeats."""

    @classmethod
    def from_http(cls, status: int, body: bytes, headers: Mapping[str, str] = {}) -> "ApiError":
        return cls._read(read_object(body) or {}, body, status, headers)

    @classmethod
    def from_event(cls, payload: Json) -> "ApiError":
        status = payload.get("status")
        is_http_status = type(status) is int and status >= 400
        return cls._read(payload, encode(payload), status if is_http_status else None, {})

    @classmethod
    def _read(cls, payload: Json, body: bytes, status: int | None, headers: Mapping[str, str]) -> "ApiError":
        nested = as_object(payload.get("error"))
        detail = nested or payload
        code = detail.get("code")
        kind = as_text(nested.get("type"))
        numeric_code = str(code) if type(code) is int else ""
        all_headers = {**_headers_in(payload), **_headers_in(detail), **headers}
        return cls(
            code=as_text(code) or kind or numeric_code,
            message=as_text(detail.get("message")) or as_text(payload.get("detail")) or as_text(payload.get("error")),
            kind=kind,
            param=as_text(detail.get("param")),
            text=_ESCAPE.sub(_unescape, body[:_SEARCHED_BYTES].decode(errors="replace")),
            stated_status=status,
            _labels=(str(code), kind, str(payload.get("status"))),
            _headers={name.lower(): str(value) for name, value in all_headers.items()},
        )

    @property
    def status(self) -> int:
        """The stated status, or else one that suits the error."""
        return self.stated_status or (500 if self.is_transient else 400)

    @cached_property
    def delay(self) -> float | None:
        """The seconds that upstream asks to wait, if it says."""
        if self._asked_delay is None and self._has_status(_TOO_MANY_REQUESTS):
            return delay_until_reset(self._headers)
        return self._asked_delay

    @property
    def forbids_retry(self) -> bool:
        return self._headers.get("x-should-retry", "").lower() == "false"

    @cached_property
    def is_outage(self) -> bool:
        """Whether upstream itself is overloaded or down, or is limiting the rate."""
        if self._cannot_pass:
            return False
        if self._has_status(_PAYMENT_REQUIRED):
            return True  # it states a delay: the credits are only reserved, for requests in flight
        if self.stated_status:
            return self.stated_status in _PASSING_STATUSES
        return self._has_a_passing_code

    @cached_property
    def is_transient(self) -> bool:
        """Whether the same request may succeed in a moment."""
        if self.forbids_retry:
            return False
        if self.is_outage or _SLOW_IMAGE in self.message:
            return True
        return self._has_a_passing_code and not self._cannot_pass

    @property
    def is_lasting(self) -> bool:
        """Whether the same request is sure to fail again. An unknown error is neither this nor transient."""
        blames_request = self.kind == "invalid_request_error" or self._has_a_lasting_code
        lacks_means = self.is_out_of_funds or self.is_out_of_memory
        return (blames_request or lacks_means) and not self.is_transient

    @property
    def was_turned_away(self) -> bool:
        """Whether the request was refused before it began. An error about the model's own output belies this."""
        return self.stated_status in _TURNED_AWAY_STATUSES or self.is_locked or self.is_socket_expiry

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
        if self.code in ("", self.kind) and _LOST_PARENT.search(f"{self.param} {self.message}"):
            return True
        return self.code == LOST_PARENT

    @property
    def parent_may_turn_up(self) -> bool:
        """Whether a lost parent may only be slow to be stored. On a server that has no chains, it never will be."""
        return self.is_lost_parent and not _REFUSES_A_FIELD.search(self.message)

    @cached_property
    def is_out_of_funds(self) -> bool:
        """Money or a quota is spent, or the request alone is larger than the limit per minute."""
        if limits.has_a_spent_code(self.text):
            return True
        if self._asked_delay is not None:
            return False  # upstream itself says that waiting helps
        if self._has_status(_PAYMENT_REQUIRED) or limits.says_funds_are_spent(self._explanation):
            return True
        return self.delay is None and limits.names_a_long_period(self._explanation)

    @cached_property
    def is_out_of_memory(self) -> bool:
        """The model does not fit its server. A server that is only busy answers 429 or 503, or states a delay."""
        is_busy = self.stated_status in (_TOO_MANY_REQUESTS, 503) or self.delay is not None
        return not is_busy and limits.says_memory_is_short(self._explanation)

    @cached_property
    def _asked_delay(self) -> float | None:
        delay = delay_in_headers(self._headers)
        return delay_in_words(self.text) if delay is None else delay

    @cached_property
    def _explanation(self) -> str:
        """Upstream's own words. Any error but a limit may go on to echo the request, or what the model wrote."""
        if self._has_status(_TOO_MANY_REQUESTS):
            return f"{self.message[:_LONGEST_EXPLANATION]}. {self.text[:_LONGEST_EXPLANATION]}"
        words = f"{self.code}. {self.message or self.text}"[:_LONGEST_EXPLANATION]
        return _START_OF_AN_ECHO.split(words, maxsplit=1)[0]

    @property
    def _cannot_pass(self) -> bool:
        is_ruled_out = self.forbids_retry or self._has_a_lasting_code or self.stated_status == _NOT_IMPLEMENTED
        return is_ruled_out or self.is_out_of_funds or self.is_out_of_memory

    @property
    def _has_a_lasting_code(self) -> bool:
        return _LASTING_CODE.search(f"{self.code} {self.kind}") is not None

    @property
    def _has_a_passing_code(self) -> bool:
        return any(_PASSING_CODE.fullmatch(label) for label in self._labels)

    def _has_status(self, status: int) -> bool:
        return self.stated_status == status or str(status) in self._labels


def _headers_in(part: Json) -> Json:
    """An error on a socket has `headers`, and OpenRouter's has them in its `metadata`."""
    return as_object(part.get("headers")) or as_object(as_object(part.get("metadata")).get("headers"))


def _unescape(found: re.Match[str]) -> str:
    code_point, whitespace = found.groups()
    if code_point:
        return chr(int(code_point, 16))
    return " " if whitespace else ""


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
