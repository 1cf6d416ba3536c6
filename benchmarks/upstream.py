"""A fast fake Responses server, for HTTP and WebSockets. `python -m benchmarks.upstream PORT`

A request's `instructions` say what to send: `deltas=100 gap=0.02`. With no deltas, the reply is in one piece.
"""

import asyncio
import itertools
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import uvloop
from websockets import Frame, Opcode, Request, ServerProtocol

from proxy.guard.leaks.scanner import Scanner
from proxy.wire import sse
from proxy.wire.codec import Json, encode
from proxy.wire.items import message, text_part

MODEL, UNSCANNED_MODEL = "gpt-5.1", "gpt-4.1"
PROSE = (
    "The importer (`load_rows.py`) reads each row, checks `date` and `total`, and writes what it accepts to a table. "
    'Rejected rows go into "rejects.csv", with the reason attached; an operator can mend them: `mend --all`. '
)
TOKENS = [PROSE[start : start + 5] for start in range(0, len(PROSE), 5)]

_ORDERS = re.compile(rb"deltas=(\d+) gap=([\d.]+)")
_STAMP = b"0" * 16


def _response(text: str | None) -> Json:
    item = {"id": "msg_1", "status": "completed", **message("assistant", text_part(text or ""))}
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    usage = {"input_tokens": 9, "output_tokens": 9, "total_tokens": 18, **details}
    ended = (
        {"status": "in_progress", "output": []}
        if text is None
        else {"status": "completed", "output": [item], "usage": usage}
    )
    return {"id": "resp_1", "object": "response", "created_at": 1_798_000_000, "model": MODEL, **ended}


_WHOLE = encode(_response(PROSE))


def _events(deltas: int) -> Iterator[tuple[str, Json]]:
    tokens = list(itertools.islice(itertools.cycle(TOKENS), deltas))
    text, place = "".join(tokens), {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    item = _response(text)["output"][0]
    yield "created", {"response": _response(None)}
    yield "in_progress", {"response": _response(None)}
    yield "output_item.added", {"output_index": 0, "item": item | {"status": "in_progress", "content": []}}
    yield "content_part.added", {**place, "part": text_part("")}
    scanner = Scanner()
    for token in tokens:
        scanner.feed(token)
        # A delta that could begin a leak is held on purpose until the next one, so it carries no time stamp.
        padding = "x" * len(_STAMP) if scanner.clean < scanner.length else _STAMP.decode()
        yield "output_text.delta", {**place, "delta": token, "logprobs": [], "obfuscation": padding}
    yield "output_text.done", {**place, "text": text, "logprobs": []}
    yield "content_part.done", {**place, "part": text_part(text)}
    yield "output_item.done", {"output_index": 0, "item": item}
    yield "completed", {"response": _response(text)}


@cache
def frames(deltas: int) -> list[bytes]:
    return [
        sse.frame(f"response.{kind}", encode({"type": f"response.{kind}", "sequence_number": number, **fields}))
        for number, (kind, fields) in enumerate(_events(deltas))
    ]


@cache
def _chunks(deltas: int, model: str) -> list[bytes]:
    renamed = [frame.replace(MODEL.encode(), model.encode()) for frame in frames(deltas)]
    return [b"%x\r\n%s\r\n" % (len(frame), frame) for frame in renamed] + [b"0\r\n\r\n"]


@cache
def _socket_frames(deltas: int) -> list[bytes]:
    return [Frame(Opcode.TEXT, sse.field(frame, b"data") or b"").serialize(mask=False) for frame in frames(deltas)]


def _orders_in(start: bytes) -> tuple[int, float]:
    orders = _ORDERS.search(start)
    return (int(orders[1]), float(orders[2])) if orders else (0, 0)


async def _stream(writer: asyncio.StreamWriter, pieces: list[bytes], gap: float, closing_pieces: int) -> None:
    if not gap:
        writer.write(b"".join(pieces))
        return
    writer.writelines(pieces[:4])
    for piece in pieces[4:-closing_pieces]:
        await asyncio.sleep(gap)
        writer.write(piece.replace(_STAMP, b"%016d" % (time.monotonic_ns() // 1000)))
    await asyncio.sleep(gap)
    writer.writelines(pieces[-closing_pieces:])


async def _answer_request(head: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    length = re.search(rb"content-length: *(\d+)", head.lower())
    unread = int(length[1]) if length else 0
    start = await reader.readexactly(min(unread, 4096))
    unread -= len(start)
    while unread:
        unread -= len(await reader.readexactly(min(unread, 1 << 16)))
    deltas, gap = _orders_in(start)
    if deltas:
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        await _stream(writer, _chunks(deltas, UNSCANNED_MODEL if UNSCANNED_MODEL.encode() in start else MODEL), gap, 5)
    else:
        opening = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(_WHOLE)
        writer.write(opening + _WHOLE)


async def _serve_socket(data: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    protocol = ServerProtocol(max_size=None)
    while data:
        protocol.receive_data(data)
        for event in protocol.events_received():
            if isinstance(event, Request):
                protocol.send_response(protocol.accept(event))
            elif isinstance(event, Frame) and event.opcode in (Opcode.TEXT, Opcode.CONT):
                if event.opcode is Opcode.TEXT:
                    deltas, gap = _orders_in(bytes(event.data[:4096]))
                if event.fin:
                    await _stream(writer, _socket_frames(deltas), gap, 4)
        writer.writelines(protocol.data_to_send())
        data = b"" if protocol.close_rcvd else await reader.read(1 << 16)


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(EOFError, OSError, RuntimeError):
        while (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"POST"):
            await _answer_request(head, reader, writer)
        await _serve_socket(head, reader, writer)
    writer.close()


async def _main(port: int) -> None:
    await (await asyncio.start_server(_serve, "127.0.0.1", port, backlog=4096)).serve_forever()


if __name__ == "__main__":
    uvloop.run(_main(int(sys.argv[1])))
