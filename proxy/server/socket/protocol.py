"""uvicorn's WebSocket protocol, with the memory of large frames bounded and a shutdown that waits for turns."""

import asyncio
from contextlib import suppress
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets import State, http11

from proxy.turn.memory import MemoryBudget, MemoryShare
from proxy.wire.errors import Refused

_LARGE_FRAME_BYTES = 64 * 1024

# A header that passes over HTTP must pass in a handshake too. The library's own limit is 8 KiB.
http11.MAX_LINE_LENGTH = 64 * 1024


class SocketProtocol(WebSocketsSansIOProtocol):
    """A frame counts towards MAX_BUFFERED_BYTES while it arrives.

    A frame that finds no room cannot be refused until it has been read. So it waits for the *overdraft*, a lock that
    lets one such frame at a time be read beyond the limit.
    """

    def __init__(self, memory: MemoryBudget, **options: Any) -> None:
        super().__init__(**options)
        self._memory = memory
        self._share = MemoryShare(memory)
        self._arrived_bytes = 0
        self._waiting_for_room: asyncio.Task[None] | None = None
        self._has_overdraft = False

    @property
    def _cost(self) -> int:
        """A frame is unmasked into a copy, and then becomes text, of up to four bytes a character."""
        return 6 * self._arrived_bytes

    def data_received(self, data: bytes) -> None:
        self._arrived_bytes += len(data)
        super().data_received(data)
        if self._arrived_bytes <= _LARGE_FRAME_BYTES or self._has_overdraft:
            return
        if self._share.can_be(self._cost):
            self._share.resize(self._cost)
        elif not self.transport.is_closing():
            self.transport.pause_reading()
            self._waiting_for_room = self.loop.create_task(self._wait_for_room())

    def send_receive_event_to_app(self) -> None:
        was_large = self._arrived_bytes > _LARGE_FRAME_BYTES
        self._arrived_bytes = 0
        super().send_receive_event_to_app()
        if was_large and self.conn.state is State.OPEN:
            # The parser keeps its last frame until another comes. The pong to this ping frees the large one.
            self.conn.send_ping(b"")
            self.transport.write(b"".join(self.conn.data_to_send()))

    async def receive(self) -> Any:
        """The session asks for a frame only when it has dealt with the last, so that one's memory is free by now."""
        if self._arrived_bytes <= _LARGE_FRAME_BYTES and self.queue.empty():
            self._return_overdraft()
        message = await super().receive()
        self._share.resize(0)
        return message

    def connection_lost(self, exc: Exception | None) -> None:
        if self._waiting_for_room:
            self._waiting_for_room.cancel()
        self._share.resize(0)
        self._return_overdraft()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """uvicorn would close the socket under its open turns. Its session closes it once they have ended."""

    async def _wait_for_room(self) -> None:
        try:
            await self._share.reserve(self._cost)
        except Refused:
            self._has_overdraft = await self._memory.overdraft.acquire()
        with suppress(RuntimeError):  # the transport is closing
            self.transport.resume_reading()

    def _return_overdraft(self) -> None:
        if self._has_overdraft:
            self._has_overdraft = False
            self._memory.overdraft.release()
