"""A turn over HTTP, whose client gets server-sent events or one JSON body."""

import asyncio
from contextlib import suppress

from proxy.guard.policy import read_limit
from proxy.guard.transport import HTTP
from proxy.record.record import Record
from proxy.server.http.connection import Connection, headers_of
from proxy.server.http.request_body import read_request
from proxy.turn.admission import is_generation, is_repeatable, stated_timeout, take_turn
from proxy.turn.attempt import LINGER_SECONDS
from proxy.turn.bookkeeper import Bookkeeper
from proxy.turn.memory import MemoryShare
from proxy.turn.peers import LastPart, Peers
from proxy.turn.services import Services
from proxy.upstream.errors import TooLarge, UpstreamError
from proxy.upstream.headers import Headers, as_mapping, with_retry_advice, without, without_own
from proxy.upstream.http.pool import HttpPool
from proxy.upstream.http.reply import HttpUpstream
from proxy.upstream.interface import Reply, RequestHead
from proxy.wire import events, sse
from proxy.wire.codec import Bytes
from proxy.wire.errors import ApiError
from proxy.wire.events import Event

# Held events leave in writes of this many, so that they are never all in memory twice.
_FRAMES_IN_A_WRITE = 1024


async def http_turn(services: Services, pool: HttpPool, head: RequestHead, connection: Connection) -> None:
    limit = read_limit(services.settings)
    client = HttpClient(connection, limit)
    with MemoryShare(services.memory) as share:
        async with Bookkeeper(services, head.headers, client, HTTP.name, is_kept=is_generation(head)) as books:
            request, compressed = await read_request(services, head.headers, connection.body(), share)
            upstream = HttpUpstream(
                pool, head, request, compressed, limit, is_repeatable=is_repeatable(services, request)
            )
            peers = Peers(upstream, client, HTTP, share, stated_timeout(head.headers))
            await take_turn(services, head, request, peers, books)


class HttpClient:
    def __init__(self, connection: Connection, limit: int) -> None:
        self.interrupted = asyncio.Event()
        self._connection = connection
        self._limit = limit

    async def send(self, reply: Reply | None, frames: list[bytes], record: Record | None) -> None:
        if self._connection.status is None:
            assert reply
            await self._connection.start(reply.status, _with_record(reply.headers, record))
        for start in range(0, len(frames), _FRAMES_IN_A_WRITE):
            await self._connection.write(b"".join(frames[start : start + _FRAMES_IN_A_WRITE]))

    def status_after(self, last_part: LastPart | None) -> int | None:
        if self._connection.status or last_part is None:
            return self._connection.status
        if last_part.problem and not last_part.frames:
            return last_part.problem.status
        return last_part.reply.status if last_part.reply else None

    async def end(self, last_part: LastPart, record: Record | None) -> None:
        reply = last_part.reply
        frames = last_part.frames
        problem = last_part.problem
        if problem and not frames:
            own = headers_of(problem)
            upstreams = without(reply.headers, [name for name, _ in own]) if reply else []
            return await self._reply(problem.status, upstreams + own, problem.body(), record)
        if reply and last_part.body is not None:
            return await self._reply(reply.status, reply.headers, last_part.body, record)
        if reply and last_part.untouched:
            await self.send(reply, frames, record)
            return await self._connection.pipe(reply.read_bytes)
        if record:
            frames = [*frames[:-1], sse.comment(b"turnguard " + record.json()), frames[-1]]
        await self.send(reply, frames, record)
        if reply and not problem:  # the AI SDK notices a failure only if the connection is dropped
            await self._pass_what_follows(reply, last_part.trailing)
            await self._connection.end()

    async def _reply(self, status: int, headers: Headers, body: Bytes, record: Record | None) -> None:
        if status == 429:
            headers = with_retry_advice(headers, ApiError.from_http(status, bytes(body), as_mapping(headers)))
        await self._connection.reply(status, _with_record(headers, record), body)

    async def _pass_what_follows(self, reply: Reply, heard: list[Event]) -> None:
        with suppress(TimeoutError, UpstreamError, TooLarge):
            async with asyncio.timeout(LINGER_SECONDS):
                while reply.unfinished_bytes <= self._limit:
                    if news := b"".join(event.frame for event in heard if _may_follow_an_ending(event)):
                        await self._connection.write(news)
                    heard = await reply.read_events()


def _may_follow_an_ending(event: Event) -> bool:
    """Comments, `[DONE]` and news such as rate limits may. Anything else is a second response, or an unguarded call."""
    is_of_a_response = event.is_of_an_item or event.response or event.type in events.ENDINGS
    return not is_of_a_response and event.type != events.UNREADABLE


def _with_record(headers: Headers, record: Record | None) -> Headers:
    """This proxy's headers take the place of any from another one further on."""
    return without_own(headers) + record.headers() if record else headers
