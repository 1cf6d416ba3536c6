"""A fast fake Responses server, for HTTP and WebSockets. `python -m benchmarks.upstream PORT`

A request's `instructions` hold its `Orders`. Any GET is told the most requests that one turn has made.
"""

import asyncio
import json
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import uvloop
from websockets import Frame, Opcode, Request, ServerProtocol

from proxy.guard.leaks.scanner import Scanner
from proxy.wire import sse
from proxy.wire.codec import Json, encode
from proxy.wire.items import message, text_part

MODEL, TOOL = "gpt-5.1", "read"
PROSE = (
    "The importer (`load_rows.py`) reads each row, checks `date` and `total`, and writes what it accepts to a table. "
    'Rejected rows go into "rejects.csv", with the reason attached; an operator can mend them: `mend --all`. '
)

_ORDERS = re.compile(rb"orders=([\d.,]+)")
_TURN = re.compile(rb"x-turn: (\d+)")
_STAMP = b"0" * 16


class Orders(NamedTuple):
    deltas: int = 0
    """With none, the reply is in one piece."""
    gap: float = 0
    """Seconds before each delta. With no gap, they are written in one burst."""
    pause: float = 0
    """Seconds for which the item stays open after a burst."""
    piece: int = 5
    """Characters in a delta."""
    skip: int = 0
    """Characters left off the start of the prose."""
    calls: int = 0
    """1 if the prose is a call's arguments."""
    outage: float = 0
    """Seconds of 503, counted from the first request with these orders."""

    def __str__(self) -> str:
        return "orders=" + ",".join(map(str, self))

    @classmethod
    def found_in(cls, data: bytes) -> "Orders":
        found = _ORDERS.search(data)
        return cls(*json.loads(b"[%s]" % found[1])) if found else cls()


def _response(item: Json | None) -> Json:
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    usage = {"input_tokens": 9, "output_tokens": 9, "total_tokens": 18, **details}
    ended = {"status": "completed", "output": [item], "usage": usage} if item else {}
    begun = {"status": "in_progress", "output": []}
    return {"id": "resp_1", "object": "response", "created_at": 1_798_000_000, "model": MODEL, **begun, **ended}


def _message(text: str) -> Json:
    return {"id": "msg_1", "status": "completed", **message("assistant", text_part(text))}


def _message_events(text: str, piece: int) -> Iterator[tuple[str, Json]]:
    item, place = _message(text), {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    yield "output_item.added", {"output_index": 0, "item": item | {"status": "in_progress", "content": []}}
    yield "content_part.added", {**place, "part": text_part("")}
    scanner = Scanner()
    for start in range(0, len(text), piece):
        scanner.feed(token := text[start : start + piece])
        # A delta that could begin a leak is held on purpose until the next one, so it carries no time stamp.
        padding = "x" * len(_STAMP) if scanner.clean < scanner.length else _STAMP.decode()
        yield "output_text.delta", {**place, "delta": token, "logprobs": [], "obfuscation": padding}
    yield "output_text.done", {**place, "text": text, "logprobs": []}
    yield "content_part.done", {**place, "part": text_part(text)}
    yield "output_item.done", {"output_index": 0, "item": item}
    yield "completed", {"response": _response(item)}


def _call_events(text: str, piece: int) -> Iterator[tuple[str, Json]]:
    arguments, place = json.dumps({"text": text}), {"item_id": "fc_1", "output_index": 0}
    item = {"id": "fc_1", "type": "function_call", "call_id": "call_1", "name": TOOL}
    yield "output_item.added", {"output_index": 0, "item": item | {"status": "in_progress", "arguments": ""}}
    for start in range(0, len(arguments), piece):
        yield "function_call_arguments.delta", {**place, "delta": arguments[start : start + piece]}
    item |= {"status": "completed", "arguments": arguments}
    yield "function_call_arguments.done", {**place, "arguments": arguments}
    yield "output_item.done", {"output_index": 0, "item": item}
    yield "completed", {"response": _response(item)}


def frames(orders: Orders) -> list[bytes]:
    length = orders.deltas * orders.piece
    text = (PROSE * (length // len(PROSE) + 2))[orders.skip :][:length]
    opening = [(kind, {"response": _response(None)}) for kind in ("created", "in_progress")]
    events = [*opening, *(_call_events if orders.calls else _message_events)(text, orders.piece)]
    return [
        sse.frame(f"response.{kind}", encode({"type": f"response.{kind}", "sequence_number": number, **fields}))
        for number, (kind, fields) in enumerate(events)
    ]


@cache
def _chunks(orders: Orders) -> list[bytes]:
    *most, last = (b"%x\r\n%s\r\n" % (len(frame), frame) for frame in frames(orders))
    return [*most, last + b"0\r\n\r\n"]


@cache
def _socket_frames(orders: Orders) -> list[bytes]:
    return [Frame(Opcode.TEXT, sse.field(frame, b"data") or b"").serialize(mask=False) for frame in frames(orders)]


def _in_one_piece(status: bytes, body: Json) -> bytes:
    data = encode(body)
    return b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (status, len(data), data)


_WHOLE = _in_one_piece(b"200 OK", _response(_message(PROSE)))
_OVERLOADED = _in_one_piece(b"503 Service Unavailable", {"error": {"message": "Overloaded.", "type": "server_error"}})


async def _stream(writer: asyncio.StreamWriter, pieces: list[bytes], orders: Orders) -> None:
    opening, deltas, closing = pieces[:4], pieces[4:-4], pieces[-4:]
    if orders.gap:
        writer.writelines(opening)
        for piece in deltas:
            await asyncio.sleep(orders.gap)
            writer.write(piece.replace(_STAMP, b"%016d" % (time.monotonic_ns() // 1000)))
    else:
        writer.write(b"".join(opening + deltas))
    if orders.gap or orders.pause:
        await asyncio.sleep(orders.gap or orders.pause)
    writer.writelines(closing)


class _Server:
    def __init__(self) -> None:
        self._requests: Counter[bytes] = Counter()
        self._first_seen_at: dict[Orders, float] = {}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(EOFError, OSError, RuntimeError):
            while b"upgrade: websocket" not in (head := await reader.readuntil(b"\r\n\r\n")).lower():
                if head.startswith(b"POST"):
                    self._requests.update(_TURN.findall(head))
                    await self._answer(await _read_orders(head, reader), writer)
                else:
                    most = max(self._requests.values(), default=0)
                    writer.write(_in_one_piece(b"200 OK", {"most_requests": most, "data": [{"id": MODEL}]}))
            await _serve_socket(head, reader, writer)
        writer.close()

    async def _answer(self, orders: Orders, writer: asyncio.StreamWriter) -> None:
        now = time.monotonic()
        if now < self._first_seen_at.setdefault(orders, now) + orders.outage:
            writer.write(_OVERLOADED)
        elif orders.deltas:
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
            await _stream(writer, _chunks(orders), orders)
        else:
            writer.write(_WHOLE)


async def _read_orders(head: bytes, reader: asyncio.StreamReader) -> Orders:
    """A large body is read in pieces, and only its two ends are searched."""
    length = re.search(rb"content-length: *(\d+)", head.lower())
    unread = int(length[1]) if length else 0
    start = end = await reader.readexactly(min(unread, 4096))
    unread -= len(start)
    while unread:
        end = await reader.readexactly(min(unread, 1 << 16))
        unread -= len(end)
    return Orders.found_in(start + end)


async def _serve_socket(data: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    protocol = ServerProtocol(max_size=None)
    while data:
        protocol.receive_data(data)
        for event in protocol.events_received():
            if isinstance(event, Request):
                protocol.send_response(protocol.accept(event))
            elif isinstance(event, Frame) and event.opcode in (Opcode.TEXT, Opcode.CONT):
                if event.opcode is Opcode.TEXT:
                    orders = Orders.found_in(bytes(event.data[:4096]))
                if event.fin:
                    await _stream(writer, _socket_frames(orders), orders)
        writer.writelines(protocol.data_to_send())
        data = b"" if protocol.close_rcvd else await reader.read(1 << 16)


async def _main(port: int) -> None:
    await (await asyncio.start_server(_Server().serve, "127.0.0.1", port, backlog=4096)).serve_forever()


if __name__ == "__main__":
    uvloop.run(_main(int(sys.argv[1])))
