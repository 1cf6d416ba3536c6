"""One `response.create` on a socket, and the frames that answer it."""

import asyncio
import time
from collections.abc import Callable, Collection

from proxy.upstream.headers import Headers
from proxy.upstream.interface import Form
from proxy.wire.events import Event


class Exchange:
    """The socket's reader puts events, and the turn reads them as its `Reply`, all that have come at once."""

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
        self.has_had_any = False
        self.heard_at = time.monotonic()
        self.has_ended = False
        """Whether upstream has said its last."""
        self.is_closed = False
        """Whether its turn has stopped reading. Whatever still comes is thrown away."""
        self.is_over = asyncio.Event()
        """Both of those."""
        self.unread: list[Event] = []
        self.is_caught_up = asyncio.Event()
        """The turn has dealt with all that was put."""
        self.is_caught_up.set()
        self._new_future = asyncio.get_running_loop().create_future
        self._news: asyncio.Future[None] = self._new_future()
        """What a read waits for. An `Event` would take five more calls for every token."""
        self._is_named = is_named
        self._on_close = on_close
        self._error: Exception | None = None

    def put(self, event: Event) -> None:
        self.has_had_any, self.heard_at = True, time.monotonic()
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
        taken, self.unread = self.unread, []
        return taken

    async def read_bytes(self) -> bytes:
        return b""

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed, self.unread, self._error = True, [], None  # an error's traceback leads back here
            self.is_caught_up.set()
            self._is_named.clear()
            self._on_close(self)
