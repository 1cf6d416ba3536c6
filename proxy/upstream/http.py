"""The HTTP client. It sends the URL and the headers as they came, keeps no cookies and follows no redirects."""

import asyncio
import socket
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property

import aiohttp
import yarl
from multidict import CIMultiDict

from proxy.upstream.endpoint import CONNECT_SECONDS, Endpoint
from proxy.upstream.errors import Cut, Unreachable, UpstreamError
from proxy.upstream.headers import Headers, end_to_end
from proxy.wire.codec import Buffer

Body = Buffer | AsyncIterable[bytes]

# Up to this size, a body is read or written in one step of the event loop.
SMALL_BODY_BYTES = 256 * 1024
_SLICE_BYTES = 64 * 1024
_MAX_HEADER_BYTES = 64 * 1024
# uvicorn and Node, which many upstreams run on, close an idle connection after five seconds.
_IDLE_CONNECTION_SECONDS = 4
_TCP_KEEPALIVE_SECONDS = 30
_BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)


@dataclass
class _Sending:
    opened_a_connection: bool = False
    was_refused: bool = False


_sending: ContextVar[_Sending] = ContextVar("sending")


class HttpReply:
    def __init__(self, response: aiohttp.ClientResponse, host: str) -> None:
        self.status = response.status
        self.headers = end_to_end([(name.lower(), value) for name, value in response.raw_headers])
        self._response = response
        self._host = host

    async def read_into(self, take: Callable[[bytes], Awaitable[None] | None]) -> None:
        """Hand each piece of the body to `take`, which may return something to wait for before the next."""
        try:
            while chunk := await self._response.content.readany():
                if (room := take(chunk)) is not None:
                    await room
        except _BROKEN as error:
            raise Cut(f"the connection to {self._host} broke before the reply had ended") from error
        finally:
            self._response.release()  # which closes the connection, unless the reply has ended


class HttpClient:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    async def send(
        self, method: str, path: str, query: str, headers: Headers, body: Body, *, repeatable: bool
    ) -> HttpReply:
        """Returns when the reply's headers have come. aiohttp itself takes every method but POST for `repeatable`."""
        url = yarl.URL(self._endpoint.url(path, query), encoded=True)
        pairs = CIMultiDict([(name.decode("latin-1"), value.decode(errors="replace")) for name, value in headers])
        _sending.set(sending := _Sending())
        try:
            try:
                return await self._send(self._pooled, method, url, pairs, body, sending)
            except aiohttp.ClientConnectionError as error:
                pooled_one_was_dead = not sending.opened_a_connection and isinstance(self._named(error), Cut)
                if not (repeatable and pooled_one_was_dead):
                    raise
            return await self._send(self._unpooled, method, url, pairs, body, sending)
        except _BROKEN as error:
            raise self._named(error) from error

    async def close(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()

    async def _send(
        self,
        session: aiohttp.ClientSession,
        method: str,
        url: yarl.URL,
        headers: CIMultiDict[str],
        body: Body,
        sending: _Sending,
    ) -> HttpReply:
        is_small = isinstance(body, Buffer) and len(body) <= SMALL_BODY_BYTES
        data = (body or None) if is_small else _until_refused(body, sending)
        response = await session.request(
            method, url, headers=headers, data=data, allow_redirects=False, proxy=self._endpoint.proxy
        )
        sending.was_refused = response.status >= 300
        return HttpReply(response, self._endpoint.host)

    @cached_property
    def _pooled(self) -> aiohttp.ClientSession:
        return self._session(keepalive_timeout=_IDLE_CONNECTION_SECONDS)

    @cached_property
    def _unpooled(self) -> aiohttp.ClientSession:
        return self._session(keepalive_timeout=0)

    def _session(self, keepalive_timeout: float) -> aiohttp.ClientSession:
        connector = aiohttp.TCPConnector(
            limit=0, ssl=self._endpoint.tls, keepalive_timeout=keepalive_timeout, socket_factory=_new_socket
        )
        return aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            skip_auto_headers=("user-agent", "accept", "accept-encoding", "content-type"),
            auto_decompress=False,
            max_field_size=_MAX_HEADER_BYTES,
        )

    def _named(self, error: BaseException) -> UpstreamError:
        # aiohttp's own text is used only where it cannot hold the URL, whose query may be secret.
        host = self._endpoint.host
        if isinstance(error, aiohttp.ClientConnectorError):
            return Unreachable(f"cannot reach upstream {host}: {error}")
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return Unreachable(f"cannot reach upstream {host}: no connection within {CONNECT_SECONDS} s")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return Unreachable(f"cannot reach upstream {host}: the outbound proxy answered {error.status}")
        return Cut(f"the connection to {host} failed before a reply came ({type(error).__name__})")


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """With TCP keepalive, since a model can think for longer than a NAT remembers a silent connection."""
    _sending.get().opened_a_connection = True
    new = socket.socket(*address[:3])
    new.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    idle_option = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE")  # noqa: B009
    new.setsockopt(socket.IPPROTO_TCP, idle_option, _TCP_KEEPALIVE_SECONDS)
    return new


async def _until_refused(body: Body, sending: _Sending) -> AsyncIterator[memoryview]:
    """A server that refuses a request early may close at once, and a failed write would lose its answer.

    So the body goes in slices, with a look at the socket before each. That also lets other streams move.
    """
    async for piece in body if isinstance(body, AsyncIterable) else _as_one_piece(body):
        for start in range(0, len(piece), _SLICE_BYTES):
            await asyncio.sleep(0)
            if sending.was_refused:
                await asyncio.Future()  # until the reply is released
            yield memoryview(piece)[start : start + _SLICE_BYTES]


async def _as_one_piece(body: Buffer) -> AsyncIterator[Buffer]:
    yield body
