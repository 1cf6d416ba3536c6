"""The client's socket, and one turn's view of it."""

import asyncio
from contextlib import suppress

from msgspec import Raw
from starlette.websockets import WebSocket, WebSocketDisconnect

from proxy.guard.failures import socket_error_fields
from proxy.record.record import Record
from proxy.turn.peers import LastPart
from proxy.upstream.interface import Reply
from proxy.upstream.socket.connection import Close, Frame
from proxy.wire import events
from proxy.wire.events import Event

# uvicorn raises RuntimeError if it has begun to close the socket itself.
_GONE = (WebSocketDisconnect, OSError, RuntimeError)


class ClientSocket:
    """A frame for a client that has gone is dropped. Only `receive` reports that the client has gone."""

    def __init__(self, websocket: WebSocket) -> None:
        self.closed: Close | None = None
        self._websocket = websocket

    async def receive(self) -> Frame | None:
        """None once the socket is closed, by either side."""
        message = await self._websocket.receive()
        if message["type"] == "websocket.disconnect":
            self.closed = self.closed or Close.mirroring(message.get("code"), message.get("reason"))
            return None
        frame: Frame = message["text"] if "text" in message else message["bytes"]
        return frame

    async def send(self, frame: Frame) -> None:
        if self.closed:
            return
        field = "text" if type(frame) is str else "bytes"
        try:
            await self._websocket.send({"type": "websocket.send", field: frame})
        except _GONE:
            return

    async def close(self, close: Close) -> None:
        if not self.closed:
            self.closed = close
            with suppress(*_GONE):
                await self._websocket.close(int(close.code), close.reason)


class LaneClient:
    """The client of one turn, on its lane of the socket."""

    def __init__(self, socket: ClientSocket, lane: str, *, wants_record: bool) -> None:
        self.interrupted = asyncio.Event()
        self.response_id = ""
        """The id that the client has been shown."""
        self.ending: Event | None = None
        """The last event that the client got, once the turn has ended."""
        self._socket = socket
        self._lane = lane
        self._wants_record = wants_record

    async def send(self, reply: Reply | None, frames: list[bytes], record: Record | None) -> None:
        for frame in frames:
            if not self.response_id and b'"response"' in frame:
                self.response_id = events.from_socket(frame).named_response
            await self._socket.send(frame.decode())

    def status_after(self, last_part: LastPart | None) -> int | None:
        """The status of the error frame, or else 200, so that the records of both transports read alike."""
        if last_part is None:
            return None
        ending = _ending_of(last_part)
        if ending is None or ending.type not in events.ERRORS:
            return 200
        status = ending.payload().get("status")
        return status if isinstance(status, int) else None

    async def end(self, last_part: LastPart, record: Record | None) -> None:
        """An observed turn that has lost its upstream has no ending, and the proxy adds none."""
        self.ending = _ending_of(last_part)
        if self.ending is None:
            return
        last_events = [self.ending]
        if record and self._wants_record:
            last_events.insert(0, events.write("turnguard.record", record=Raw(record.json())))
        last_frames = [events.to_socket(event, self._lane) for event in last_events]
        await self.send(None, [*last_part.frames[:-1], *last_frames], record)


def _ending_of(last_part: LastPart) -> Event | None:
    if last_part.frames:
        return events.from_socket(last_part.frames[-1])
    if last_part.problem:
        return events.write(events.ERROR, sequence_number=0, **socket_error_fields(last_part.problem))
    return None
