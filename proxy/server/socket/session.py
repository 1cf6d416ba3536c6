"""One client's socket to the Responses API. Each `response.create` is a turn on its lane, and other frames pass."""

import asyncio
import logging
from collections import ChainMap
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from weakref import WeakValueDictionary

from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection
from websockets.frames import CloseCode

from proxy.server.socket.client import ClientSocket, LaneClient
from proxy.server.socket.responses import Responses, response_ids_in, with_ids
from proxy.server.socket.turn import SocketTurn
from proxy.turn.memory import WAIT_SECONDS, MemoryShare
from proxy.turn.services import SMALL_BODY_BYTES, Services
from proxy.upstream.errors import UpstreamError
from proxy.upstream.headers import header
from proxy.upstream.interface import RequestHead
from proxy.upstream.socket.connection import SHUTTING_DOWN, UPSTREAM_GONE, Close, Frame
from proxy.upstream.socket.exchange import Exchange
from proxy.upstream.socket.pool import SocketPool, SocketUpstream
from proxy.wire.codec import encode
from proxy.wire.errors import Problem, Refused
from proxy.wire.request import Request

_STOPS = ("response.interrupt", "response.cancel")
# After any of these, the request that began the turn no longer says all that the client wants.
_INTERRUPTIONS = (*_STOPS, "response.steer", "response.inject")
# What a waiting turn costs besides its frame, so that the budget bounds their number too.
_TURN_BYTES = 16 * 1024
_TOO_LARGE = Problem(413, "request_too_large", "Turnguard: the request is larger than MAX_BODY_BYTES.")
_FAILED = Close(CloseCode.INTERNAL_ERROR, "Turnguard failed; its log has the cause")

log = logging.getLogger("turnguard")


class _ClientGone(Exception):
    """Ends all of a session's tasks."""


class Session:
    def __init__(self, services: Services, head: RequestHead, client: ClientSocket, *, is_observing: bool) -> None:
        self.is_observing = is_observing
        self._services = services
        self._head = head
        self._client = client
        self._tasks = asyncio.TaskGroup()
        self._turns: list[SocketTurn] = []
        self._lanes: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._responses = Responses(services)
        self._close_to_mirror: Close | None = None

    async def run(self, first: ClientConnection, connect: Callable[[], Awaitable[ClientConnection]]) -> None:
        try:
            async with self._tasks:
                self._pool = SocketPool(first, connect, self, self._tasks)
                self._tasks.create_task(self._follow_shutdown())
                while await self._take_frame():
                    pass
                await asyncio.sleep(0)  # a turn that has only just come begins, and so gets its record
                self._pool.close(self._client.closed or SHUTTING_DOWN)
                raise _ClientGone
        except* _ClientGone:
            pass
        except* Exception:
            log.exception("a socket failed")
            await self._client.close(_FAILED)
        finally:
            self._turns.clear()
            self._responses.forget()
            await self._pool.close(self._client.closed or SHUTTING_DOWN)

    async def pass_on(self, frame: Frame) -> None:
        if isinstance(frame, str) and (real_ids := self._real_ids()):
            frame = with_ids(frame.encode(), {real: shown for shown, real in real_ids.items()}).decode()
        await self._client.send(frame)

    def adopt(self, exchange: Exchange) -> None:
        """Its request is not known, so it is never sent again. It is stored if the response before it was."""
        is_stored = exchange.lane not in self._pool.current.lanes_with_state
        request = Request(encode({"type": "response.create", "stream_id": exchange.lane, "store": is_stored}))
        turn = self._begin(request, MemoryShare(self._services.memory), exchange)
        turn.has_more_input = True
        turn.client.interrupted.set()

    async def mirror(self, close: Close) -> None:
        """It is how a client learns that its chain is gone, or with 1009 that it has to use HTTP."""
        self._close_to_mirror = close
        if close.code == CloseCode.MESSAGE_TOO_BIG:  # in place of the turn's ending, which the client would act on
            await self._client.close(close)
        await self._close_if_due()

    async def _take_frame(self) -> bool:
        """Whether there may be more. Nothing of the frame outlives this call but what its turn keeps."""
        frame = await self._client.receive()
        if isinstance(frame, str):
            frame = frame.encode()  # as text it can take four times the memory
            await self._take_text(frame)
        elif frame is not None:
            await self._pass_up(frame, text=False)
        return frame is not None

    async def _take_text(self, data: bytes) -> None:
        refusal = None
        with ExitStack() as unless_a_turn:
            share = unless_a_turn.enter_context(MemoryShare(self._services.memory))
            try:
                # A large frame has had its wait while it arrived.
                await share.reserve(len(data) + _TURN_BYTES, WAIT_SECONDS if len(data) <= SMALL_BODY_BYTES else 0)
            except Refused as refused:
                refusal = None if self.is_observing else refused.problem
            request = await self._services.read(len(data), Request, data)
            if request.type != "response.create":
                return await self._take_command(request, data)
            if len(data) > self._services.settings.max_body_bytes:
                refusal = _TOO_LARGE
            if refusal:
                request.body, request.outline = b"", []
            self._begin(request, share).refusal = refusal
            unless_a_turn.pop_all()

    def _begin(self, request: Request, share: MemoryShare, adopted: Exchange | None = None) -> SocketTurn:
        wants_record = header(self._head.headers, b"x-turnguard-record").lower() == "frame"
        client = LaneClient(self._client, request.stream_id, wants_record=wants_record)
        self._turns.append(turn := SocketTurn(request, SocketUpstream(self._pool, request, adopted), client, share))
        # A response that upstream began unasked is running already, and cannot wait for its lane.
        lane = asyncio.Lock() if adopted else self._lanes.setdefault(request.stream_id, asyncio.Lock())
        self._tasks.create_task(self._run_turn(turn, lane)).add_done_callback(lambda _: share.resize(0))
        return turn

    async def _run_turn(self, turn: SocketTurn, lane: asyncio.Lock) -> None:
        await turn.run(self._services, self._head, self._responses, lane)
        self._turns.remove(turn)
        if turn.client.ending is None:
            await self._client.close(self._pool.current.closed or UPSTREAM_GONE)
        await self._close_if_due()

    async def _take_command(self, request: Request, data: bytes) -> None:
        if request.type.startswith("content_part_buffer"):
            self._pool.current.lanes_with_state.add(request.type)
        named = response_ids_in(data)
        running = [turn for turn in self._turns if turn.is_running]
        concerned = [turn for turn in running if turn.shown_id in named or turn.real_id in named]
        if request.type in _INTERRUPTIONS:
            if not named:
                concerned = _on_lane(request.stream_id, running)
            for turn in concerned:
                turn.client.interrupted.set()
                turn.has_more_input |= request.type not in _STOPS
        if concerned and not concerned[0].upstream.is_named.is_set():
            self._tasks.create_task(self._pass_up_later(concerned[0].upstream, data, is_stop=request.type in _STOPS))
        else:
            await self._pass_up(with_ids(data, self._real_ids()), text=True)

    async def _pass_up_later(self, upstream: SocketUpstream, data: bytes, *, is_stop: bool) -> None:
        """The response that the command names is dead, and its retry has no id yet."""
        await upstream.is_named.wait()
        if not (is_stop and upstream.has_ended):
            await self._pass_up(with_ids(data, self._real_ids()), text=True)

    async def _pass_up(self, data: bytes, *, text: bool) -> None:
        """A command may be about the create before it, so it waits until that has left, unless that is queued."""
        for turn in {turn.request.stream_id: turn for turn in reversed(self._turns)}.values():
            await turn.upstream.has_sent.wait()
        try:
            with suppress(ConnectionClosed):  # the socket's reader deals with it
                await (await self._pool.socket()).connection.send(data, text=text)
        except UpstreamError:
            await self._client.close(UPSTREAM_GONE)

    def _real_ids(self) -> ChainMap[str, str]:
        running = {turn.shown_id: turn.real_id for turn in self._turns if turn.shown_id and turn.real_id}
        return ChainMap(running, self._responses.real_ids)

    async def _follow_shutdown(self) -> None:
        await self._services.draining.wait()
        await self._close_if_due()
        await self._services.stopping.wait()
        self._pool.stop()

    async def _close_if_due(self) -> None:
        if not self._pool.current.is_retired:
            self._close_to_mirror = None
        close = SHUTTING_DOWN if self._services.draining.is_set() else self._close_to_mirror
        if close and not self._turns:
            await self._client.close(close)


def _on_lane(lane: str, running: list[SocketTurn]) -> list[SocketTurn]:
    """A command that names no lane is for the default one. If that is idle, it could be meant for any turn."""
    turns = [turn for turn in running if turn.request.stream_id == lane]
    return turns if turns or lane else running
