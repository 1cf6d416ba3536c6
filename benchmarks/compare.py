"""Runs every kind of work through every proxy, in interleaved rounds, and prints the medians. See `benchmarks/run`."""

import asyncio
import math
import statistics
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import click
import uvloop

from benchmarks.contenders import DIRECT, GATEWAYS, KEY, RELEASES, TURNGUARD, Running, installed, started
from benchmarks.load import Load, body, unanswered_calls

Figures = dict[str, float]

# For each kind of work in the manual's table of costs: its column, and the microseconds in that column's unit.
_COSTS = {
    "small": ("Small turn (ms)", 1000),
    "history": ("10 MB history (ms)", 1000),
    "burst": ("2,000 deltas in a burst (µs each)", 1),
    "paced": ("50 streams of 50 deltas a second (µs each)", 1),
}


async def _beside_a_large_body(load: Load, megabytes: int, *, orphan: bool) -> None:
    request = body(megabytes=megabytes, orphan=orphan)
    streams = asyncio.create_task(load.at_once(body(150, 0.02), 20, 0.02))
    await asyncio.sleep(0.5)
    load.latencies_ms.clear()
    for _ in range(100 // megabytes):
        await load.large_turn(request)
    await asyncio.sleep(0.05)
    meanwhile = list(load.latencies_ms)
    await streams
    load.latencies_ms = meanwhile


async def _beside_three_repairs(load: Load) -> None:
    healthy = body(megabytes=0.25)  # 400 KB with the items' other fields
    broken = unanswered_calls(10)
    alone = [await load.timed_turn(healthy) for _ in range(15)]
    repairs = asyncio.gather(*(load.large_turn(broken) for _ in range(3)))
    beside: list[float] = []
    while not repairs.done():
        await asyncio.sleep(0.1)
        beside.append(await load.timed_turn(healthy))
    await repairs
    load.figures = {
        "alone ms": statistics.median(alone),
        "beside, median ms": statistics.median(beside),
        "beside, slowest ms": max(beside),
    }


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
    only_turnguards: bool = False

    def contenders(self, installed: list[str]) -> list[str]:
        if self.only_turnguards:
            return [name for name in installed if name == TURNGUARD or name in RELEASES]
        left_out = set() if self.with_gateways else set(GATEWAYS)
        if self.on_sockets:
            left_out = {*GATEWAYS, "nginx"}
        return [name for name in installed if name not in left_out]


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
    "beside-repairs": Work(
        "a healthy 400 KB turn beside three repairs of 10 MB", _beside_three_repairs, 1, "round", only_turnguards=True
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
        **load.figures,
    }
    if len(load.latencies_ms) > 1:
        percentiles = statistics.quantiles(load.latencies_ms, n=100, method="inclusive")
        figures |= {"p50 ms": percentiles[49], "p99 ms": percentiles[98], "max ms": max(load.latencies_ms)}
        figures["first text ms"] = statistics.median(load.first_text_ms)
    return figures


def _summed_up(rounds: list[Figures]) -> Figures:
    """The median of each figure, but the sum of the failures."""
    columns = dict.fromkeys(column for figures in rounds for column in figures)
    medians = {column: statistics.median(each[column] for each in rounds if column in each) for column in columns}
    return medians | {"failed": sum(figures["failed"] for figures in rounds)}


def _cpu(figures: Figures) -> float:
    return next(value for column, value in figures.items() if column.startswith("CPU"))


def _as_cell(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def _print_table(title: str, columns: list[str], rows: dict[str, list[str]]) -> None:
    click.echo(f"\n{title}\n\n| | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, cells in rows.items():
        click.echo(f"| {name} | {' | '.join(cells)} |")


def _report(work: Work, by_proxy: dict[str, Figures]) -> None:
    ours, rows = by_proxy[TURNGUARD], {}
    for name, figures in by_proxy.items():
        if name in (DIRECT, TURNGUARD):
            ratio = ""
        elif figures["failed"] or ours["failed"]:
            ratio = "not comparable: turns failed"
        else:
            ratio = f"{_cpu(ours) / _cpu(figures):.3f}"
        rows[name] = [*(_as_cell(figures.get(column, math.nan)) for column in ours), ratio]
    _print_table(work.title, [*ours, "Turnguard's CPU against it"], rows)


def _report_costs(results: dict[str, dict[str, Figures]]) -> None:
    """The first table of docs/performance.md."""
    rows = {}
    for name in sorted(results["small"].keys() - {DIRECT}, key=lambda name: _cpu(results["small"][name])):
        rows[name] = [
            "failed" if results[kind][name]["failed"] else _as_cell(_cpu(results[kind][name]) / microseconds)
            for kind, (_, microseconds) in _COSTS.items()
        ]
    _print_table("Cost", [column for column, _ in _COSTS.values()], rows)


@click.command()
@click.option("--rounds", default=3, show_default=True)
@click.option("--no-peers", is_flag=True, help="Leave out nginx and the gateways.")
@click.option("--without", multiple=True, metavar="NAME", help="Leave out this contender.")
@click.argument("kinds", nargs=-1, type=click.Choice(list(WORK)))
def main(rounds: int, no_peers: bool, without: tuple[str, ...], kinds: tuple[str, ...]) -> None:
    left_out = {*without, "nginx", *GATEWAYS} if no_peers else set(without)
    names = [name for name in installed() if name not in left_out]
    with TemporaryDirectory() as folder, ExitStack() as running:
        upstream = running.enter_context(started("upstream", Path(folder)))
        proxies = {name: running.enter_context(started(name, Path(folder), upstream.port)) for name in names}
        results = {}
        for kind in kinds or WORK:
            work = WORK[kind]
            measured: defaultdict[str, list[Figures]] = defaultdict(list)
            for name in work.contenders(names) * rounds:
                anew = started(name, Path(folder), upstream.port, work.flags)
                with anew if work.fresh else nullcontext(proxies[name]) as proxy:
                    measured[name].append(uvloop.run(_measure(work, proxy, upstream.port)))
            results[kind] = {name: _summed_up(figures) for name, figures in measured.items()}
            _report(work, results[kind])
    if results.keys() >= _COSTS.keys():
        _report_costs(results)


if __name__ == "__main__":
    main()
