"""The events that a socket has brought for one attempt. The socket's reader puts them, and the turn takes them."""

import asyncio

from proxy.guard.flow import Flow
from proxy.wire.events import Event

_READ_AHEAD_BYTES = 512 * 1024


class Inbox:
    def __init__(self) -> None:
        self.has_had_any = False
        self.flow: Flow | None = None
        """Set while the turn is waiting with nothing unread, so that the flow's deltas may pass it by."""
        self._loop = asyncio.get_running_loop()
        self._events: list[Event] = []
        self._unread_bytes = 0
        self._error: Exception | None = None
        self._is_closed = False
        self._taker: asyncio.Future[None] | None = None
        self._putter: asyncio.Future[None] | None = None

    def put(self, event: Event) -> bool:
        """Whether there is room for more."""
        self.has_had_any, self.flow = True, None
        self._events.append(event)
        self._unread_bytes += len(event.frame)
        _resolve(self._taker)
        return self._unread_bytes <= _READ_AHEAD_BYTES

    def fail(self, error: Exception) -> None:
        """`take` raises this, once what came before has been taken."""
        self._error = error
        _resolve(self._taker)

    async def stand_aside(self, flow: Flow) -> None:
        """Returns when there is something to take."""
        self.flow = flow
        try:
            await self._wait()
        finally:
            self.flow = None

    async def take(self) -> list[Event]:
        await self._wait()
        if self._error and not self._events:
            raise self._error
        events, self._events, self._unread_bytes = self._events, [], 0
        return events

    async def caught_up(self) -> None:
        """Returns when the taker has dealt with all that was put, and is waiting for more or has gone."""
        if not self._is_closed and (self._events or not self._taker or self._taker.done()):
            self._putter = self._loop.create_future()
            await self._putter

    def close(self) -> None:
        self._is_closed, self._error = True, None  # an error's traceback leads back here
        _resolve(self._putter)

    async def _wait(self) -> None:
        while not (self._events or self._error):
            _resolve(self._putter)
            self._taker = self._loop.create_future()
            await self._taker


def _resolve(wait: asyncio.Future[None] | None) -> None:
    if wait and not wait.done():
        wait.set_result(None)
