"""Carries a reply to an ASGI client, and stops it when the client hangs up."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import cast

from sse_starlette.sse import AppStatus, EventSourceResponse
from starlette.types import Receive, Scope, Send

from proxy.drivers.parts import DropConnection, Reply, ReplyHead

# sse-starlette would end every stream on SIGTERM, cleanly and with no terminal event.
AppStatus.disable_automatic_graceful_drain()

# A reply that comes sooner is spared the cost of a task that watches for a hang-up.
_UNWATCHED_SECONDS = 0.02


class Client:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        # A timeout with no deadline serves as a cancel scope: a hang-up makes it due.
        self._until_hang_up = asyncio.timeout(None)
        self._watcher: asyncio.TimerHandle | asyncio.Task[None] | None = None

    async def body(self) -> AsyncIterator[bytes]:
        """The request's body. The watch for a hang-up starts at its end, as most holding comes before any header."""
        while (message := await self._receive())["type"] == "http.request":
            if not message.get("more_body"):
                self._watcher = asyncio.get_running_loop().call_later(_UNWATCHED_SECONDS, self._start_watching)
                yield message["body"]
                return
            yield message["body"]
        self._hang_up()
        await asyncio.Future()  # half a body must not look whole to upstream

    async def deliver(self, reply: Reply) -> None:
        """Returning before the body has ended makes uvicorn drop the connection, with no traceback."""
        with suppress(TimeoutError, DropConnection):
            async with aclosing(reply), self._until_hang_up:
                try:
                    head = await anext(reply)
                    assert isinstance(head, ReplyHead)
                    await self._send_reply(head, cast(AsyncIterator[bytes], reply))
                finally:
                    self._stop_watching()

    async def _send_reply(self, head: ReplyHead, pieces: AsyncIterator[bytes]) -> None:
        if head.is_sse:
            self._stop_watching()  # sse-starlette watches from here on
            response = EventSourceResponse(pieces, head.status, ping=0)
            response.raw_headers = head.headers
            await response(self._scope, self._receive, self._send)
        elif head.body is None:
            await self._send({"type": "http.response.start", "status": head.status, "headers": head.headers})
            async for piece in pieces:
                await self._send({"type": "http.response.body", "body": piece, "more_body": True})
            await self._send({"type": "http.response.body"})
        else:
            headers = [*head.headers, (b"content-length", b"%d" % len(head.body))]
            await self._send({"type": "http.response.start", "status": head.status, "headers": headers})
            await self._send({"type": "http.response.body", "body": head.body})

    def _start_watching(self) -> None:
        self._watcher = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        await self._receive()  # after the body, the only message is the disconnect
        self._hang_up()

    def _hang_up(self) -> None:
        with suppress(RuntimeError):  # the reply has ended already
            self._until_hang_up.reschedule(0)

    def _stop_watching(self) -> None:
        if self._watcher:
            self._watcher.cancel()
