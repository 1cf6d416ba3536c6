"""One HTTP request to upstream, and the bytes of its reply.

A task of its own reads the reply as fast as it comes. aiohttp discards what it has buffered when a connection
breaks, so a reader that also waited for the client or the ledger would lose the last events before a cut.
"""

import asyncio

from proxy.drivers.inbox import Inbox
from proxy.drivers.parts import ReplyHead, RequestHead
from proxy.drivers.services import Services
from proxy.turn.signals import NEVER
from proxy.upstream.http import SMALL_BODY_BYTES, Body
from proxy.wire.codec import Buffer


class HttpExchange:
    def __init__(
        self, services: Services, request: RequestHead, body: Body, *, delay: float = 0, repeatable: bool = False
    ) -> None:
        self._services = services
        self._has_large_body = isinstance(body, Buffer) and len(body) > SMALL_BODY_BYTES
        self._head: ReplyHead | None = None
        self._early: list[bytes] = []
        self._inbox = Inbox[bytes](services)
        self._reader = asyncio.create_task(self._read_eagerly(request, body, delay, repeatable))

    def close(self) -> None:
        """Closes the connection unless the reply has ended."""
        self._reader.cancel()
        self._inbox.close()
        if self._has_large_body and not self._inbox.has_ended:
            self._services.collect_garbage_soon()

    async def read_head(self, deadline: float = NEVER) -> ReplyHead | None:
        """The reply's status and headers, or None at the deadline."""
        pieces = await self._inbox.take(deadline)
        if pieces is None:
            return None
        self._early = pieces[1:]
        return self._head

    async def read(self, deadline: float = NEVER) -> bytes | None:
        """All that has come of the body: empty at its end, and None at the deadline."""
        pieces, self._early = self._early or await self._inbox.take(deadline), []
        return None if pieces is None else b"".join(pieces)

    async def _read_eagerly(self, request: RequestHead, body: Body, delay: float, repeatable: bool) -> None:
        inbox = self._inbox
        try:
            if delay:
                await asyncio.sleep(delay)
            reply = await self._services.http.send(
                request.method, request.path, request.query, request.headers, body, repeatable=repeatable
            )
            del body
            self._head = ReplyHead(reply.status, reply.headers)
            inbox.put(b"", 0)  # stands for the head
            await reply.read_into(lambda chunk: inbox.put(chunk, len(chunk)))
            inbox.end()
        except Exception as error:  # raised again by the reads, once what came before it has been taken
            inbox.end(error)
