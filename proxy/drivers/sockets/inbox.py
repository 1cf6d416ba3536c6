"""The events that a socket has brought for one attempt. The socket's reader puts them, and the turn takes them."""

import asyncio

from proxy.wire.events import Event

_READ_AHEAD_BYTES = 512 * 1024


class Inbox:
    def __init__(self) -> None:
        self.has_had_any = False
        self._loop = asyncio.get_running_loop()
        self._events: list[Event] = []
        self._unread_bytes = 0
        self._error: Exception | None = None
        self._is_closed = False
        self._taker: asyncio.Future[None] | None = None
        self._putter: asyncio.Future[None] | None = None

    def put(self, event: Event) -> bool:
        """Whether there is room for more."""
        self.has_had_any = True
        self._events.append(event)
        self._unread_bytes += len(event.frame)
        _resolve(self._taker)
        return self._unread_bytes <= _READ_AHEAD_BYTES

    def fail(self, error: Exception) -> None:
        """`take` raises this, once what came before has been taken."""
        self._error = error
        _resolve(self._taker)

    async def take(self) -> list[Event]:
        while not self._events:
            if self._error:
                raise self._error
            if self._putter:
                _resolve(self._putter)
            self._taker = self._loop.create_future()
            await self._taker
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


def _resolve(wait: asyncio.Future[None] | None) -> None:
    if wait and not wait.done():
        wait.set_result(None)
