"""Crowds of turns against a distant PostgreSQL: `python -m benchmarks.postgres [DELAY_MS [CHAINED [RETRIED]]]`.

A relay delays each direction of a throwaway database. One proxy retries a crowd of turns, which makes it write their id
mappings. A second one, just started, then gets a crowd of turns that chain to those responses.
"""
# The tests' helpers have no annotations.
# mypy: allow-untyped-calls

import asyncio
import itertools
import json
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import aiohttp
from aiohttp import web

from benchmarks.contenders import TURNGUARD, started
from benchmarks.upstream import MODEL
from proxy.wire.codec import Json
from tests.record.postgres import Postgres
from tests.support import script


async def _delayed(delay: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            loop.call_later(delay, writer.write, data)
    loop.call_later(delay, writer.close)


async def _relay(port: int, delay: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    with suppress(asyncio.CancelledError):
        await asyncio.gather(_delayed(delay, reader, far_writer), _delayed(delay, far_reader, writer))


@asynccontextmanager
async def _upstream() -> AsyncIterator[int]:
    """It cuts each task's first response behind its preamble, and knows only the responses that it completed."""
    tried: set[str] = set()
    completed: set[str] = set()

    async def answer(request: web.Request) -> web.Response:
        body = await request.json()
        if parent := body.get("previous_response_id"):
            if parent not in completed:
                return web.json_response(
                    script.error_body("No such response.", "previous_response_not_found"), status=400
                )
            events = script.stream(script.say())
        elif body["instructions"] in tried:
            events = script.stream(*script.real_turn())
            completed.add(events[-1]["response"]["id"])
        else:
            tried.add(body["instructions"])
            events = script.unfinished(*script.real_turn())
        return web.Response(body=script.sse(events), content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/v1/responses", answer)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    yield runner.addresses[0][1]
    await runner.cleanup()


async def _crowd(name: str, port: int, requests: list[Json]) -> list[str]:
    """Sends them all at once, and returns the ids of the responses that completed."""

    async def turn(request: Json) -> list[str]:
        body = {"model": MODEL, "stream": True, "tools": script.TOOLS, "input": "Go on.", **request}
        try:
            async with session.post(f"http://127.0.0.1:{port}/v1/responses", json=body) as response:
                lines = (await response.text()).splitlines()
        except aiohttp.ClientError:
            return []
        events = (json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:"))
        return [event["response"]["id"] for event in events if event["type"] == "response.completed"]

    began = time.monotonic()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        ids = list(itertools.chain(*await asyncio.gather(*map(turn, requests))))
    print(f"{name:32}{len(ids):5} of {len(requests)} completed in {time.monotonic() - began:.1f} s")
    return ids


async def main(delay_ms: int = 10, chained: int = 200, retried: int = 150) -> None:
    with ExitStack() as stack:
        database, folder = Postgres(), Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback(database.remove)
        relay = await asyncio.start_server(partial(_relay, database.port, delay_ms / 1000), "127.0.0.1", 0)
        url = database.new_database().replace(f":{database.port}/", f":{relay.sockets[0].getsockname()[1]}/")
        async with _upstream() as upstream_port:

            async def new_proxy() -> int:
                proxy = started(TURNGUARD, folder, upstream_port, ("--ledger", url))
                return (await asyncio.to_thread(stack.enter_context, proxy)).port

            writer = await new_proxy()
            ids = await _crowd("retried, cold", writer, [{"instructions": f"cold {n}"} for n in range(retried)])
            reader = await new_proxy()
            await _crowd("chained on another proxy, cold", reader, _chained_to(ids, chained))
            ids = await _crowd("retried, warm", writer, [{"instructions": f"warm {n}"} for n in range(retried)])
            await _crowd("chained on another proxy, warm", reader, _chained_to(ids, chained))


def _chained_to(ids: list[str], count: int) -> list[Json]:
    return [{"previous_response_id": parent} for parent in itertools.islice(itertools.cycle(ids), count)]


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
