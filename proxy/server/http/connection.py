"""A client's HTTP request while it is being answered. The answer is cancelled when the client hangs up."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from starlette.responses import Response
from starlette.types import Receive, Send

from proxy.upstream.errors import TooLarge, UpstreamError
from proxy.upstream.headers import Headers
from proxy.wire.codec import Bytes
from proxy.wire.errors import Problem


def headers_of(problem: Problem) -> Headers:
    advice = [(b"retry-after", b"%d" % problem.retry_after)] if problem.retry_after else []
    return [*advice, (b"content-type", b"application/json")]


def response_of(problem: Problem) -> Response:
    headers = {name.decode(): value.decode() for name, value in headers_of(problem)}
    return Response(problem.body(), problem.status, headers)


class Connection:
    """One request and its reply. If the reply is left without `end`, uvicorn drops the connection."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self.status: int | None = None
        """Set once the headers have left."""
        self.has_hung_up = False
        self._receive = receive
        self._send = send
        self._answering = asyncio.current_task()
        self._watcher: asyncio.Task[None] | None = None

    async def body(self) -> AsyncIterator[bytes]:
        """The request's body. The watch for a hang-up starts at its end."""
        while (message := await self._receive())["type"] == "http.request":
            if not message.get("more_body"):
                self._watcher = asyncio.create_task(self._watch())
                yield message["body"]
                return
            yield message["body"]
        self._hang_up()
        # Wait to be cancelled. To return would make half a body look whole.
        await asyncio.Future()

    async def start(self, status: int, headers: Headers) -> None:
        self.status = status
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    def write(self, data: Bytes) -> Awaitable[None]:
        return self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def end(self, data: Bytes = b"") -> None:
        self.close()
        await self._send({"type": "http.response.body", "body": data})

    async def reply(self, status: int, headers: Headers, body: Bytes) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.end(body)

    async def pipe(self, read: Callable[[], Awaitable[bytes]]) -> None:
        """Passes on the rest of upstream's reply. If that breaks off, so does the client's."""
        with suppress(UpstreamError, TooLarge):
            while piece := await read():
                await self.write(piece)
            await self.end()

    def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None  # its traceback refers to this object, and only the collector frees a cycle

    async def _watch(self) -> None:
        await self._receive()  # after the body, the only message is the disconnect
        self._hang_up()

    def _hang_up(self) -> None:
        assert self._answering
        self.has_hung_up = True
        self._answering.cancel()


async def answer_until_hang_up(answer: Callable[[Connection], Awaitable[None]], receive: Receive, send: Send) -> None:
    connection = Connection(receive, send)
    try:
        await answer(connection)
    except asyncio.CancelledError:
        if not connection.has_hung_up:
            raise
    finally:
        connection.close()
