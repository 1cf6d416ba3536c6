"""The HTTP client. It sends the URL and the headers as they came, keeps no cookies and follows no redirects."""

import asyncio
import socket
from collections.abc import AsyncIterable, AsyncIterator
from contextvars import ContextVar
from functools import cached_property
from weakref import WeakSet

import aiohttp
import yarl

from proxy.upstream.endpoint import CONNECT_SECONDS, Endpoint
from proxy.upstream.errors import Cut, Stopped, Unreachable, UpstreamError
from proxy.upstream.headers import end_to_end
from proxy.upstream.interface import RequestHead
from proxy.wire.codec import Bytes

Body = Bytes | AsyncIterable[bytes]

_SLICE_BYTES = 256 * 1024
# This is small, because MAX_BUFFERED_BYTES counts neither what is read ahead nor the events of one read.
_READ_BYTES = 32 * 1024
_MAX_HEADER_BYTES = 64 * 1024
# uvicorn and Node, which many upstreams run on, close an idle connection after five seconds.
_IDLE_CONNECTION_SECONDS = 4
_TCP_KEEPALIVE_SECONDS = 30
# macOS has its own name for this option.
_TCP_KEEPIDLE: int = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE")  # noqa: B009
_BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)

_new_sockets: ContextVar[list[None]] = ContextVar("new_sockets")
"""Has an entry for each connection that was opened for the current request."""


class HttpResponse:
    def __init__(self, host: str, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers = end_to_end([(name.lower(), value) for name, value in response.raw_headers])
        self._host = host
        self._response = response
        self._is_cut = False
        self._is_stopped = False

    async def read(self) -> bytes:
        """The next piece of the body, and nothing at its end."""
        content = self._response.content
        if not self._is_cut:
            try:
                return await content.read(_READ_BYTES)
            except _BROKEN:
                # aiohttp raises as soon as the connection has broken, though the last events may be in its buffer.
                content.set_exception(None)  # type: ignore[arg-type]
                last = content.read_nowait()
                self.close()
                if last:
                    return last
        if self._is_stopped:
            raise Stopped
        raise Cut(f"the connection to {self._host} broke before the reply had ended")

    def close(self) -> None:
        """Closes the connection too, unless the reply has ended."""
        self._is_cut = True
        self._response.release()

    def stop(self) -> None:
        """The proxy is shutting down, so the next read raises `Stopped`."""
        self._is_stopped = True
        self._response.close()


class HttpPool:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._responses: WeakSet[HttpResponse] = WeakSet()
        self._is_closed = False

    async def send(self, head: RequestHead, body: Body, *, repeatable: bool = False) -> HttpResponse:
        """Returns when the reply's headers have come.

        If upstream had closed the pooled connection, a `repeatable` request goes again on a new one.
        aiohttp does that by itself for every method but POST and PATCH.
        """
        opened: list[None] = []
        _new_sockets.set(opened)
        try:
            return await self._send(self._pooled, head, body)
        except Cut:
            if opened or not repeatable:
                raise
        return await self._send(self._unpooled, head, body)

    async def close(self) -> None:
        """Every request and reply that is still open raises `Stopped`."""
        self._is_closed = True
        for response in list(self._responses):
            response.stop()
        await self._pooled.close()
        await self._unpooled.close()

    async def _send(self, session: aiohttp.ClientSession, head: RequestHead, body: Body) -> HttpResponse:
        if self._is_closed:
            raise Stopped
        headers = [(name.decode("latin-1"), value.decode(errors="replace")) for name, value in head.headers]
        try:
            answer = await session.request(
                head.method,
                yarl.URL(self.endpoint.url(head.path, head.query), encoded=True),
                headers=headers,
                data=_as_payload(body),
                allow_redirects=False,
                proxy=self.endpoint.proxy,
            )
        except _BROKEN as error:
            raise self._named(error) from None
        self.endpoint.has_answered = True
        response = HttpResponse(self.endpoint.host, answer)
        self._responses.add(response)
        return response

    @cached_property
    def _pooled(self) -> aiohttp.ClientSession:
        return self._session(keepalive_timeout=_IDLE_CONNECTION_SECONDS)

    @cached_property
    def _unpooled(self) -> aiohttp.ClientSession:
        return self._session(keepalive_timeout=0)

    def _session(self, keepalive_timeout: float) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, ssl=self.endpoint.tls, keepalive_timeout=keepalive_timeout, socket_factory=_new_socket
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            skip_auto_headers=("user-agent", "accept", "accept-encoding", "content-type"),
            auto_decompress=False,
            read_bufsize=_READ_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
        )

    def _named(self, error: BaseException) -> UpstreamError:
        # aiohttp's own text is used only where it cannot hold the URL, whose query may be secret.
        if self._is_closed:
            return Stopped()
        if isinstance(error, aiohttp.ClientConnectorError):
            return Unreachable(self.endpoint, error)
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return Unreachable(self.endpoint, f"no connection within {CONNECT_SECONDS} s")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return Unreachable(self.endpoint, f"the outbound proxy answered {error.status}")
        return Cut(f"the connection to {self.endpoint.host} failed before a reply came ({type(error).__name__})")


def _as_payload(body: Body) -> Bytes | AsyncIterator[memoryview] | None:
    if isinstance(body, Bytes) and len(body) <= _SLICE_BYTES:
        return body or None
    return _in_slices(body if isinstance(body, AsyncIterable) else _as_one_piece(body))


async def _in_slices(pieces: AsyncIterable[Bytes]) -> AsyncIterator[memoryview]:
    """Lets the event loop run before each slice, so that other streams move, and an early refusal is read."""
    async for piece in pieces:
        for start in range(0, len(piece), _SLICE_BYTES):
            await asyncio.sleep(0)
            yield memoryview(piece)[start : start + _SLICE_BYTES]


async def _as_one_piece(body: Bytes) -> AsyncIterator[Bytes]:
    yield body


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Turns TCP keepalive on, since a model can think for longer than a NAT remembers a silent connection."""
    _new_sockets.get().append(None)
    new = socket.socket(*address[:3])
    new.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    new.setsockopt(socket.IPPROTO_TCP, _TCP_KEEPIDLE, _TCP_KEEPALIVE_SECONDS)
    return new
