"""What goes to the client while a turn is open. A turn is given one of these two, by its mode."""

import math

from proxy.guard.finisher import Ending
from proxy.guard.items import Item
from proxy.guard.writer import ResponseWriter
from proxy.turn.attempt import Attempt
from proxy.turn.bookkeeper import Bookkeeper
from proxy.turn.heartbeat import Heartbeat
from proxy.turn.peers import Peers

_LEAST_SILENCE_SECONDS = 0.05


class Delivery:
    """The client gets what the guards release, and heartbeats while they hold."""

    def __init__(self, peers: Peers, books: Bookkeeper, max_silence: float) -> None:
        self.writer = ResponseWriter(peers.transport)
        self.heartbeat = Heartbeat(self.writer, max(min(max_silence, peers.timeout / 2), _LEAST_SILENCE_SECONDS))
        self._transport = peers.transport
        self._books = books

    @property
    def has_opened(self) -> bool:
        """Whether the client has the start of a response."""
        return bool(self.writer.envelope or self.writer.items)

    async def flush(self, attempt: Attempt) -> None:
        if frames := self.take_frames(attempt):
            await self._books.send(attempt.reply, frames)

    def take_frames(self, attempt: Attempt) -> list[bytes]:
        self.heartbeat.after_read(attempt.take_latest_read())
        self._books.released(self.writer, is_holding=attempt.buffer.size > 0)
        return self.writer.take()

    def abandon(self, attempt: Attempt) -> Ending:
        """The client has gone, and so has lost whatever was held."""
        return attempt.finisher.abandon()

    async def flush_clean_text(self, attempt: Attempt) -> None:
        """Does what `flush` does, in fewer steps, after a read of nothing but clean text."""
        attempt.take_latest_read()
        self.heartbeat.after_read([])
        await self._books.send(attempt.reply, self.writer.take())

    async def beat(self, attempt: Attempt) -> None:
        self.heartbeat.beat(attempt)
        await self.flush(attempt)

    async def make_way_for_retry(self, attempt: Attempt, left_open: Item | None) -> None:
        attempt.finisher.make_way_for_retry(left_open)
        await self.flush(attempt)
        # A heartbeat for an attempt that left no trace would cost the client the status of a later error.
        if self.writer.envelope is None and self._transport.has_status:
            self.heartbeat.forgive()


class Passthrough(Delivery):
    """The client gets every event as it comes. The writer keeps account of what the guards would have released."""

    def __init__(self, peers: Peers, books: Bookkeeper, max_silence: float) -> None:
        super().__init__(peers, books, max_silence)
        self.heartbeat = Heartbeat(self.writer, math.inf)

    async def flush(self, attempt: Attempt) -> None:
        frames = self.take_frames(attempt)
        if attempt.is_stream:
            await self._books.send(attempt.reply, frames)

    async def flush_clean_text(self, attempt: Attempt) -> None:
        await self.flush(attempt)

    def take_frames(self, attempt: Attempt) -> list[bytes]:
        self.writer.take()
        heard = attempt.take_latest_read()
        self._books.passed(heard)
        return [self._transport.to_frame(event) for event in heard]

    def abandon(self, attempt: Attempt) -> Ending:
        return Ending()
