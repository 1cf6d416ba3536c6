"""The client's socket."""

from contextlib import suppress
from typing import NamedTuple

from starlette.types import Receive, Send
from websockets.frames import EXTERNAL_CLOSE_CODES, CloseCode

from proxy.drivers.parts import ReplyHead
from proxy.upstream.headers import Headers

Frame = str | bytes


class Close(NamedTuple):
    code: int
    reason: str = ""

    @classmethod
    def mirroring(cls, code: int | None, reason: str | None) -> "Close":
        """Some codes only describe a close, and may not be sent."""
        if code and (code in EXTERNAL_CLOSE_CODES or 3000 <= code < 5000):
            return cls(code, reason or "")
        return cls(CloseCode.NORMAL_CLOSURE if code == CloseCode.NO_STATUS_RCVD else CloseCode.INTERNAL_ERROR)


SHUTTING_DOWN = Close(CloseCode.SERVICE_RESTART, "Turnguard is shutting down")
UPSTREAM_GONE = Close(CloseCode.INTERNAL_ERROR, "Turnguard has lost its socket to upstream")


class ClientSocket:
    def __init__(self, receive: Receive, send: Send) -> None:
        self.closed: Close | None = None
        self._receive = receive
        self._send = send

    async def accept(self, subprotocol: str | None, headers: Headers) -> None:
        await self._receive()  # the handshake itself
        with suppress(OSError):
            await self._send({"type": "websocket.accept", "subprotocol": subprotocol, "headers": headers})

    async def deny(self, reply: ReplyHead) -> None:
        with suppress(OSError):
            await self._send(
                {"type": "websocket.http.response.start", "status": reply.status, "headers": reply.headers}
            )
            await self._send({"type": "websocket.http.response.body", "body": reply.body})

    async def receive(self) -> Frame | None:
        """None once the socket is closed, by either side."""
        message = await self._receive()
        if message["type"] == "websocket.disconnect":
            self.closed = self.closed or Close.mirroring(message.get("code"), message.get("reason"))
            return None
        frame: Frame = message["text"] if "text" in message else message["bytes"]
        return frame

    async def send(self, frame: Frame) -> None:
        """A frame for a client that has gone is dropped. Whoever is receiving learns of that, and ends the rest."""
        if not self.closed:
            try:
                await self._send({"type": "websocket.send", "text" if type(frame) is str else "bytes": frame})
            except (OSError, RuntimeError):  # uvicorn raises the second if it has begun to close the socket itself
                return

    async def close(self, close: Close) -> None:
        if not self.closed:
            self.closed = close
            with suppress(OSError, RuntimeError):
                await self._send({"type": "websocket.close", "code": int(close.code), "reason": close.reason})
