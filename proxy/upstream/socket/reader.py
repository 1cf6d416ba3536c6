"""One socket to upstream. It is always read, and each frame goes to its owner."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Protocol

from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection
from websockets.frames import CloseCode

from proxy.upstream.errors import Cut, TooLarge, UpstreamError
from proxy.upstream.socket.connection import Close, Frame
from proxy.upstream.socket.exchange import Exchange
from proxy.upstream.socket.leftovers import Leftovers
from proxy.upstream.socket.routing import Lanes, is_aside, is_expiry, owners_of
from proxy.wire import events
from proxy.wire.codec import as_text
from proxy.wire.events import Event

# How long a new turn has to show that a failure which names no response was not its own.
_DOUBT_SECONDS = 3
# A response that is being thrown away may hold up its lane only while it keeps coming.
_DRAIN_SILENCE_SECONDS = 1
_READ_AHEAD_FRAMES = 64


class Listener(Protocol):
    is_observing: bool

    async def pass_on(self, frame: Frame) -> None:
        """The frame belongs to no turn."""

    def adopt(self, exchange: Exchange) -> None:
        """A response has begun that no create asked for."""

    async def mirror(self, close: Close) -> None:
        """Upstream has closed the socket, and the client is to learn of it."""


class UpstreamSocket:
    def __init__(self, connection: ClientConnection, listener: Listener) -> None:
        self.connection = connection
        self.is_retired = False
        """Whether it takes no more turns."""
        self.lanes_with_state: set[str] = set()
        """Those with an unstored response or an audio buffer, which would be lost with the socket."""
        self.closed: Close | None = None
        self._listener = listener
        self._lanes = Lanes()
        self._unfinished: list[Exchange] = []
        self._leftovers = Leftovers()
        self._doubts: dict[Exchange, asyncio.TimerHandle] = {}
        self._closing: asyncio.Task[None] | None = None

    async def is_free(self, lane: str) -> bool:
        """Waits for the response before on the lane. If that has stalled, the socket is retired instead."""
        while earlier := next((each for each in self._unfinished if each.lane == lane), None):
            if earlier.is_closed and time.monotonic() - earlier.heard_at >= _DRAIN_SILENCE_SECONDS:
                self.is_retired = True
                self.retire_unless_in_use(lane)
                return False
            with suppress(TimeoutError):
                await asyncio.wait_for(earlier.is_over.wait(), _DRAIN_SILENCE_SECONDS / 4)
        return True

    def open_exchange(self, lane: str, buffer_ids: Collection[str], is_named: asyncio.Event) -> Exchange:
        exchange = self._lanes.running[lane] = Exchange(lane, buffer_ids, is_named, self._on_close)
        self._unfinished.append(exchange)
        return exchange

    def retire_unless_in_use(self, lane: str) -> None:
        """Closing a socket is the quick way to stop a generation, but it costs other lanes their work and chains."""
        is_running = any(not each.is_closed for each in self._lanes.running.values())
        has_state = not self.is_retired and self.lanes_with_state - {lane}
        if not (is_running or has_state or self._listener.is_observing):
            self.close(Close(CloseCode.NORMAL_CLOSURE))

    def close(self, close: Close) -> asyncio.Task[None]:
        """The first close is the one that upstream gets."""
        self.is_retired = True
        self._closing = self._closing or asyncio.create_task(self.connection.close(*close))
        return self._closing

    def fail(self, error: Exception) -> None:
        for exchange in list(self._lanes.running.values()):
            exchange.fail(error)
            self._end(exchange)

    async def read(self) -> None:
        try:
            while True:
                await self._take(await self.connection.recv())
        except ConnectionClosed as closed:
            close, error = Close.of(closed), _error_of(closed)
        was_idle = all(each.is_closed for each in self._lanes.running.values())
        if isinstance(error, TooLarge) and not was_idle:
            close = Close(CloseCode.INTERNAL_ERROR)  # a 1009 would tell the client that its request was too large
        was_retired, self.is_retired, self.closed = self.is_retired, True, close
        self.fail(error)
        # After a fault the proxy has answered for the turn, and the client's socket goes on.
        between_turns = was_idle and not (was_retired or self._leftovers.are_expected)
        if between_turns or self._listener.is_observing or close.code == CloseCode.MESSAGE_TOO_BIG:
            await self._listener.mirror(close)

    async def _take(self, frame: Frame) -> None:
        """Nearly every frame is text on a running lane, and routing it would only come to the same end."""
        if not isinstance(frame, str):
            return await self._pass_on(frame)
        event = events.from_socket(frame.encode())
        if event.stream_id:
            self._lanes.are_named_by_upstream = True
        is_plain = event.type == events.TEXT_DELTA and not (event.response_id or self._doubts)
        exchange = self._lanes.running.get(event.stream_id or "")
        if is_plain and exchange and len(exchange.unread) < _READ_AHEAD_FRAMES and not self._leftovers.are_expected:
            exchange.put(event)
        else:
            await self._route(frame, event)

    async def _route(self, frame: Frame, event: Event) -> None:
        owners = owners_of(event, self._lanes)
        if self._leftovers.are_expected and not is_aside(event) and self._is_left_over(event, owners):
            return await self._pass_on(frame) if self._listener.is_observing else None
        if not owners and event.type == events.CREATED:
            await self._caught_up()
            owners = owners_of(event, self._lanes) or [self._adopt(as_text(event.stream_id))]
        # An observing proxy repeats nothing, not even an error that concerns every lane.
        for exchange in owners[:1] if self._listener.is_observing else owners:
            self._deliver(exchange, event)
            if len(exchange.unread) >= _READ_AHEAD_FRAMES:
                await exchange.is_caught_up.wait()
        if not owners:
            await self._pass_on(frame)

    def _deliver(self, exchange: Exchange, event: Event) -> None:
        if self._doubts:
            self._settle_doubt(exchange)
        if event.type in events.FAILURES:
            self.is_retired |= is_expiry(event)
            has_cause = event.type in events.ERRORS or (event.response and event.response.error)
            cause_may_follow = not (has_cause or self._leftovers.has_failed(exchange))
            self._leftovers.note_failure(event, exchange)
            if self._listener.is_observing or not cause_may_follow:
                self._end(exchange)
        elif event.type in events.TERMINAL:
            self._end(exchange)
        exchange.put(event)

    def _is_left_over(self, event: Event, owners: list[Exchange]) -> bool:
        answer = self._leftovers.is_one(event, owners)
        if answer == "maybe" and not self._listener.is_observing:
            later = asyncio.get_running_loop().call_later
            self._doubts[owners[0]] = later(_DOUBT_SECONDS, self._deliver, owners[0], event)
            return True
        return answer == "yes"

    def _settle_doubt(self, exchange: Exchange) -> None:
        if doubt := self._doubts.pop(exchange, None):
            doubt.cancel()

    async def _pass_on(self, frame: Frame) -> None:
        """It waits for no held event, but does not overtake one that is on its way."""
        await self._caught_up()
        if not self.is_retired or self._lanes.running or self._listener.is_observing:
            await self._listener.pass_on(frame)

    async def _caught_up(self) -> None:
        for exchange in list(self._unfinished):
            await exchange.is_caught_up.wait()

    def _adopt(self, lane: str) -> Exchange:
        self._listener.adopt(exchange := self.open_exchange(lane, (), asyncio.Event()))
        return exchange

    def _end(self, exchange: Exchange) -> None:
        exchange.has_ended = True
        self._settle_doubt(exchange)
        if self._lanes.running.get(exchange.lane) is exchange:
            del self._lanes.running[exchange.lane]
        if exchange.is_closed and not exchange.is_over.is_set():
            self._unfinished.remove(exchange)
            exchange.is_over.set()

    def _on_close(self, exchange: Exchange) -> None:
        if exchange.has_ended or self._leftovers.has_failed(exchange):
            self._end(exchange)
        if not exchange.has_ended or self.is_retired:
            self.retire_unless_in_use(exchange.lane)


def _error_of(closed: ConnectionClosed) -> Exception:
    if Close.of(closed).code != CloseCode.MESSAGE_TOO_BIG:
        return Cut(f"upstream closed the socket ({closed.rcvd.code if closed.rcvd else 'with no close frame'})")
    return UpstreamError("upstream found the request too large") if closed.rcvd_then_sent else TooLarge()
