"""An `Upstream` that keeps a copy of all that a turn sends and reads."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from proxy.record.record import Record
from proxy.upstream.errors import UpgradeRefused, UpstreamError
from proxy.upstream.headers import Headers
from proxy.upstream.interface import Form, Reply, RequestHead, Upstream
from proxy.wire.codec import Bytes
from proxy.wire.events import Event

MOST_BYTES_OF_A_TURN = 64 * 1024 * 1024
MOST_BYTES_OF_ALL_TURNS = 256 * 1024 * 1024


@dataclass
class RoundTrip:
    """One request to upstream, and as much of its reply as the turn read."""

    request: Bytes
    sent_at: float = field(default_factory=time.time)
    answered_at: float | None = None
    last_read_at: float | None = None
    status: int = 0
    """0 if no reply came."""
    headers: Headers = field(default_factory=list)
    reply: bytearray = field(default_factory=bytearray)
    """The frames of a socket are kept as server-sent events."""
    failure: str = ""
    """How the connection failed, if it did."""


@dataclass
class Transcript:
    head: RequestHead
    upstream_url: str
    request: Bytes
    """As the client sent it, but not compressed."""
    round_trips: list[RoundTrip] = field(default_factory=list)


@dataclass
class Memory:
    """What all captures hold together, until they are written or dropped."""

    used: int = 0


class Capture:
    """The upstream of one turn. Past a limit it drops what it has, and goes on as a plain upstream."""

    def __init__(
        self, transcript: Transcript, upstream: Upstream, memory: Memory, save: Callable[["Capture", Record], None]
    ) -> None:
        self.transcript: Transcript | None = transcript
        self.why_lost = ""
        self._upstream = upstream
        self._memory = memory
        self._save = save
        self._is_finished = False
        self._held_bytes = 0
        self._file_bytes = 0
        self._make_room(len(transcript.request))

    async def send(self, body: Bytes | None, *, generation: int = 0) -> Reply:
        trip = self._begin_trip(body)
        if trip is None:
            return await self._upstream.send(body, generation=generation)
        try:
            reply = await self._upstream.send(body, generation=generation)
        except UpstreamError as error:
            trip.failure = str(error)
            if isinstance(error, UpgradeRefused):
                trip.status = error.status
                trip.headers = error.headers
                self.keep(trip, error.body)
            raise
        trip.answered_at = time.time()
        trip.status = reply.status
        trip.headers = reply.headers
        return _RecordedReply(reply, self, trip)

    def keep(self, trip: RoundTrip, data: bytes) -> None:
        """Adds to the trip's reply."""
        if self._make_room(len(data)):
            trip.reply += data
            trip.last_read_at = time.time()

    def finish(self, record: Record | None) -> None:
        """Call it however the turn ends. Only the first call counts. A turn with no record leaves no capture."""
        if self._is_finished:
            return
        self._is_finished = True
        if record and record.is_problem:
            self._save(self, record)
        else:
            self.drop()

    def drop(self) -> None:
        if self.transcript:
            for trip in self.transcript.round_trips:  # a reply that is still open refers to its trip
                trip.request = b""
                trip.reply.clear()
        self.transcript = None
        self._memory.used -= self._held_bytes
        self._held_bytes = 0

    def _begin_trip(self, body: Bytes | None) -> RoundTrip | None:
        if self.transcript is None:
            return None
        trip = RoundTrip(self.transcript.request if body is None else body)
        self.transcript.round_trips.append(trip)
        return trip if self._make_room(len(trip.request), is_held_already=body is None) else None

    def _make_room(self, size: int, *, is_held_already: bool = False) -> bool:
        """Whether there is room. If there is none, the capture is lost."""
        if self._is_finished or self.transcript is None:
            return False
        more_memory = 0 if is_held_already else size
        if self._file_bytes + size > MOST_BYTES_OF_A_TURN:
            self.why_lost = f"its requests and replies are larger than {MOST_BYTES_OF_A_TURN >> 20} MiB"
        elif self._memory.used + more_memory > MOST_BYTES_OF_ALL_TURNS:
            self.why_lost = f"the captures of other turns filled {MOST_BYTES_OF_ALL_TURNS >> 20} MiB of memory"
        if self.why_lost:
            self.drop()
            return False
        self._file_bytes += size
        self._held_bytes += more_memory
        self._memory.used += more_memory
        return True


class _RecordedReply:
    def __init__(self, reply: Reply, capture: Capture, trip: RoundTrip) -> None:
        self.status = reply.status
        self.headers = reply.headers
        self.form: Form = reply.form
        self.seconds_since_upload = reply.seconds_since_upload
        self._reply = reply
        self._capture = capture
        self._trip = trip

    @property
    def unfinished_bytes(self) -> int:
        return self._reply.unfinished_bytes

    async def read_events(self) -> list[Event]:
        try:
            read = await self._reply.read_events()
        except UpstreamError as error:
            self._trip.failure = str(error)
            raise
        self._capture.keep(self._trip, b"".join(map(_as_sse, read)))
        return read

    async def read_bytes(self) -> bytes:
        try:
            piece = await self._reply.read_bytes()
        except UpstreamError as error:
            self._trip.failure = str(error)
            raise
        self._capture.keep(self._trip, piece)
        return piece

    def close(self) -> None:
        self._reply.close()


def _as_sse(event: Event) -> bytes:
    """The frame of a socket is all data, and an event of a fire drill has no frame."""
    if event.frame in (b"", event.data):
        return b"data: %s\n\n" % b" ".join(event.data.splitlines())
    return event.frame
