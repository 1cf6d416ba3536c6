"""The parts of an HTTP request and of its reply, as they pass between the server and a driver."""

from collections.abc import AsyncGenerator

from msgspec import Struct

from proxy.upstream.headers import Headers
from proxy.wire.codec import Bytes
from proxy.wire.errors import Problem


class RequestHead(Struct, frozen=True):
    method: str
    path: str
    """As it came, less a leading `/v1`."""
    query: str
    headers: Headers


class ReplyHead(Struct, frozen=True):
    status: int
    headers: Headers
    body: Bytes | None = None
    """The whole body, or None if it follows in pieces."""
    is_sse: bool = False

    @classmethod
    def of(cls, problem: Problem, headers: Headers | None = None) -> "ReplyHead":
        advice = [(b"retry-after", b"1")] if problem.status == 503 else []
        own = [*advice, (b"content-type", b"application/json")]
        return cls(problem.status, [*(headers or []), *own], problem.body())


Reply = AsyncGenerator[ReplyHead | bytes, None]
"""A head, then the pieces of its body."""


class Refused(Exception):
    """The proxy will not take the request."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


class DropConnection(Exception):
    """Raised by a reply whose client must not take it for complete."""
