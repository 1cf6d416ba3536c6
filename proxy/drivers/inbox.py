"""What has come from upstream for one exchange, and the wait for more."""

import asyncio
from typing import Generic, TypeVar

from proxy.drivers.services import Services
from proxy.turn.signals import NEVER
from proxy.upstream.errors import UpstreamError

T = TypeVar("T")

_READ_AHEAD_BYTES = 512 * 1024


class Stopped(UpstreamError):
    def __init__(self) -> None:
        super().__init__("the proxy is shutting down")


class Inbox(Generic[T]):
    """One task puts, and one takes. What was put before the end or a failure is taken first."""

    def __init__(self, services: Services) -> None:
        self.has_ended = False
        self._services = services
        self._loop = asyncio.get_running_loop()
        self._pieces: list[T] = []
        self._unread_bytes = 0
        self._error: Exception | None = None
        self._taker: asyncio.Future[None] | None = None
        self._onlooker: asyncio.Future[None] | None = None
        self._is_closed = False
        self._room: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = NEVER
        services.on_stop.add(self._wake)

    def put(self, piece: T, size: int) -> asyncio.Future[None] | None:
        """Returns something to wait for, if the taker has fallen behind."""
        self._pieces.append(piece)
        self._unread_bytes += size
        self._wake()
        if self._unread_bytes > _READ_AHEAD_BYTES:
            self._room = self._room or self._loop.create_future()
        return self._room

    def end(self, error: Exception | None = None) -> None:
        self.has_ended, self._error = error is None, error
        self._wake()

    async def take(self, deadline: float = NEVER) -> list[T] | None:
        """All that has come: nothing at the end, and None at the deadline."""
        while not self._pieces and not self.has_ended and not self._services.stopping:
            if self._error:
                raise self._error
            if self._loop.time() >= deadline:
                return None
            if deadline < self._timer_due:
                self._set_timer(deadline)
            if self._onlooker:
                _resolve(self._onlooker)
            self._taker = self._loop.create_future()
            await self._taker
        if self._services.stopping and not self.has_ended:
            raise Stopped
        pieces, self._pieces, self._unread_bytes = self._pieces, [], 0
        if self._room:
            self._make_room()
        return pieces

    async def caught_up(self) -> None:
        """Returns when the taker has dealt with all that was put, and is waiting for more or has gone."""
        if not self._is_closed and (self._pieces or not self._taker or self._taker.done()):
            self._onlooker = self._loop.create_future()
            await self._onlooker

    def close(self) -> None:
        self._services.on_stop.discard(self._wake)
        self._error = None  # its traceback leads back here
        self._is_closed = True
        _resolve(self._onlooker)
        self._make_room()
        if self._timer:
            self._timer.cancel()

    def _set_timer(self, deadline: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_due = self._loop.call_at(deadline, self._on_timer), deadline

    def _on_timer(self) -> None:
        self._timer, self._timer_due = None, NEVER
        self._wake()

    def _wake(self) -> None:
        _resolve(self._taker)

    def _make_room(self) -> None:
        _resolve(self._room)
        self._room = None


def _resolve(wait: asyncio.Future[None] | None) -> None:
    if wait and not wait.done():
        wait.set_result(None)
