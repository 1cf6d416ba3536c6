"""One socket to upstream. It is always read, and each frame goes to its owner."""

import asyncio
import time
from abc import ABC, abstractmethod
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

# A response that is being thrown away may hold up its lane only while it keeps coming.
_DRAIN_SILENCE_SECONDS = 1
# When a turn has this many frames unread, the socket is not read until the turn has caught up.
_READ_AHEAD_FRAMES = 64


class Listener(Protocol):
    """The client's side, which hears of all that belongs to no turn."""

    async def pass_on(self, frame: Frame) -> None:
        """The frame belongs to no turn."""

    def adopt(self, exchange: Exchange) -> None:
        """A response has begun that no create asked for."""

    async def mirror(self, close: Close) -> None:
        """Upstream has closed the socket, and the client is to learn of it."""


class UpstreamSocket(ABC):
    """`modes.py` has its two kinds, which fill in the abstract methods."""

    def __init__(self, connection: ClientConnection, listener: Listener) -> None:
        self.connection = connection
        self.is_retired = False
        """Whether it takes no more turns."""
        self.lanes_with_state: set[str] = set()
        """The lanes with an unstored response or an audio buffer, which would be lost with the socket."""
        self.closed: Close | None = None
        self._listener = listener
        self._lanes = Lanes()
        self._unfinished: list[Exchange] = []
        """The exchanges that upstream has not ended, or that their turns have not closed."""
        self._leftovers = Leftovers()
        self._closing: asyncio.Task[None] | None = None

    @abstractmethod
    def retire_unless_in_use(self, lane: str) -> None:
        """This lane has no more use for the socket."""

    @abstractmethod
    async def _takes_leftover(self, frame: Frame, event: Event, owners: list[Exchange]) -> bool:
        """Deals with a frame that is the rest of a failed response. False if the frame is its owners' after all."""

    @abstractmethod
    def _recipients(self, owners: list[Exchange]) -> list[Exchange]:
        """Which of a frame's owners get it."""

    @abstractmethod
    def _awaits_cause(self, failure: Event, exchange: Exchange) -> bool:
        """Whether the exchange stays open after this failure, for a second frame that explains it."""

    @abstractmethod
    def _passes_asides(self) -> bool:
        """Whether a frame that belongs to no turn goes to the client."""

    @abstractmethod
    def _mirrors(self, close: Close, *, is_between_turns: bool) -> bool:
        """Whether the client's socket is to close too."""

    async def is_free(self, lane: str) -> bool:
        """Waits for the lane's previous response to end. If that has stalled, the socket is retired instead."""
        while earlier := next((each for each in self._unfinished if each.lane == lane), None):
            if earlier.is_closed and time.monotonic() - earlier.heard_at >= _DRAIN_SILENCE_SECONDS:
                self.is_retired = True
                self.retire_unless_in_use(lane)
                return False
            with suppress(TimeoutError):
                await asyncio.wait_for(earlier.is_over.wait(), _DRAIN_SILENCE_SECONDS / 4)
        return True

    def open_exchange(self, lane: str, buffer_ids: Collection[str], is_named: asyncio.Event) -> Exchange:
        exchange = Exchange(lane, buffer_ids, is_named, self._on_close)
        self._lanes.running[lane] = exchange
        self._unfinished.append(exchange)
        return exchange

    def close(self, close: Close) -> asyncio.Task[None]:
        """If it is called again, upstream still gets only the first close."""
        self.is_retired = True
        if self._closing is None:
            self._closing = asyncio.create_task(self.connection.close(*close))
        return self._closing

    def fail(self, error: Exception) -> None:
        """Ends every running exchange with this error."""
        for exchange in list(self._lanes.running.values()):
            exchange.fail(error)
            self._end(exchange)

    async def read(self) -> None:
        """Runs until the socket is closed."""
        try:
            while True:
                await self._take(await self.connection.recv())
        except ConnectionClosed as closed:
            close = Close.of(closed)
            error = _error_of(closed)
        if isinstance(error, TooLarge) and not self._is_idle:
            close = Close(CloseCode.INTERNAL_ERROR)  # a 1009 would tell the client that its request was too large
        follows_a_fault = self.is_retired or self._leftovers.are_expected
        is_between_turns = self._is_idle and not follows_a_fault
        self.is_retired = True
        self.closed = close
        self.fail(error)
        if self._mirrors(close, is_between_turns=is_between_turns):
            await self._listener.mirror(close)

    @property
    def _is_idle(self) -> bool:
        """Whether no turn is waiting for a frame."""
        return all(each.is_closed for each in self._lanes.running.values())

    async def _take(self, frame: Frame) -> None:
        if not isinstance(frame, str):
            await self._pass_on(frame)
            return
        event = events.from_socket(frame.encode())
        if event.stream_id:
            self._lanes.are_named_by_upstream = True
        # Nearly every frame is text on a running lane. It skips the routing table, which would give the same answer.
        is_plain_text = event.type == events.TEXT_DELTA and not event.response_id
        if is_plain_text and self._leftovers.are_settled:
            exchange = self._lanes.running.get(event.stream_id or "")
            if exchange and len(exchange.unread) < _READ_AHEAD_FRAMES:
                exchange.put(event)
                return
        await self._route(frame, event)

    async def _route(self, frame: Frame, event: Event) -> None:
        owners = owners_of(event, self._lanes)
        may_be_left_over = self._leftovers.are_expected and not is_aside(event)
        if may_be_left_over and await self._takes_leftover(frame, event, owners):
            return
        if not owners and event.type == events.CREATED:
            await self._until_turns_catch_up()
            owners = owners_of(event, self._lanes) or [self._adopt(as_text(event.stream_id))]
        if not owners:
            await self._pass_on(frame)
        for exchange in self._recipients(owners):
            self._deliver(exchange, event)
            if len(exchange.unread) >= _READ_AHEAD_FRAMES:
                await exchange.is_caught_up.wait()

    def _deliver(self, exchange: Exchange, event: Event) -> None:
        if event.type not in events.HEARTBEATS:
            self._leftovers.settle_doubt(exchange)
        if event.type in events.FAILURES:
            self.is_retired |= is_expiry(event)
            awaits_cause = self._awaits_cause(event, exchange)
            self._leftovers.note_failure(event, exchange)
            if not awaits_cause:
                self._end(exchange)
        elif event.type in events.TERMINAL:
            self._end(exchange)
        exchange.put(event)

    async def _pass_on(self, frame: Frame) -> None:
        """The frame may overtake events that the guards hold, but none that a turn has yet to read."""
        await self._until_turns_catch_up()
        if self._passes_asides():
            await self._listener.pass_on(frame)

    async def _until_turns_catch_up(self) -> None:
        for exchange in list(self._unfinished):
            await exchange.is_caught_up.wait()

    def _adopt(self, lane: str) -> Exchange:
        exchange = self.open_exchange(lane, (), asyncio.Event())
        self._listener.adopt(exchange)
        return exchange

    def _end(self, exchange: Exchange) -> None:
        """Upstream will send no more for this exchange."""
        exchange.has_ended = True
        self._leftovers.settle_doubt(exchange)
        if self._lanes.running.get(exchange.lane) is exchange:
            del self._lanes.running[exchange.lane]
        if exchange.is_closed and not exchange.is_over.is_set():
            self._unfinished.remove(exchange)
            exchange.is_over.set()

    def _on_close(self, exchange: Exchange) -> None:
        """The turn will read no more of this exchange."""
        if exchange.has_ended or self._leftovers.has_failed(exchange):
            self._end(exchange)
        if not exchange.has_ended or self.is_retired:
            self.retire_unless_in_use(exchange.lane)


def _error_of(closed: ConnectionClosed) -> Exception:
    if Close.of(closed).code != CloseCode.MESSAGE_TOO_BIG:
        how = closed.rcvd.code if closed.rcvd else "with no close frame"
        return Cut(f"upstream closed the socket ({how})")
    if closed.rcvd_then_sent:
        return UpstreamError("upstream found the request too large")
    return TooLarge()  # this side refused one of upstream's frames
