"""One HTTP request to upstream."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import closing

from proxy.drivers.alarm import Alarm
from proxy.drivers.parts import RequestHead
from proxy.drivers.services import Services
from proxy.upstream.http import SMALL_BODY_BYTES, Body, HttpReply
from proxy.wire.codec import Bytes


class HttpExchange:
    def __init__(
        self, services: Services, request: RequestHead, body: Body, *, delay: float = 0, repeatable: bool = False
    ) -> None:
        self._services = services
        self._has_large_body = isinstance(body, Bytes) and len(body) > SMALL_BODY_BYTES
        self._reply: HttpReply | None = None
        self._sending = self._send(request, body, delay, repeatable)
        self._task: asyncio.Task[HttpReply] | None = None

    def reply(self) -> Awaitable[HttpReply]:
        """Sends the request, and waits for the reply's headers. Breaking off the wait gives up the request."""
        return self._sending

    def resumable_reply(self) -> Awaitable[HttpReply]:
        """The same, at the cost of a task, for a wait that may be broken off and taken up again."""
        self._task = self._task or asyncio.create_task(self._sending)
        return asyncio.shield(self._task)

    def close(self) -> None:
        """Closes the connection unless the reply has ended."""
        if self._task is None:
            self._sending.close()
        elif not self._task.cancel() and not self._task.cancelled():
            self._task.exception()  # else asyncio logs one that nobody was left to read
        if self._has_large_body and not (self._reply and self._reply.has_ended):
            self._services.collect_garbage_soon()
        if self._reply:
            self._reply.close()

    async def _send(self, request: RequestHead, body: Body, delay: float, repeatable: bool) -> HttpReply:
        if delay:
            await asyncio.sleep(delay)
        self._reply = await self._services.http.send(
            request.method, request.path, request.query, request.headers, body, repeatable=repeatable
        )
        return self._reply


async def pieces_of(services: Services, reply: HttpReply) -> AsyncIterator[bytes]:
    """The rest of a reply's body, until it ends or the proxy stops."""
    with closing(Alarm(services)) as alarm:
        while True:
            with alarm:
                piece = await reply.read()
            if not piece:
                return
            yield piece
