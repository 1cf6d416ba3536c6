"""Sending a large body to a server that may refuse it, and hang up, before it has all come.

A write that fails closes the connection, and with it goes the refusal that was waiting to be read.
"""

import asyncio
import http.client
import socket
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import closing, suppress
from typing import NamedTuple

from proxy.upstream.headers import Headers
from proxy.wire.codec import Bytes

_SLICE_BYTES = 64 * 1024


class Refusal(NamedTuple):
    status: int
    headers: Headers
    body: bytes


class Upload:
    def __init__(self, body: Bytes | AsyncIterable[bytes]) -> None:
        self.was_refused = False
        self._body = body
        self._spare: socket.socket | None = None

    async def slices(self) -> AsyncIterator[memoryview]:
        """The event loop looks at the socket before each, which also lets other streams move."""
        async for piece in self._body if isinstance(self._body, AsyncIterable) else _as_one_piece(self._body):
            for start in range(0, len(piece), _SLICE_BYTES):
                await asyncio.sleep(0)
                if self.was_refused:
                    await asyncio.Future()  # until the reply is released
                yield memoryview(piece)[start : start + _SLICE_BYTES]

    def goes_over(self, transport: asyncio.BaseTransport) -> None:
        """Keep a second handle on the socket, for a refusal that comes between that look and the write."""
        self.let_go()
        if not transport.get_extra_info("ssl_object"):
            original = transport.get_extra_info("socket")
            with suppress(OSError):
                self._spare = socket.fromfd(original.fileno(), original.family, original.type)
                self._spare.setblocking(False)

    def unread_refusal(self) -> Refusal | None:
        if self._spare:
            with suppress(OSError, http.client.HTTPException), closing(http.client.HTTPResponse(self._spare)) as answer:
                answer.begin()
                headers = [(name.lower().encode(), value.encode("latin-1")) for name, value in answer.getheaders()]
                return Refusal(answer.status, headers, answer.read()) if answer.status >= 300 else None
        return None

    def let_go(self) -> None:
        if self._spare:
            self._spare.close()


async def _as_one_piece(body: Bytes) -> AsyncIterator[Bytes]:
    yield body
