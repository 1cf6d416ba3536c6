"""What a turn needs of its client and its connection. HTTP, the socket and the tests' fakes provide it."""

import asyncio
from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct

from proxy.guard.transport import Transport
from proxy.record.record import Record
from proxy.turn.chain import Chain
from proxy.turn.memory import MemoryShare
from proxy.upstream.interface import Reply, Upstream
from proxy.wire.codec import Bytes
from proxy.wire.errors import Problem
from proxy.wire.events import Event


class LastPart(Struct):
    """The last that the client gets of a turn."""

    reply: Reply | None = None
    """The reply whose status and headers the client is to have, unless it has some already."""
    frames: list[bytes] = []
    """The rest of a stream. The last is its ending."""
    body: Bytes | None = None
    """A reply in one piece."""
    problem: Problem | None = None
    """The failure that the frames tell of. With no frames, it is the whole reply."""
    untouched: bool = False
    """Whether the reply, and whatever is still to come of it, passes as it is."""
    trailing: list[Event] = []
    """What upstream sent after its ending, in the same read."""


class Client(Protocol):
    """A client that hangs up cancels its turn."""

    interrupted: asyncio.Event
    """Set once the client has told upstream to stop or to change course."""

    async def send(self, reply: Reply | None, frames: list[bytes], record: Record | None) -> None:
        """Sends part of a stream, which begins with the headers of this reply."""

    def status_after(self, last_part: LastPart | None) -> int | None:
        """The status that the client will have seen once it has this, or with None the one that it has seen."""

    async def end(self, last_part: LastPart, record: Record | None) -> None: ...


class Peers(Struct, frozen=True):
    """The two sides of one turn, and what their connection brings to it."""

    upstream: Upstream
    client: Client
    transport: Transport
    share: MemoryShare
    timeout: float
    """How long the client waits for a reply to begin, as far as is known."""
    chain: Chain | None = None
    """Set if the request continues a response that lives only in upstream's socket."""
    real_ids: Mapping[str, str] = {}
    """The ids that a socket has mapped, which the ledger may not know."""
