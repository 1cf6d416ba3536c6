"""Peak memory of a fresh proxy under each crowd, beside the manual's bound: `python -m benchmarks.memory`."""

import asyncio
import resource
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import click
import uvloop

from benchmarks.contenders import STOCK_SOCKETS, TURNGUARD, started
from benchmarks.load import Load, body, request_for
from benchmarks.upstream import Orders
from proxy.settings import Settings
from proxy.wire.codec import Json, encode

MIB = 1024 * 1024
DEFAULTS: dict[str, int] = {}
MANIFEST = {"max_buffered_bytes": 128 * MIB, "max_body_bytes": 24 * MIB, "max_held_bytes": 16 * MIB}
SMALL_BUDGET = {"max_buffered_bytes": 32 * MIB, "max_body_bytes": MIB}
MIDDLE_BUDGET = {"max_buffered_bytes": 128 * MIB, "max_body_bytes": MIB}
LONG = "word " * 2000
SHORT = "word " * 14
EMOJI = "word 🙂 " * 1000
THREE_SECONDS = Orders(10, 0.3)

Run = Callable[[Load], Awaitable[None]]


def large(mebibytes: int, text: str, *, orphan: bool = False, orders: Orders = THREE_SECONDS) -> bytes:
    item: Json = {"role": "user", "content": text}
    history = [item] * (mebibytes * MIB // (len(encode(item)) + 1))
    unanswered = [{"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}] if orphan else []
    return request_for(orders, history + unanswered)


def large_turns(turns: int, mebibytes: int, text: str, *, orphan: bool = False) -> Run:
    return lambda load: load.at_once(large(mebibytes, text, orphan=orphan), turns, 0)


async def held_calls(load: Load) -> None:
    await load.at_once(body(20_000, piece=4, calls=1, pause=10), 30, 0)


async def long_answers(load: Load) -> None:
    await load.at_once(body(2000, piece=1000, pause=10), 40, 0)


async def broken_requests(load: Load) -> None:
    """Every other client hangs up before its last byte, and the rest once the reply has begun."""
    request = large(9, LONG)
    head = b"POST /v1/responses HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: %d\r\n\r\n" % len(request)
    for is_whole in (False, True) * 100:
        reader, writer = await asyncio.open_connection("127.0.0.1", load.port)
        writer.writelines([head, request if is_whole else request[:-1]])
        await writer.drain()
        if is_whole:
            load.failed += not (await reader.readline()).startswith(b"HTTP/1.1 200")
        writer.close()
        await writer.wait_closed()


async def idle_sockets(load: Load) -> None:
    """Each has one large turn, and then stays open, as an agent's does while its user reads."""
    frame, sockets = '{"type":"response.create",' + large(5, LONG, orders=Orders(10))[1:].decode(), []
    for _ in range(60):
        sockets.append(socket := await load.session.ws_connect(f"http://127.0.0.1:{load.port}/v1/responses"))
        await socket.send_str(frame)
        while (kind := (await socket.receive_json())["type"]) not in ("response.completed", "error"):
            pass
        load.failed += kind == "error"


@dataclass
class Crowd:
    title: str
    run: Run
    settings: tuple[dict[str, int], ...] = (MANIFEST,)
    on_sockets: bool = False
    contenders: tuple[str, ...] = (TURNGUARD,)


THREE_BUDGETS = (DEFAULTS, MIDDLE_BUDGET, SMALL_BUDGET)
BOTH_PROTOCOLS = (TURNGUARD, STOCK_SOCKETS)
CROWDS = {
    "outage": Crowd(
        "1,000 turns that meet a 10 s outage", lambda load: load.at_once(body(20, 0.4, outage=10), 1000, 1), (DEFAULTS,)
    ),
    "calls": Crowd("30 held calls of 80 KB, in 4-character deltas", held_calls, THREE_BUDGETS),
    "answers": Crowd("40 answers of 2 MB", long_answers, THREE_BUDGETS),
    "large": Crowd("48 turns of 9 MiB", large_turns(48, 9, LONG)),
    "repaired": Crowd("48 repairs of 9 MiB", large_turns(48, 9, LONG, orphan=True)),
    "emoji": Crowd("12 repairs of 23 MiB, with emoji", large_turns(12, 23, EMOJI, orphan=True)),
    "items": Crowd("12 repairs of 23 MiB, in 100-byte items", large_turns(12, 23, SHORT, orphan=True)),
    "frames": Crowd(
        "48 repairs of 9 MiB, on sockets",
        large_turns(48, 9, LONG, orphan=True),
        on_sockets=True,
        contenders=BOTH_PROTOCOLS,
    ),
    "emoji-frames": Crowd(
        "12 repairs of 23 MiB, with emoji, on sockets",
        large_turns(12, 23, EMOJI, orphan=True),
        on_sockets=True,
        contenders=BOTH_PROTOCOLS,
    ),
    "idle": Crowd("60 idle sockets, each after a turn of 5 MiB", idle_sockets, contenders=BOTH_PROTOCOLS),
    "broken": Crowd("200 requests of 9 MiB that break off, one by one", broken_requests),
    "closed": Crowd("5,000 sockets, one by one", lambda load: load.one_by_one(body(10), 5000), on_sockets=True),
    "closed-large": Crowd(
        "100 sockets with a turn of 9 MiB, one by one",
        lambda load: load.one_by_one(large(9, LONG, orders=Orders(10)), 100),
        on_sockets=True,
    ),
}


def allowed_megabytes(chosen: dict[str, int]) -> float:
    """The bound that docs/settings.md gives."""
    settings = Settings.model_construct().model_copy(update=chosen)
    return 100 + (settings.max_buffered_bytes + 9 * settings.max_body_bytes) / 1e6


async def failures_and_requests(crowd: Crowd, port: int, upstream_port: int) -> tuple[int, int]:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await crowd.run(load := Load(session, port, on_sockets=crowd.on_sockets))
        async with session.get(f"http://127.0.0.1:{upstream_port}") as counts:
            return load.failed, (await counts.json())["most_requests"]


def measure(crowd: Crowd, name: str, settings: dict[str, int]) -> list[object]:
    flags = tuple(f"--{setting.replace('_', '-')}={value}" for setting, value in settings.items())
    with (
        TemporaryDirectory() as folder,
        started("upstream", Path(folder)) as upstream,
        started(name, Path(folder), upstream.port, flags) as proxy,
    ):
        failed, requests = uvloop.run(failures_and_requests(crowd, proxy.port, upstream.port))
        return [crowd.title, name, round(proxy.peak_megabytes()), round(allowed_megabytes(settings)), failed, requests]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CROWDS)))
def main(names: tuple[str, ...]) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    click.echo(f"| Crowd | Proxy | Peak MB | Allowed MB | Failed | Most HTTP requests of a turn |\n{'|---' * 6}|")
    for crowd in (CROWDS[name] for name in names or CROWDS):
        for settings in crowd.settings:
            for name in crowd.contenders:
                click.echo(f"| {' | '.join(map(str, measure(crowd, name, settings)))} |")


if __name__ == "__main__":
    main()
