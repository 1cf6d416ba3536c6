"""The HTTP client. It sends the URL and the headers as they came, keeps no cookies and follows no redirects."""

import socket
from collections.abc import AsyncIterable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import aiohttp
import yarl
from aiohttp.connector import Connection
from multidict import CIMultiDict

from proxy.upstream.endpoint import CONNECT_SECONDS, Endpoint
from proxy.upstream.errors import Cut, Unreachable, UpstreamError
from proxy.upstream.headers import Headers, end_to_end
from proxy.upstream.uploads import Refusal, Upload
from proxy.wire.codec import Bytes

Body = Bytes | AsyncIterable[bytes]

# Up to this size, a body is read or written in one step of the event loop.
SMALL_BODY_BYTES = 256 * 1024
_MAX_HEADER_BYTES = 64 * 1024
# uvicorn and Node, which many upstreams run on, close an idle connection after five seconds.
_IDLE_CONNECTION_SECONDS = 4
_TCP_KEEPALIVE_SECONDS = 30
_TCP_KEEPIDLE: int = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE")  # noqa: B009
_BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)


class HttpReply:
    def __init__(self, host: str, answer: aiohttp.ClientResponse | Refusal) -> None:
        self.status = answer.status
        self._is_cut = False
        self._host = host
        self._response: aiohttp.ClientResponse | None = None
        self._rest: list[bytes] = []
        if isinstance(answer, Refusal):
            self.headers, self._rest = end_to_end(answer.headers), [answer.body]
        else:
            self.headers = end_to_end([(name.lower(), value) for name, value in answer.raw_headers])
            self._response = answer

    @property
    def has_ended(self) -> bool:
        """Whether all of the body has been read."""
        return self._response.content.at_eof() if self._response else not (self._rest or self._is_cut)

    async def read(self) -> bytes:
        """All that has come of the body, and nothing at its end."""
        if self._response:
            content = self._response.content
            try:
                return await content.readany()
            except _BROKEN:
                # aiohttp raises as soon as the connection has broken, though the last events may be in its buffer.
                content.set_exception(None)  # type: ignore[arg-type]
                self._rest, self._is_cut = [content.read_nowait()], True
                self.close()
        if self._rest and (data := self._rest.pop()):
            return data
        if not self._is_cut:
            return b""
        raise Cut(f"the connection to {self._host} broke before the reply had ended")

    def close(self) -> None:
        """Closes the connection too, unless the reply has ended."""
        if self._response:
            self._response.release()
        self._response = None


@dataclass
class _Sending:
    """What the connector, which serves every request, has to tell this one."""

    upload: Upload | None
    opened_a_connection: bool = False


_sending: ContextVar[_Sending] = ContextVar("sending")


class HttpClient:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    async def send(
        self, method: str, path: str, query: str, headers: Headers, body: Body, *, repeatable: bool
    ) -> HttpReply:
        """Returns when the reply's headers have come.

        If upstream had closed the pooled connection, a `repeatable` request goes again on a new one.
        aiohttp does that by itself for every method but POST and PATCH.
        """
        url = yarl.URL(self._endpoint.url(path, query), encoded=True)
        pairs = CIMultiDict([(name.decode("latin-1"), value.decode(errors="replace")) for name, value in headers])
        is_small = isinstance(body, Bytes) and len(body) <= SMALL_BODY_BYTES
        upload = None if is_small else Upload(body)
        _sending.set(sending := _Sending(upload))
        session = self._pooled
        try:
            while True:
                data = upload.slices() if upload else body or None
                try:
                    response = await session.request(
                        method, url, headers=pairs, data=data, allow_redirects=False, proxy=self._endpoint.proxy
                    )
                    break
                except _BROKEN as error:
                    if upload and (refusal := upload.unread_refusal()):
                        return HttpReply(self._endpoint.host, refusal)
                    named = self._named(error)
                    was_dead = isinstance(named, Cut) and session is self._pooled and not sending.opened_a_connection
                    if not (was_dead and repeatable):
                        raise named from error
                session = self._unpooled
        finally:
            sending.upload = None  # a pooled connection keeps the context in which it was opened
            if upload:
                upload.let_go()
        if upload:
            upload.was_refused = response.status >= 300
        return HttpReply(self._endpoint.host, response)

    async def close(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()

    @cached_property
    def _pooled(self) -> aiohttp.ClientSession:
        return self._session(keepalive_timeout=_IDLE_CONNECTION_SECONDS)

    @cached_property
    def _unpooled(self) -> aiohttp.ClientSession:
        return self._session(keepalive_timeout=0)

    def _session(self, keepalive_timeout: float) -> aiohttp.ClientSession:
        tls = self._endpoint.tls
        return aiohttp.ClientSession(
            connector=_Connector(limit=0, ssl=tls, keepalive_timeout=keepalive_timeout, socket_factory=_new_socket),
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


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        connection = await super().connect(*arguments, **options)
        if (upload := _sending.get().upload) and connection.transport:
            upload.goes_over(connection.transport)
        return connection


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """With TCP keepalive, since a model can think for longer than a NAT remembers a silent connection."""
    _sending.get().opened_a_connection = True
    new = socket.socket(*address[:3])
    new.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    new.setsockopt(socket.IPPROTO_TCP, _TCP_KEEPIDLE, _TCP_KEEPALIVE_SECONDS)
    return new
