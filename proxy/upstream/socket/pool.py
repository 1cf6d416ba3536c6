"""The upstream side of one client's socket: the socket that turns go to, and a new one when that will not do."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection

from proxy.upstream.errors import Stopped
from proxy.upstream.socket.connection import Close, send_text
from proxy.upstream.socket.exchange import Exchange
from proxy.upstream.socket.reader import Listener, UpstreamSocket
from proxy.wire.codec import Bytes
from proxy.wire.request import Request


class SocketPool:
    def __init__(
        self,
        first: ClientConnection,
        connect: Callable[[], Awaitable[ClientConnection]],
        new_socket: Callable[[ClientConnection, Listener], UpstreamSocket],
        listener: Listener,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._connect = connect
        self._listener = listener
        self._new_socket = new_socket
        self._tasks = tasks
        self._connecting = asyncio.Lock()
        self._is_stopped = False
        self._open: set[UpstreamSocket] = set()
        self.current = self._begin(first)

    async def socket(self) -> UpstreamSocket:
        """The current socket, or a new one if that is retired."""
        async with self._connecting:
            if self._is_stopped:
                raise Stopped
            if self.current.is_retired:
                self.current = self._begin(await self._connect())
        return self.current

    def stop(self) -> None:
        """Every turn that is still open raises `Stopped`."""
        self._is_stopped = True
        for socket in self._open:
            socket.fail(Stopped())

    def close(self, close: Close) -> Awaitable[object]:
        return asyncio.gather(*(socket.close(close) for socket in self._open))

    def _begin(self, connection: ClientConnection) -> UpstreamSocket:
        socket = self._new_socket(connection, self._listener)
        self._open.add(socket)
        self._tasks.create_task(self._read(socket))
        return socket

    async def _read(self, socket: UpstreamSocket) -> None:
        await socket.read()
        self._open.remove(socket)


class SocketUpstream:
    """The `Upstream` of one turn. `adopted` is a response that upstream began unasked, so nothing is sent for it."""

    def __init__(self, pool: SocketPool, request: Request, adopted: Exchange | None = None) -> None:
        self.exchange = adopted
        """The exchange of the latest request."""
        self.has_ended = False
        self.has_sent = asyncio.Event()
        """Set once the first request has left, or never will."""
        self.is_named = asyncio.Event()
        """Clear from when a response is given up until upstream has named the one that replaces it."""
        self.is_named.set()
        self._pool = pool
        self._request = request
        self._socket: UpstreamSocket | None = None

    def close(self) -> None:
        if self.exchange:
            self.exchange.close()
        self.has_ended = True
        self.has_sent.set()
        self.is_named.set()

    async def send(self, body: Bytes | None, *, generation: int = 0) -> Exchange:
        if self.exchange and not self.exchange.is_closed:
            self.has_sent.set()
            return self.exchange  # it was adopted
        if self._socket:
            # After an error ChatGPT's backend ignores the next create, so another try gets a socket of its own.
            self._socket.retire_unless_in_use(self._request.stream_id)
        try:
            return await self._create(body or self._request.body)
        except BaseException:
            self.is_named.clear()
            if self.exchange:
                self.exchange.close()
            raise
        finally:
            self.has_sent.set()

    async def _create(self, body: Bytes) -> Exchange:
        lane = self._request.stream_id
        socket = await self._pool.socket()
        if not await socket.is_free(lane) or socket.closed:
            socket = await self._pool.socket()  # the first was retired meanwhile
        self._socket = socket
        self.exchange = socket.open_exchange(lane, self._request.buffer_ids, self.is_named)
        if self._request.stored:
            socket.lanes_with_state.discard(lane)
        else:
            socket.lanes_with_state.add(lane)
        with suppress(ConnectionClosed):  # the socket's reader tells the exchange why
            await send_text(socket.connection, body)
        return self.exchange
