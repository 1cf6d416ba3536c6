"""One request to upstream, and the wait for its reply.

A task of its own reads the reply as fast as it comes. aiohttp discards what it has buffered when a connection
breaks, so a reader that also waited for the client or the ledger would lose the last events before a cut.
"""

import asyncio
from typing import Self

from proxy.turn.messages import Head, Incoming
from proxy.turn.services import Services
from proxy.upstream import SMALL_BODY_BYTES, Body, UpstreamError, end_to_end
from proxy.wire.codec import Buffer

FOREVER = float("inf")
_READ_AHEAD_BYTES = 512 * 1024


class Stopped(UpstreamError):
    def __init__(self) -> None:
        super().__init__("the proxy is shutting down")


class Exchange:
    def __init__(self, services: Services, request: Incoming, body: Body, delay: float = 0) -> None:
        self.head: Head | None = None
        self.delay = delay
        self._services = services
        self._has_large_body = isinstance(body, Buffer) and len(body) > SMALL_BODY_BYTES
        self._loop = asyncio.get_running_loop()
        self._chunks: list[bytes] = []
        self._unread = 0
        self._ended = False
        self._error: Exception | None = None
        self._consumer: asyncio.Future[None] | None = None
        self._room: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = FOREVER
        self._reader = self._loop.create_task(self._read_eagerly(request, body))

    def __enter__(self) -> Self:
        self._services.on_stop.add(self._wake)
        return self

    def __exit__(self, *_: object) -> None:
        """Closes the connection unless the reply has ended. It awaits nothing, so no cancellation skips it."""
        self._services.on_stop.discard(self._wake)
        self._reader.cancel()
        if self._has_large_body and not self._ended:
            self._services.collect_garbage_soon()
        if self._timer:
            self._timer.cancel()

    async def read_head(self, deadline: float = FOREVER) -> Head | None:
        """The reply's status and headers, or None at the deadline."""
        while self.head is None and self._may_wait(deadline):
            await self._next_wake(deadline)
        return self.head

    async def read(self, deadline: float = FOREVER) -> bytes | None:
        """All that has come of the body: empty at its end, and None at the deadline."""
        while not self._chunks and not self._ended:
            if not self._may_wait(deadline):
                return None
            await self._next_wake(deadline)
        if self._services.stopping and not self._ended:
            raise Stopped
        data = b"".join(self._chunks)
        self._chunks.clear()
        self._unread = 0
        if self._room and not self._room.done():
            self._room.set_result(None)
        return data

    def _may_wait(self, deadline: float) -> bool:
        if self._error:
            raise self._error
        if self._services.stopping:
            raise Stopped
        return self._loop.time() < deadline

    def _next_wake(self, deadline: float) -> asyncio.Future[None]:
        # Deadlines move later with every event, so a timer is left to fire early rather than set anew each time.
        if deadline < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_due = self._loop.call_at(deadline, self._on_timer), deadline
        consumer = self._consumer = self._loop.create_future()
        return consumer

    def _on_timer(self) -> None:
        self._timer, self._timer_due = None, FOREVER
        self._wake()

    def _wake(self) -> None:
        if self._consumer and not self._consumer.done():
            self._consumer.set_result(None)

    def _take(self, chunk: bytes) -> asyncio.Future[None] | None:
        self._chunks.append(chunk)
        self._unread += len(chunk)
        self._wake()
        self._room = self._loop.create_future() if self._unread > _READ_AHEAD_BYTES else None
        return self._room

    async def _read_eagerly(self, request: Incoming, body: Body) -> None:
        upstream = self._services.upstream
        try:
            if self.delay:
                await asyncio.sleep(self.delay)
            reply = await upstream.send(request.method, request.path, request.query, request.headers, body)
            self.head = Head(
                reply.status_code, end_to_end([(name.lower(), value) for name, value in reply.headers.raw])
            )
            self._wake()
            await upstream.read(reply, self._take)
            self._ended = True
        except Exception as error:  # raised again by the reads, once what came before it has been taken
            self._error = error
        self._wake()
