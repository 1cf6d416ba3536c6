"""One client's socket to the Responses API. Each `response.create` joins its lane, and any other frame passes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import ExitStack
from functools import partial

from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection
from websockets.frames import CloseCode

from proxy.drivers.memory import WAIT_SECONDS, MemoryShare
from proxy.drivers.parts import Refused
from proxy.drivers.services import Services
from proxy.drivers.sockets.client import SHUTTING_DOWN, UPSTREAM_GONE, ClientSocket, Close, Frame
from proxy.drivers.sockets.ids import ResponseIds
from proxy.drivers.sockets.lane import Create, Lane
from proxy.drivers.sockets.link import Link
from proxy.drivers.sockets.transport import SocketTransport
from proxy.drivers.sockets.upstream_side import UpstreamSide
from proxy.upstream.errors import UpstreamError
from proxy.upstream.headers import Headers
from proxy.upstream.http import SMALL_BODY_BYTES
from proxy.wire.codec import encode
from proxy.wire.events import Event
from proxy.wire.request import Request

_INTERRUPTIONS = ("response.interrupt", "response.steer", "response.cancel")
# What a waiting turn costs besides its frame, so that the budget bounds their number too.
_TURN_BYTES = 4096

log = logging.getLogger("turnguard")


class Session:
    def __init__(
        self,
        services: Services,
        headers: Headers,
        client: ClientSocket,
        upstream: ClientConnection,
        connect: Callable[[], Awaitable[ClientConnection]],
    ) -> None:
        self._services = services
        self._headers = headers
        self._client = client
        self._tasks: set[asyncio.Task[None]] = set()
        self._lanes: dict[str, Lane] = {}
        """Those that have a turn."""
        self._ids = ResponseIds(services.recorder)
        observing = services.settings.mode == "observe"
        self._upstream = UpstreamSide(upstream, connect, self, self._ids, self._spawn, observing=observing)
        self._newest_has_left: asyncio.Event | None = None
        self._close_to_mirror: Close | None = None

    async def run(self) -> None:
        self._services.on_drain.add(self._on_drain)
        try:
            await self._close_if_due()
            while await self._take_frame():
                pass
        finally:
            self._services.on_drain.discard(self._on_drain)
            for lane in self._lanes.values():
                lane.abandon_queue()
            for task in self._tasks:
                task.cancel()
            await self._upstream.close(self._client.closed or SHUTTING_DOWN)
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def pass_on(self, frame: Frame, event: Event | None = None) -> None:
        if event and event.type.startswith(_INTERRUPTIONS):
            frame = _with_ids(event.frame, {real: shown for shown, real in self._aliases().items()}).decode()
        await self._client.send(frame)

    def adopt(self, link: Link, lane: str) -> None:
        stored = lane not in self._ids.lanes_with_unstored_response
        transport = SocketTransport(self._services, self._upstream, lane)
        transport.listen_on(link)
        create = Create(Request(encode({"store": stored})), transport, MemoryShare(self._services.memory), False)
        self._lane(lane).queue.appendleft(create)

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
        share, refusal = MemoryShare(self._services.memory), None
        with ExitStack() as unless_queued:
            unless_queued.enter_context(share)
            try:
                # A large frame has had its wait while it arrived.
                await share.reserve(len(data) + _TURN_BYTES, WAIT_SECONDS if len(data) <= SMALL_BODY_BYTES else 0)
            except Refused as refused:
                refusal = Refused(refused.problem)
            request = await self._services.work_on(len(data), partial(Request, data))
            if request.type != "response.create":
                await self._pass_up(self._note_command(request, data), text=True)
                return
            transport = SocketTransport(self._services, self._upstream, request.stream_id)
            if request.stream_id not in self._lanes:
                self._newest_has_left = transport.has_sent
            self._lane(request.stream_id).queue.append(Create(refusal or request, transport, share))
            unless_queued.pop_all()

    def _note_command(self, request: Request, data: bytes) -> bytes:
        """The client names a retried response by the id that it was shown."""
        if request.type not in _INTERRUPTIONS:
            return data
        named = [lane for lane in self._lanes.values() if lane.is_named_in(data)]
        for lane in named or [lane for name, lane in self._lanes.items() if name == request.stream_id]:
            lane.interrupt()
        return _with_ids(data, self._aliases())

    async def _pass_up(self, data: bytes, *, text: bool) -> None:
        if self._newest_has_left:
            await self._newest_has_left.wait()  # a command may be about the create before it
        try:
            await (await self._upstream.link()).connection.send(data, text=text)
        except ConnectionClosed:
            pass  # the link's reader deals with it
        except UpstreamError:
            await self._client.close(UPSTREAM_GONE)

    def _aliases(self) -> dict[str, str]:
        open_turns = (lane.alias for lane in self._lanes.values())
        return self._ids.real_ids | dict(filter(None, open_turns))

    def _lane(self, name: str) -> Lane:
        if name not in self._lanes:
            self._lanes[name] = Lane(self._services, name, self._headers, self._client, self._ids)
            self._spawn(self._run_lane(name))
        return self._lanes[name]

    async def _run_lane(self, name: str) -> None:
        await self._lanes[name].run()
        del self._lanes[name]
        await self._close_if_due()

    async def _close_if_due(self) -> None:
        if self._upstream.is_connected:
            self._close_to_mirror = None
        close = SHUTTING_DOWN if self._services.draining else self._close_to_mirror
        if close and not self._lanes:
            await self._client.close(close)

    def _on_drain(self) -> None:
        self._spawn(self._close_if_due())

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            log.error("a socket failed", exc_info=task.exception())
            self._spawn(self._client.close(Close(CloseCode.INTERNAL_ERROR, "Turnguard failed; its log has the cause")))


def _with_ids(data: bytes, new_by_old: Mapping[str, str]) -> bytes:
    for old, new in new_by_old.items():
        data = data.replace(encode(old), encode(new))
    return data
