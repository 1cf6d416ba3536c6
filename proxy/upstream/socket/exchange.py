"""One `response.create` on a socket, and the frames that answer it."""

import asyncio
import time
from collections.abc import Callable, Collection

from proxy.upstream.headers import Headers
from proxy.upstream.interface import Form
from proxy.wire.events import HEARTBEATS, Event


class Exchange:
    """The socket's reader puts events in, and the turn reads them as its `Reply`. A read takes all that have come."""

    status = 200
    form: Form = "stream"
    seconds_since_upload = 0.0
    unfinished_bytes = 0

    def __init__(
        self, lane: str, buffer_ids: Collection[str], is_named: asyncio.Event, on_close: Callable[["Exchange"], None]
    ) -> None:
        self.headers: Headers = []
        self.lane = lane
        self.buffer_ids = buffer_ids
        self.response_id = ""
        self.is_answered = False
        """Whether any frame has come for it, other than a heartbeat."""
        self.heard_at = time.monotonic()
        self.has_ended = False
        """Whether upstream will send no more for it."""
        self.is_closed = False
        """Whether its turn has stopped reading. Whatever still comes is thrown away."""
        self.is_over = asyncio.Event()
        """Set once upstream has ended it and its turn has closed it. The lane is then free."""
        self.unread: list[Event] = []
        self.is_caught_up = asyncio.Event()
        """Set while the turn has dealt with every event that has come."""
        self.is_caught_up.set()
        self._new_future = asyncio.get_running_loop().create_future
        self._news: asyncio.Future[None] = self._new_future()
        """What a read waits for. An `asyncio.Event` would take five more calls for every token."""
        self._is_named = is_named
        self._on_close = on_close
        self._error: Exception | None = None

    def put(self, event: Event) -> None:
        if not self.is_answered:
            self.is_answered = event.type not in HEARTBEATS
        self.heard_at = time.monotonic()
        if event.response and not self.response_id:
            self.response_id = event.named_response
            if not self.is_closed:
                self._is_named.set()
        if not self.is_closed:
            self.unread.append(event)
            self.is_caught_up.clear()
            if not self._news.done():
                self._news.set_result(None)

    def fail(self, error: Exception) -> None:
        """A read raises this, once what came before has been read."""
        if not self.is_closed:
            self._error = error
            if not self._news.done():
                self._news.set_result(None)

    async def read_events(self) -> list[Event]:
        if not self.unread:
            self.is_caught_up.set()
            if self._error:
                raise self._error
            self._news = self._new_future()
            await self._news
        taken = self.unread
        self.unread = []
        return taken

    async def read_bytes(self) -> bytes:
        return b""

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self.unread = []
            self._error = None  # its traceback refers to this exchange, and would keep both in memory
            self.is_caught_up.set()
            self._is_named.clear()
            self._on_close(self)
