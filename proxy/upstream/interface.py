"""What a turn needs of upstream. HTTP, the socket, injected faults and the tests' fakes implement it."""

from typing import Literal, NamedTuple, Protocol

from proxy.upstream.headers import Headers
from proxy.wire.codec import Bytes
from proxy.wire.events import Event

Form = Literal["stream", "whole", "opaque"]
"""Events; one JSON body, which may be an HTTP error; or something that the proxy cannot read."""


class RequestHead(NamedTuple):
    method: str
    path: str
    """The path as it came, less a leading `/v1`."""
    query: str
    headers: Headers


class Reply(Protocol):
    """Upstream's answer to one request. On a socket it is always a stream with status 200, and an error is an event.

    A read may be cancelled and made again. It raises `UpstreamError` if the reply breaks off.
    """

    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Headers: ...

    @property
    def form(self) -> Form: ...

    @property
    def seconds_since_upload(self) -> float:
        """How long after the end of the upload the status came. It is 0 on a socket, which has no status."""

    @property
    def unfinished_bytes(self) -> int:
        """How much has come of an event that has not ended."""

    async def read_events(self) -> list[Event]:
        """All that the next read of a stream brings, which may be none. At the stream's end it raises `Cut`."""

    async def read_bytes(self) -> bytes:
        """The next piece of whatever has not been read as events, and nothing at the end."""

    def close(self) -> None:
        """Stops the generation, if it is still running. It awaits nothing, so no cancellation can skip it."""


class Upstream(Protocol):
    """The way to upstream for one turn."""

    async def send(self, body: Bytes | None, *, generation: int = 0) -> Reply:
        """Sends this body, or with None the request as the client sent it. Raises `UpstreamError`.

        `generation` rises with each request that must not get an earlier one's reply from a cache.
        """
