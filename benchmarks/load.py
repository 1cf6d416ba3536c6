"""The client: each kind of work, and what it observes."""

import asyncio
import itertools
import re
import time
import urllib.request
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import aiohttp

from benchmarks.upstream import MODEL, PROSE, TOOL, Orders
from proxy.wire.codec import Json, encode

_STAMP = re.compile(rb'"obfuscation": ?"(\d{16})"')
_HEAD_DELTAS = 10  # a message's start may be held on purpose
_DEADLINE_SECONDS = 120
_turn_numbers = itertools.count()


@cache
def body(
    deltas: int = 0, gap: float = 0, *, megabytes: float = 0, orphan: bool = False, parent: str = "", **orders: int
) -> bytes:
    """A history of that size has 2,000 items, and is full of escapes, as source code is."""
    history: list[Json] = [{"role": "user", "content": PROSE}]
    line = '    print("row", row["date"], sep="\\t")\n'
    for number in range(1000 if megabytes else 0):
        output = line * int(megabytes * 1000 / len(encode(line)[1:-1]))
        history += [
            {"type": "function_call", "call_id": f"call_{number}", "name": TOOL, "arguments": '{"path":"a.py"}'},
            {"type": "function_call_output", "call_id": f"call_{number}", "output": output},
        ]
    chain = {"previous_response_id": parent} if parent else {}
    return request_for(Orders(deltas, gap, **orders), history[:-1] if orphan else history, **chain)


@cache
def unanswered_calls(megabytes: int) -> bytes:
    """The history that takes longest to repair for its size: each of its tiny items needs an output."""
    call = {"type": "function_call", "call_id": "call_0000000", "name": TOOL, "arguments": "{}"}
    count = megabytes * 1_000_000 // (len(encode(call)) + 1)
    return request_for(Orders(), [call | {"call_id": f"call_{number:07}"} for number in range(count)])


def request_for(orders: Orders, history: list[Json], **fields: str) -> bytes:
    """It declares a tool, as an agent's does, so the text is scanned for every family's call syntax."""
    tools = [{"type": "function", "name": TOOL, "parameters": {"type": "object"}}]
    request = {"instructions": str(orders), "model": MODEL, "stream": orders.deltas > 0, "tools": tools, **fields}
    return encode(request | {"input": history})


@dataclass
class Load:
    session: aiohttp.ClientSession
    port: int
    failed: int = 0
    latencies_ms: list[float] = field(default_factory=list)
    """From upstream's write of a delta to the client's read of it."""
    first_text_ms: list[float] = field(default_factory=list)
    on_sockets: bool = False
    figures: dict[str, float] = field(default_factory=dict)
    """Any that are particular to one kind of work."""

    async def turn(self, request: bytes) -> None:
        url, sent_at, deltas, recent = f"http://127.0.0.1:{self.port}/v1/responses", time.monotonic(), 0, b""
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(_DEADLINE_SECONDS):
                async for chunk in (self._over_a_socket if self.on_sockets else self._over_http)(url, request):
                    now, recent = time.monotonic(), recent[-50_000:] + chunk
                    for stamp in map(int, _STAMP.findall(chunk) if len(chunk) < 50_000 else ()):
                        deltas += 1
                        if stamp and deltas == 1:
                            self.first_text_ms.append((now - sent_at) * 1000)
                        if stamp and deltas > _HEAD_DELTAS:
                            self.latencies_ms.append(now * 1000 - stamp / 1000)
        self.failed += b'"total_tokens"' not in recent

    async def _over_http(self, url: str, request: bytes) -> AsyncIterator[bytes]:
        headers = {"x-turn": str(next(_turn_numbers))}
        async with self.session.post(url, data=request, headers=headers, raise_for_status=True) as response:
            async for chunk in response.content.iter_any():
                yield chunk

    async def _over_a_socket(self, url: str, request: bytes) -> AsyncIterator[bytes]:
        async with self.session.ws_connect(url, max_msg_size=0) as socket:
            await socket.send_str('{"type":"response.create",' + request[1:].decode())
            async for message in socket:
                yield message.data.encode()
                if '"response.completed"' in message.data or message.data.startswith('{"type":"error"'):
                    break

    async def timed_turn(self, request: bytes) -> float:
        """Returns its milliseconds."""
        sent_at = time.monotonic()
        await self.turn(request)
        return (time.monotonic() - sent_at) * 1000

    async def large_turn(self, request: bytes) -> None:
        """It is sent from a thread, so that it does not delay this process's other reads."""
        post = urllib.request.Request(f"http://127.0.0.1:{self.port}/v1/responses", request, dict(self.session.headers))
        reply = await asyncio.to_thread(urllib.request.build_opener(urllib.request.ProxyHandler({})).open, post)
        reply.close()

    async def one_by_one(self, request: bytes, turns: int) -> None:
        for _ in range(turns):
            await self.turn(request)

    async def at_once(self, request: bytes, streams: int, opened_within: float) -> None:
        async def after(delay: float) -> None:
            await asyncio.sleep(delay)
            await self.turn(request)

        await asyncio.gather(*(after(opened_within * number / streams) for number in range(streams)))
