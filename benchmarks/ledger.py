"""How quick a large ledger is: `python -m benchmarks.ledger NEW_LEDGER [TURNS]`."""

import random
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice

from proxy.record.ledger import Ledger
from proxy.record.record import Record, timestamp
from proxy.record.selection import Selection
from proxy.record.writer import BATCH_ROWS
from proxy.server.admin.overview import View, read_overview
from proxy.settings import Settings

_MONTH = timedelta(days=30)
_TEAMS = 20
_TURNS_PER_SESSION = 40


def month_of_turns(count: int) -> Iterator[Record]:
    """Twenty teams, four models, five clients, two upstreams. One turn in ten has a problem; one in 10,000 is lost."""
    chance, start = random.Random(1), datetime.now(UTC) - _MONTH
    for number in range(count):
        team, luck = chance.randrange(_TEAMS), chance.random()
        is_retried = 0.02 < luck < 0.05
        yield Record(
            time=timestamp(start + _MONTH * number / count),
            model=f"model-{team % 4}",
            client=f"OpenAI/Python 2.{team % 5}.0",
            upstream=f"upstream-{team % 2}:443",
            label=f"team-{team}",
            session=f"session-{number // _TURNS_PER_SESSION}",
            response_id=f"resp_{chance.getrandbits(192):048x}",
            upstream_request_id=f"req_{chance.getrandbits(128):032x}",
            finish_reason="tool_calls" if luck > 0.02 else "stream_cut",
            dropped_calls=["deploy"] if luck < 0.0001 else [],
            retried=["scaffolding_leak"] if is_retried else [],
            earlier_request_ids=[f"req_first_{number}"] if is_retried else [],
            extra_usage={"input_tokens": 9000, "output_tokens": 300} if is_retried else None,
            repairs={"orphan_call": 1} if 0.05 < luck < 0.1 else {},
        )


def best_of_three(task: Callable[[], object]) -> float:
    def once() -> float:
        began = time.perf_counter()
        task()
        return time.perf_counter() - began

    return min(once() for _ in range(3))


def main(location: str, count: str = "1000000") -> None:
    ledger, turns = Ledger(Settings.model_validate({"ledger": location}).ledger), month_of_turns(int(count))
    if ledger.last_position():
        sys.exit(f"{ledger.name} is not empty")
    while batch := list(islice(turns, 20 * BATCH_ROWS)):
        ledger.write(batch)
    now, last = datetime.now(UTC), ledger.last_position()
    log = partial(ledger.turns, limit=50)
    tasks: dict[str, Callable[[], object]] = {
        "log": log,
        "log --outcome lost": partial(log, Selection(outcome=("lost",))),
        "log --outcome suspect (none)": partial(log, Selection(outcome=("suspect",))),
        "log --session": partial(log, Selection(session="session-7")),
        "log --label --outcome lost": partial(log, Selection(label="team-3", outcome=("lost",))),
        "log --label --model (none)": partial(log, Selection(label="team-3", model="model-0")),
        "log --tool": partial(log, Selection(tool="deploy")),
        "log --since 1m": partial(log, Selection(since=timestamp(now - timedelta(minutes=1)))),
        "log --follow, one look": lambda: log(Selection(label="none"), after=last, up_to=ledger.last_position()),
        "show (none)": partial(ledger.find, "req_none"),
        "page, 24 hours": partial(read_overview, View(), ledger),
        "page, 30 days": partial(read_overview, View(period="month"), ledger),
        "page, 30 days of a model's losses": partial(
            read_overview, View(period="month", model="model-1", outcome=("lost",)), ledger
        ),
        "page, 30 days of a tool's losses": partial(read_overview, View(period="month", tool="deploy"), ledger),
        "one batch of pruning": partial(ledger.prune, timestamp(now - timedelta(days=29)), BATCH_ROWS),
    }
    for name, task in tasks.items():
        print(f"{name:36}{best_of_three(task) * 1000:8.1f} ms")
    ledger.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
