"""What a driver tells a turn (`Happening`), and what a turn asks of its driver (`Action`)."""

from collections.abc import Callable
from typing import Literal, Protocol

from msgspec import Struct

from proxy.guard.flow import Flow
from proxy.guard.verdict import Verdict
from proxy.wire.codec import Bytes
from proxy.wire.errors import Problem
from proxy.wire.events import Event

NEVER = float("inf")
Form = Literal["stream", "whole", "opaque"]


class Opened(Struct):
    """Upstream has begun to reply."""

    form: Form
    request_id: str = ""
    retry_after: float | None = None


class Events(Struct, gc=False):
    """All that one read brought. With no events it is still a sign of life."""

    events: list[Event]
    unfinished_bytes: int = 0


class WholeReply(Struct):
    status: int
    body: Bytes


class Broke(Struct):
    """Nothing more will come of this attempt."""

    verdict: Verdict


class Tick(Struct):
    """The time of the latest `WakeAt` has come."""


class Interrupted(Struct):
    """The client has told upstream to stop or to change course."""


class HungUp(Struct):
    """The client has gone, or the driver has failed."""

    crashed: bool = False


class Done(Struct):
    """The answer to `Amend` or `SaveAlias`."""

    succeeded: bool


Happening = Opened | Events | WholeReply | Broke | Tick | Interrupted | HungUp | Done


class Send(Struct):
    """Give up any earlier attempt, wait for `delay`, and send the pending as it now is."""

    delay: float = 0
    cause: tuple[Literal["heal", "retry"], str] | None = None


class Emit(Struct, gc=False):
    events: list[Event]


class Amend(Struct):
    """Run this change to the pending, which is slow if the pending is large."""

    work: Callable[[], bool]


class SaveAlias(Struct):
    """The client knows the response by one id, and later requests will need the other."""

    shown_id: str
    real_id: str


class WakeAt(Struct):
    time: float


class Buffering(Struct):
    """The turn now keeps about this many bytes of its response in memory."""

    size: int


class Finish(Struct):
    """Hand in the record, and then give the client this."""

    events: list[Event] = []
    """The rest of a stream, of which the last is its ending."""
    body: Bytes | None = None
    """A reply in one piece."""
    problem: Problem | None = None
    """The failure that the events tell of; with no events, the reply itself."""
    untouched: bool = False
    """Upstream's latest reply, and whatever is still to come of it, passes as it is."""
    trailing: list[Event] = []
    """What upstream sent after its ending, in the same read."""


Action = Send | Emit | Amend | SaveAlias | WakeAt | Buffering | Finish


class Machine(Protocol):
    """A `Turn`, or an `Observer`."""

    @property
    def alias(self) -> tuple[str, str] | None: ...

    @property
    def flow(self) -> Flow | None:
        """Between two calls of `handle`, deltas that this takes may go to the client with no word to the machine."""

    def start(self, now: float) -> list[Action]: ...

    def handle(self, happening: Happening, now: float) -> list[Action]: ...
