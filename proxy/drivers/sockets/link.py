"""One socket to upstream. It is always read, and each frame goes to the turn that is waiting on its lane."""

import asyncio
from enum import Enum, auto
from itertools import chain
from typing import Protocol

from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection
from websockets.frames import CloseCode

from proxy.drivers.sockets.client import UPSTREAM_GONE, Close, Frame
from proxy.drivers.sockets.inbox import Inbox
from proxy.turn.signals import NEVER
from proxy.upstream.errors import Cut, TooLarge, UpstreamError
from proxy.wire import events
from proxy.wire.codec import as_text
from proxy.wire.errors import ApiError
from proxy.wire.events import Event

# Answers to the client's other commands, and news of the socket. They are no part of a response.
_ASIDES = (
    "response.steer",
    "response.interrupt",
    "response.inject",
    "response.metadata",
    "response.content_part_buffer",
)


class Listener(Protocol):
    async def pass_on(self, frame: Frame, event: Event | None = None) -> None: ...

    def adopt(self, link: "Link", lane: str) -> None:
        """A response has begun that no create asked for. It is for the listener to `attach` an inbox."""

    async def mirror(self, close: Close) -> None:
        """Upstream has closed the socket, and the client is to learn of it."""


class _Skipping(Enum):
    """What is still to come on a lane of a response that the client has heard the last of."""

    ALL_OF_IT = auto()
    ITS_FAILED_EVENT = auto()
    ITS_ERROR = auto()


class Link:
    def __init__(self, connection: ClientConnection, listener: Listener, *, observing: bool) -> None:
        self.connection = connection
        self.is_retired = False
        """Whether it takes no more turns."""
        self.closed: Close | None = None
        self._listener = listener
        self._observing = observing
        self._now = asyncio.get_running_loop().time
        self._waiting: dict[str, Inbox] = {}
        self._inboxes: set[Inbox] = set()
        """Those of `_waiting`, and those whose response has ended but whose turn has not."""
        self._skipping: dict[str, _Skipping] = {}
        self._a_lane_has_drained = asyncio.Event()
        self._names_lanes = False
        self._has_just_failed = False

    @property
    def lanes_in_flight(self) -> set[str]:
        return set(self._waiting)

    def attach(self, lane: str, inbox: Inbox) -> None:
        self._waiting[lane] = inbox
        self._inboxes.add(inbox)
        if self._skipping.get(lane) is _Skipping.ITS_ERROR:
            del self._skipping[lane]

    def detach(self, lane: str, inbox: Inbox) -> bool:
        """Whether upstream is still generating for it. The rest of that response is then thrown away."""
        self._inboxes.discard(inbox)
        if self._waiting.get(lane) is not inbox:
            return False
        del self._waiting[lane]
        return self._skipping.setdefault(lane, _Skipping.ALL_OF_IT) is _Skipping.ALL_OF_IT

    async def drained(self, lane: str) -> None:
        """Returns when the lane has no response left that is being thrown away."""
        while self._skipping.get(lane) is _Skipping.ALL_OF_IT:
            self._a_lane_has_drained.clear()
            await self._a_lane_has_drained.wait()

    async def read(self) -> None:
        try:
            while True:
                await self._route(await self.connection.recv())
        except ConnectionClosed as closed:
            close, error = close_of(closed), _error_of(closed)
        waiting, self._waiting = self._waiting, {}
        for inbox in waiting.values():
            inbox.fail(error)
        if isinstance(error, TooLarge) and waiting:
            close = Close(CloseCode.INTERNAL_ERROR)  # a 1009 would tell the client that its request was too large
        was_retired, self.is_retired, self.closed = self.is_retired, True, close
        # After a fault the proxy has answered for the turn, and the client's socket goes on.
        between_turns = not (waiting or was_retired or self._has_just_failed)
        if between_turns or self._observing or close.code == CloseCode.MESSAGE_TOO_BIG:
            await self._listener.mirror(close)

    async def _route(self, frame: Frame) -> None:
        if not isinstance(frame, str):
            return await self._pass_on(frame)
        event = events.read(data := frame.encode())
        event.frame, kind = data, event.type
        is_of_a_response = kind.startswith("response.") and not kind.startswith(_ASIDES)
        if not (is_of_a_response or kind in (events.ERROR, events.KEEPALIVE)):
            return await self._pass_on(frame, event)
        if kind in events.ERRORS and self._waiting and ApiError.from_event(event.payload()).is_socket_expiry:
            self.is_retired = True
            for lane in {as_text(event.stream_id)} & self.lanes_in_flight or self.lanes_in_flight:
                self._deliver(lane, event)
            return None
        lane = self._lane_of(event)
        if self._skipping and self._skips(lane, event):
            return None
        if lane not in self._waiting and kind == events.CREATED:
            self._listener.adopt(self, lane)
        if lane not in self._waiting:
            return await self._pass_on(frame, event)
        inbox = self._waiting[lane]
        # While a slow client holds this up, upstream is not silent.
        if (flow := inbox.flow) and flow.takes([event], now=NEVER):
            await self._listener.pass_on(frame)
            flow.heard_at = self._now()
        elif not self._deliver(lane, event):
            await inbox.caught_up()
        return None

    def _lane_of(self, event: Event) -> str:
        """An upstream that has no lanes, or that refuses a lane's name, answers without one."""
        lane = as_text(event.stream_id)
        self._names_lanes |= bool(lane)
        if lane or "" in self._waiting:
            return lane
        if not self._names_lanes:  # so it answers in order
            draining = (name for name, rest in self._skipping.items() if rest is _Skipping.ALL_OF_IT)
            return next(chain(draining, self._waiting), "")
        unanswered = (name for name, inbox in reversed(self._waiting.items()) if not inbox.has_had_any)
        return next(unanswered, "") if event.type in events.ERRORS else ""

    def _deliver(self, lane: str, event: Event) -> bool:
        inbox, kind = self._waiting[lane], event.type
        if kind in events.ENDINGS:
            self._has_just_failed = kind in events.ERRORS or kind == events.FAILED
            cause_may_follow = kind == events.FAILED and not (event.response and event.response.error)
            if not cause_may_follow:
                del self._waiting[lane]
            if self._has_just_failed and not self._observing:
                self._skipping[lane] = _Skipping.ITS_ERROR if kind == events.FAILED else _Skipping.ITS_FAILED_EVENT
        return inbox.put(event)

    def _skips(self, lane: str, event: Event) -> bool:
        """A client takes whatever follows one turn's ending for the next turn's answer."""
        rest, kind = self._skipping.get(lane), event.type
        if rest is _Skipping.ALL_OF_IT:
            if kind in events.ENDINGS:
                self._a_lane_has_drained.set()
            if kind in events.ERRORS:
                self._skipping[lane] = _Skipping.ITS_FAILED_EVENT
            elif kind in events.TERMINAL:
                del self._skipping[lane]
            return True
        if rest is None or kind == events.KEEPALIVE:
            return False
        if kind in events.ENDINGS or kind in events.ENVELOPE:
            del self._skipping[lane]
        if rest is _Skipping.ITS_ERROR:
            return kind in events.ERRORS and lane not in self._waiting
        return kind not in events.ERRORS and kind not in events.ENVELOPE

    async def _pass_on(self, frame: Frame, event: Event | None = None) -> None:
        """It waits for no held event, but does not overtake one that is on its way."""
        for inbox in list(self._inboxes):
            await inbox.caught_up()
        if not self.is_retired or self._waiting:
            await self._listener.pass_on(frame, event)


def close_of(closed: ConnectionClosed) -> Close:
    """Upstream's close, or the one with which this side refused a frame."""
    frame = closed.rcvd or closed.sent
    return Close.mirroring(frame.code, frame.reason) if frame else UPSTREAM_GONE


def _error_of(closed: ConnectionClosed) -> Exception:
    code = close_of(closed).code
    if code != CloseCode.MESSAGE_TOO_BIG:
        return Cut(f"upstream closed the socket ({closed.rcvd.code if closed.rcvd else 'with no close frame'})")
    return UpstreamError("upstream found the request too large") if closed.rcvd_then_sent else TooLarge()
