"""The upstream side of one client's socket: the link that turns go to, and a new one when that will not do."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine

from websockets.asyncio.client import ClientConnection

from proxy.drivers.sockets.client import Close
from proxy.drivers.sockets.ids import ResponseIds
from proxy.drivers.sockets.link import Link, Listener


class UpstreamSide:
    def __init__(
        self,
        first: ClientConnection,
        connect: Callable[[], Awaitable[ClientConnection]],
        listener: Listener,
        ids: ResponseIds,
        spawn: Callable[[Coroutine[None, None, None]], object],
        *,
        observing: bool,
    ) -> None:
        self.ids = ids
        self._connect = connect
        self._listener = listener
        self._spawn = spawn
        self._observing = observing
        self._connecting = asyncio.Lock()
        self._open: set[Link] = set()
        self._current = self._begin(first)

    @property
    def is_connected(self) -> bool:
        return not self._current.is_retired

    async def link(self) -> Link:
        async with self._connecting:
            if self._current.is_retired:
                self.ids.forget_lanes()
                self._current = self._begin(await self._connect())
        return self._current

    def retire_unless_in_use(self, link: Link, lane: str) -> None:
        """Closing a socket is the quick way to stop a generation, but it costs other lanes their work and chains."""
        holds_chains = not link.is_retired and self.ids.lanes_with_unstored_response - {lane}
        if not (link.lanes_in_flight or holds_chains or self._observing):
            link.is_retired = True
            self._spawn(link.connection.close())

    async def close(self, close: Close) -> None:
        await asyncio.gather(*(link.connection.close(*close) for link in self._open))

    def _begin(self, connection: ClientConnection) -> Link:
        link = Link(connection, self._listener, observing=self._observing)
        self._open.add(link)
        self._spawn(self._read(link))
        return link

    async def _read(self, link: Link) -> None:
        await link.read()
        self._open.remove(link)
