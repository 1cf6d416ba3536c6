"""What passes between the server and a turn."""

from collections.abc import AsyncGenerator

from msgspec import Struct

from proxy.upstream import Headers
from proxy.wire.codec import Buffer
from proxy.wire.errors import Problem


class Incoming(Struct, frozen=True):
    method: str
    path: str
    """As it came, less a leading `/v1`."""
    query: str
    headers: Headers


class Head(Struct, frozen=True):
    status: int
    headers: Headers
    body: Buffer | None = None
    """The whole body, or None if it follows in pieces."""
    is_sse: bool = False
    """Whether those pieces are whole SSE frames."""

    @classmethod
    def of(cls, problem: Problem, headers: Headers | None = None) -> "Head":
        return cls(problem.status, [*(headers or []), (b"content-type", b"application/json")], problem.body())


Reply = AsyncGenerator[Head | bytes, None]
"""A head, then the pieces of its body."""


class DropConnection(Exception):
    """Raised by a reply whose client must not take it for complete."""
