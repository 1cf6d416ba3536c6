"""Runs every kind of work through every proxy, in interleaved rounds, and prints the medians. See `benchmarks/run`."""

import asyncio
import statistics
import urllib.request
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import click
import uvloop

from benchmarks.contenders import DIRECT, GATEWAYS, KEY, TURNGUARD, Running, installed, started
from benchmarks.load import Load, body

Figures = dict[str, float]


async def _beside_a_large_body(load: Load, megabytes: int, *, orphan: bool) -> None:
    request = body(megabytes=megabytes, orphan=orphan)

    def post() -> None:  # in a thread, so that sending does not delay this process's own reads
        url, headers = f"http://127.0.0.1:{load.port}/v1/responses", dict(load.session.headers)
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            urllib.request.Request(url, request, headers)
        ).close()

    streams = asyncio.create_task(load.at_once(body(150, 0.02), 20, 0.02))
    await asyncio.sleep(0.5)
    load.latencies_ms.clear()
    for _ in range(100 // megabytes):
        await asyncio.to_thread(post)
    await asyncio.sleep(0.05)
    meanwhile = list(load.latencies_ms)
    await streams
    load.latencies_ms = meanwhile


@dataclass
class Work:
    title: str
    run: Callable[[Load], Awaitable[None]]
    units: int
    unit: str = "turn"
    with_gateways: bool = True
    fresh: bool = False
    """Whether each proxy is started anew, so that its memory is this work's alone."""
    on_sockets: bool = False
    flags: tuple[str, ...] = ()
    """For Turnguard, if it is started anew."""

    def contenders(self, installed: list[str]) -> list[str]:
        gateways = () if self.with_gateways and not self.on_sockets else GATEWAYS
        return [name for name in installed if name not in gateways and not (self.on_sockets and name == "nginx")]


WORK = {
    "small": Work("small turn, not streamed", lambda load: load.one_by_one(body(), 500), 500),
    "chained": Work(
        "small turn with previous_response_id",
        lambda load: load.one_by_one(body(parent="resp_1"), 500),
        500,
        with_gateways=False,
    ),
    "paced": Work(
        "50 streams at 50 events a second", lambda load: load.at_once(body(150, 0.02), 50, 0.02), 7500, "event"
    ),
    "burst": Work("2,000 deltas in one burst", lambda load: load.one_by_one(body(2000), 30), 60_000, "event"),
    "history": Work("10 MB history of 2,000 items", lambda load: load.one_by_one(body(megabytes=10), 5), 5),
    "light": Work(
        "20 streams at 50 events a second", lambda load: load.at_once(body(150, 0.02), 20, 0.02), 3000, "event"
    ),
    "many": Work(
        "1,000 streams at once", lambda load: load.at_once(body(20, 0.4), 1000, 1), 20_000, "event", False, True
    ),
    "sockets": Work(
        "50 sockets at 50 events a second",
        lambda load: load.at_once(body(150, 0.02), 50, 0.02),
        7500,
        "event",
        on_sockets=True,
    ),
    "many-sockets": Work(
        "1,000 sockets at once",
        lambda load: load.at_once(body(20, 0.4), 1000, 3),
        20_000,
        "event",
        fresh=True,
        on_sockets=True,
    ),
    "first-word": Work(
        "short streams of ordinary prose, one by one",
        lambda load: load.one_by_one(body(14, 0.02), 2),
        28,
        "event",
        with_gateways=False,
    ),
    "held-start": Work(
        "20 streams that start in lower case",
        lambda load: load.at_once(body(30, 0.02, skip=4), 20, 0.02),
        600,
        "event",
        with_gateways=False,
    ),
    "short-head": Work(
        "the same with LEAK_HEAD_CHARS=5",
        lambda load: load.at_once(body(30, 0.02, skip=4), 20, 0.02),
        600,
        "event",
        with_gateways=False,
        fresh=True,
        flags=("--leak-head-chars", "5"),
    ),
    **{
        f"beside-{size}{'-repaired' * orphan}": Work(
            f"20 streams beside {size} MB bodies{' that need repair' * orphan}",
            lambda load, size=size, orphan=orphan: _beside_a_large_body(load, size, orphan=orphan),  # type: ignore[misc]
            1,
            "round",
            with_gateways=False,
        )
        for size in (10, 100)
        for orphan in (False, True)
    },
}


async def _measure(work: Work, proxy: Running, upstream_port: int) -> Figures:
    routing = {"x-portkey-provider": "openai", "x-portkey-custom-host": f"http://127.0.0.1:{upstream_port}/v1"}
    headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json", **routing}
    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:
        await Load(session, proxy.port).one_by_one(body(20), 3)  # warms up
        load = Load(session, proxy.port, on_sockets=work.on_sockets)
        await asyncio.sleep(0.2)
        proxy.forget_peak()
        before = proxy.cpu_seconds()
        await work.run(load)
        await asyncio.sleep(0.2)  # for what a proxy does after replying, such as writing its ledger
    figures = {
        f"CPU µs/{work.unit}": (proxy.cpu_seconds() - before) * 1e6 / work.units,
        "peak MB": proxy.peak_megabytes(),
        "failed": load.failed,
    }
    if len(load.latencies_ms) > 1:
        percentiles = statistics.quantiles(load.latencies_ms, n=100, method="inclusive")
        figures |= {"p50 ms": percentiles[49], "p99 ms": percentiles[98], "max ms": max(load.latencies_ms)}
        figures["first text ms"] = statistics.median(load.first_text_ms)
    return figures


def _report(work: Work, rounds: dict[str, list[Figures]]) -> None:
    def summed_up(name: str, column: str) -> float:
        values = [figures[column] for figures in rounds[name] if column in figures]
        return sum(values) if column == "failed" else statistics.median(values or [float("nan")])

    columns = list(rounds[TURNGUARD][0])
    click.echo(
        f"\n{work.title}\n\n| | {' | '.join(columns)} | Turnguard's CPU against it |\n{'|---' * (len(columns) + 2)}|"
    )
    for name in rounds:
        cells = [
            f"{value:.2f}" if value < 100 else f"{value:.0f}"
            for value in (summed_up(name, column) for column in columns)
        ]
        if name in (DIRECT, TURNGUARD):
            ratio = ""
        elif summed_up(name, "failed") or summed_up(TURNGUARD, "failed"):
            ratio = "not comparable: turns failed"
        else:
            ratio = f"{summed_up(TURNGUARD, columns[0]) / summed_up(name, columns[0]):.3f}"
        click.echo(f"| {name} | {' | '.join(cells)} | {ratio} |")


@click.command()
@click.option("--rounds", default=3, show_default=True)
@click.option("--no-peers", is_flag=True, help="Leave out nginx and the gateways.")
@click.argument("kinds", nargs=-1, type=click.Choice(list(WORK)))
def main(rounds: int, no_peers: bool, kinds: tuple[str, ...]) -> None:
    names = [name for name in installed() if not (no_peers and name in ("nginx", *GATEWAYS))]
    with TemporaryDirectory() as folder, ExitStack() as running:
        upstream = running.enter_context(started("upstream", Path(folder)))
        proxies = {name: running.enter_context(started(name, Path(folder), upstream.port)) for name in names}
        for work in (WORK[kind] for kind in kinds or WORK):
            results: defaultdict[str, list[Figures]] = defaultdict(list)
            for name in work.contenders(names) * rounds:
                with ExitStack() as anew:
                    proxy = (
                        anew.enter_context(started(name, Path(folder), upstream.port, work.flags))
                        if work.fresh
                        else proxies[name]
                    )
                    results[name].append(uvloop.run(_measure(work, proxy, upstream.port)))
            _report(work, results)


if __name__ == "__main__":
    main()
