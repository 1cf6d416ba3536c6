"""A fast fake Responses server. `python -m benchmarks.upstream PORT`

A request's `instructions` say what to send: `deltas=100 gap=0.02`. With no deltas, the reply is in one piece.
"""

import asyncio
import itertools
import re
import sys
import time
from collections.abc import Iterator
from functools import cache

import uvloop

from proxy.wire import sse
from proxy.wire.codec import Json, encode
from proxy.wire.items import message, text_part

MODEL, UNSCANNED_MODEL = "gpt-5.1", "gpt-4.1"
PROSE = (
    "The importer reads each row, checks the date column, and writes what it accepts to a staging table. "
    "Rejected rows go into another file with the reason attached, so that an operator can mend them later. "
)
TOKENS = [f" {word}" for word in PROSE.split()]
# These could begin a leak, and are held on purpose until the next one. They carry no time stamp.
HELD_TOKENS = {" to", " a", " an"}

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


def _events(deltas: int) -> Iterator[tuple[str, Json]]:
    tokens = list(itertools.islice(itertools.cycle(TOKENS), deltas))
    text, place = "".join(tokens), {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    item = _response(text)["output"][0]
    yield "created", {"response": _response(None)}
    yield "in_progress", {"response": _response(None)}
    yield "output_item.added", {"output_index": 0, "item": item | {"status": "in_progress", "content": []}}
    yield "content_part.added", {**place, "part": text_part("")}
    for token in tokens:
        padding = "x" * len(_STAMP) if token in HELD_TOKENS else _STAMP.decode()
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


async def _read_orders(reader: asyncio.StreamReader) -> tuple[int, float, str]:
    length = re.search(rb"content-length: *(\d+)", (await reader.readuntil(b"\r\n\r\n")).lower())
    unread = int(length[1]) if length else 0
    start = await reader.readexactly(min(unread, 4096))
    unread -= len(start)
    while unread:
        unread -= len(await reader.readexactly(min(unread, 1 << 16)))
    orders = _ORDERS.search(start)
    model = UNSCANNED_MODEL if UNSCANNED_MODEL.encode() in start else MODEL
    return (int(orders[1]), float(orders[2]), model) if orders else (0, 0, model)


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    whole = encode(_response(PROSE))
    try:
        while True:
            deltas, gap, model = await _read_orders(reader)
            if not deltas:
                writer.write(
                    b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s"
                    % (len(whole), whole)
                )
                continue
            chunks = _chunks(deltas, model)
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
            if not gap:
                writer.write(b"".join(chunks))
                continue
            writer.writelines(chunks[:4])
            for chunk in chunks[4:-5]:
                await asyncio.sleep(gap)
                writer.write(chunk.replace(_STAMP, b"%016d" % (time.monotonic_ns() // 1000)))
            await asyncio.sleep(gap)
            writer.writelines(chunks[-5:])
    except (EOFError, OSError, RuntimeError):
        writer.close()


async def _main(port: int) -> None:
    await (await asyncio.start_server(_serve, "127.0.0.1", port, backlog=4096)).serve_forever()


if __name__ == "__main__":
    uvloop.run(_main(int(sys.argv[1])))
