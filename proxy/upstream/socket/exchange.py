"""One `response.create` on a socket, and the frames that answer it."""

import asyncio
import time
from collections.abc import Callable, Collection

from proxy.upstream.headers import Headers
from proxy.upstream.interface import Form
from proxy.wire.events import Event

_READ_AHEAD_FRAMES = 64


class Exchange:
    """The socket's reader puts events, and the turn reads them as its `Reply`."""

    status = 200
    form: Form = "stream"
    unfinished_bytes = 0

    def __init__(
        self, lane: str, buffer_ids: Collection[str], on_id: Callable[[], None], on_close: Callable[["Exchange"], None]
    ) -> None:
        self.headers: Headers = []
        self.lane = lane
        self.buffer_ids = buffer_ids
        self.response_id = ""
        self.has_had_any = False
        self.has_ended = False
        """Whether upstream has said its last."""
        self.is_closed = False
        """Whether its turn has stopped reading. Whatever still comes is thrown away."""
        self._on_id = on_id
        self._on_close = on_close
        self._inbox: asyncio.Queue[Event | None] = asyncio.Queue(_READ_AHEAD_FRAMES)
        self._heard_at = time.monotonic()
        self._taken = 0
        self._error: Exception | None = None

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self._heard_at

    async def put(self, event: Event) -> None:
        self.has_had_any, self._heard_at = True, time.monotonic()
        if event.response and not self.response_id:
            self.response_id = event.named_response
            self._on_id()
        if not self.is_closed:
            await self._inbox.put(event)
            if self.is_closed:
                self._discard()

    def fail(self, error: Exception) -> None:
        """A read raises this, once what came before has been read."""
        self.has_ended = True
        if not self.is_closed:
            self._error = error
            if self._inbox.empty():
                self._inbox.put_nowait(None)

    async def caught_up(self) -> None:
        """Returns when the turn has dealt with all that was put."""
        await self._inbox.join()

    async def read_events(self) -> list[Event]:
        self._acknowledge()
        if self._error and self._inbox.empty():
            raise self._error
        taken = [await self._inbox.get()]
        taken += [self._inbox.get_nowait() for _ in range(self._inbox.qsize())]
        self._taken = len(taken)
        return [event for event in taken if event]

    async def read_bytes(self) -> bytes:
        return b""

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed, self._error = True, None  # an error's traceback leads back here
            self._discard()
            self._on_close(self)

    def _discard(self) -> None:
        self._taken += len([self._inbox.get_nowait() for _ in range(self._inbox.qsize())])
        self._acknowledge()

    def _acknowledge(self) -> None:
        for _ in range(self._taken):
            self._inbox.task_done()
        self._taken = 0
