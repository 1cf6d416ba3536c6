"""One client's socket to the Responses API, from its first frame to its close."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import NamedTuple
from weakref import WeakValueDictionary

from websockets.asyncio.client import ClientConnection
from websockets.frames import CloseCode

from proxy.server.socket.client import ClientSocket, LaneClient
from proxy.server.socket.commands import Commands
from proxy.server.socket.responses import Responses
from proxy.server.socket.turn import SocketTurn
from proxy.turn.memory import WAIT_SECONDS, MemoryShare
from proxy.turn.services import SMALL_BODY_BYTES, Services
from proxy.upstream.headers import header
from proxy.upstream.interface import RequestHead
from proxy.upstream.socket.connection import SHUTTING_DOWN, UPSTREAM_GONE, Close, Frame
from proxy.upstream.socket.exchange import Exchange
from proxy.upstream.socket.modes import GuardedSocket, ObservedSocket
from proxy.upstream.socket.pool import SocketPool, SocketUpstream
from proxy.upstream.socket.reader import UpstreamSocket
from proxy.wire.codec import encode
from proxy.wire.errors import Problem, Refused
from proxy.wire.request import Request

# What a waiting turn costs besides its frame, so that the budget bounds their number too.
_TURN_BYTES = 16 * 1024
_TOO_LARGE = Problem(413, "request_too_large", "Turnguard: the request is larger than MAX_BODY_BYTES.")
_FAILED = Close(CloseCode.INTERNAL_ERROR, "Turnguard failed; its log has the cause")

log = logging.getLogger("turnguard")


class Mode(NamedTuple):
    socket: type[UpstreamSocket]
    refuses_when_full: bool
    """Whether a create is refused if it does not fit MAX_BUFFERED_BYTES."""


MODES = {
    "guard": Mode(GuardedSocket, refuses_when_full=True),
    "observe": Mode(ObservedSocket, refuses_when_full=False),
}


class _ClientGone(Exception):
    """Ends all of a session's tasks."""


class Session:
    """It is also the `Listener` of upstream's sockets: `pass_on`, `adopt` and `mirror` are for them."""

    def __init__(self, services: Services, head: RequestHead, client: ClientSocket, mode: Mode) -> None:
        self._services = services
        self._head = head
        self._client = client
        self._mode = mode
        self._wants_records = header(head.headers, b"x-turnguard-record").lower() == "frame"
        self._tasks = asyncio.TaskGroup()
        self._turns: list[SocketTurn] = []
        self._lanes: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._responses = Responses(services)
        self._close_to_mirror: Close | None = None

    async def run(self, first: ClientConnection, connect: Callable[[], Awaitable[ClientConnection]]) -> None:
        """`first` is upstream's socket, and `connect` opens another."""
        try:
            async with self._tasks:
                self._pool = SocketPool(first, connect, self._mode.socket, self, self._tasks)
                self._commands = Commands(self._turns, self._responses, self._pool, self._client, self._tasks)
                self._tasks.create_task(self._follow_shutdown())
                while await self._take_frame():
                    pass
                await asyncio.sleep(0)  # a turn that has only just come begins, and so gets its record
                # Upstream is to get the client's own close, and not that of a cancelled turn.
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
        if isinstance(frame, str):
            frame = self._commands.with_shown_ids(frame)
        await self._client.send(frame)

    def adopt(self, exchange: Exchange) -> None:
        """The response has no known request, so it is never sent again. It is stored if the one before it was."""
        is_stored = exchange.lane not in self._pool.current.lanes_with_state
        request = Request(encode({"type": "response.create", "stream_id": exchange.lane, "store": is_stored}))
        turn = self._new_turn(request, MemoryShare(self._services.memory), exchange)
        turn.interrupt(adds_input=True)
        self._begin(turn, asyncio.Lock())  # it is running already, and cannot wait for its lane

    async def mirror(self, close: Close) -> None:
        """A close tells a client that its chain is gone or, with 1009, that it has to use HTTP."""
        self._close_to_mirror = close
        if close.code == CloseCode.MESSAGE_TOO_BIG:
            await self._client.close(close)  # at once, or the client would act on the turn's error instead
        await self._close_if_due()

    async def _take_frame(self) -> bool:
        """False once the socket is closed. It is a call of its own, so that an idle socket holds no frame."""
        frame = await self._client.receive()
        if isinstance(frame, str):
            frame = frame.encode()  # as text it can take four times the memory
            await self._take_text(frame)
        elif frame is not None:
            await self._commands.take_binary(frame)
        return frame is not None

    async def _take_text(self, data: bytes) -> None:
        with ExitStack() as unless_a_turn:
            share = unless_a_turn.enter_context(MemoryShare(self._services.memory))
            refusal = await self._make_room(share, len(data))
            request = await self._services.read(len(data), Request, data)
            if request.type != "response.create":
                await self._commands.take_text(request, data)
                return
            turn = self._new_turn(request, share)
            if refusal:
                turn.refuse(refusal)
            self._begin(turn, self._lanes.setdefault(request.stream_id, asyncio.Lock()))
            unless_a_turn.pop_all()

    async def _make_room(self, share: MemoryShare, size: int) -> Problem | None:
        """Counts a frame towards MAX_BUFFERED_BYTES. Returns the refusal that it gets if it is a create."""
        refusal = None
        patience = WAIT_SECONDS if size <= SMALL_BODY_BYTES else 0  # a large frame has had its wait while it arrived
        try:
            await share.reserve(size + _TURN_BYTES, patience)
        except Refused as refused:
            if self._mode.refuses_when_full:
                refusal = refused.problem
        # The server closes a socket only for a frame that is too large for every profile.
        return _TOO_LARGE if size > self._services.settings.max_body_bytes else refusal

    def _new_turn(self, request: Request, share: MemoryShare, adopted: Exchange | None = None) -> SocketTurn:
        client = LaneClient(self._client, request.stream_id, wants_record=self._wants_records)
        return SocketTurn(request, SocketUpstream(self._pool, request, adopted), client, share)

    def _begin(self, turn: SocketTurn, lane: asyncio.Lock) -> None:
        self._turns.append(turn)
        share = turn.share
        task = self._tasks.create_task(self._run_turn(turn, lane))
        task.add_done_callback(lambda _: share.resize(0))  # even if it is cancelled before it begins

    async def _run_turn(self, turn: SocketTurn, lane: asyncio.Lock) -> None:
        await turn.run(self._services, self._head, self._responses, lane)
        self._turns.remove(turn)
        if turn.client.ending is None:  # an observed turn has lost its upstream
            await self._client.close(self._pool.current.closed or UPSTREAM_GONE)
        await self._close_if_due()

    async def _follow_shutdown(self) -> None:
        await self._services.draining.wait()
        await self._close_if_due()
        await self._services.stopping.wait()
        self._pool.stop()

    async def _close_if_due(self) -> None:
        """A shutdown, or upstream's close, reaches the client once its turns have ended."""
        if not self._pool.current.is_retired:
            self._close_to_mirror = None  # a turn has opened a new socket since
        close = SHUTTING_DOWN if self._services.draining.is_set() else self._close_to_mirror
        if close and not self._turns:
            await self._client.close(close)
