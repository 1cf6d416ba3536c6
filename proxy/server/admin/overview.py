"""What the page's overview shows, for the period and the filters that its address names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, get_args
from urllib.parse import urlencode

from pydantic import AfterValidator, Field

from proxy.record.ledger import LAST_POSITION, Dimension, Ledger, Share
from proxy.record.record import Record
from proxy.server.admin.filters import Filters

TURNS_PER_PAGE = 50
_MOST_SHARES = 8
_HOUR = "%Y-%m-%dT%H"
# How many bars a period has, and how wide each is.
_BARS = {"day": (24, timedelta(hours=1)), "week": (28, timedelta(hours=6)), "month": (30, timedelta(days=1))}
_EPOCH = datetime.fromtimestamp(0, UTC)


def _moment(hour: str) -> datetime:
    return datetime.strptime(hour, _HOUR).replace(tzinfo=UTC)


def _as_hour(typed: str) -> str:
    if not 2000 <= _moment(typed).year < 3000:
        raise ValueError("it is not in this millennium")
    return _moment(typed).strftime(_HOUR)


class View(Filters, frozen=True):
    period: Literal["day", "week", "month", "all"] = "day"
    bar: Annotated[str, AfterValidator(_as_hour)] | None = None
    """The first hour of the bar that was clicked."""
    up_to: int = Field(LAST_POSITION, ge=0, le=LAST_POSITION)
    """The position in the ledger at which the list starts."""

    def link(self, **changes: object) -> str:
        """The address of this view with those changes, at its first page. None takes a filter off."""
        values = self.model_dump(exclude_defaults=True, exclude={"up_to"}) | changes
        kept = {name: "true" if value is True else value for name, value in values.items() if value}
        return f"./?{urlencode(kept)}"

    def chosen(self) -> dict[str, object]:
        """The filters that are on."""
        return self.model_dump(exclude_defaults=True, exclude={"period", "up_to", "problems"})


@dataclass
class Bar:
    start: datetime
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def hour(self) -> str:
        return self.start.strftime(_HOUR)


@dataclass
class Overview:
    ledger_is_empty: bool
    totals: Counter[str]
    bars: list[Bar]
    shares: dict[Dimension, list[Share]]
    turns: list[Record]
    older: int | None
    """The position at which the next page starts, if there is one."""

    def tallest_bar(self, outcomes: Sequence[str]) -> int:
        return max(sum(bar.counts[outcome] for outcome in outcomes) for bar in self.bars)


def read_overview(view: View, ledger: Ledger) -> Overview:
    count, width = _BARS.get(view.period, _BARS["month"])
    # Bars start at fixed times, so that a link to one means the same later.
    newest = _EPOCH + (datetime.now(UTC) - _EPOCH) // width * width
    bars = [Bar(newest - back * width) for back in reversed(range(count))]
    period = view.selection(since="" if view.period == "all" else bars[0].hour)
    selected = view.selection(view.bar, Bar(_moment(view.bar) + width).hour) if view.bar else period

    # Tiles and bars count every outcome, since they are how one is chosen.
    totals = Counter[str]()
    for hour, outcome, turns in ledger.counts_by_hour(replace(period, problems=False, outcomes=())):
        if 0 <= (index := (_moment(hour) - bars[0].start) // width) < count:
            bars[index].counts[outcome] += turns
        if not view.bar or selected.since <= hour < selected.until:
            totals[outcome] += turns
    shares = {name: ledger.problems_by(name, selected, limit=_MOST_SHARES) for name in get_args(Dimension)}
    rows = ledger.turns(selected, limit=TURNS_PER_PAGE + 1, up_to=view.up_to)
    return Overview(
        ledger_is_empty=not ledger.last_position(),
        totals=totals,
        bars=bars,
        shares=shares,
        turns=[record for _, record in rows[:TURNS_PER_PAGE]],
        older=rows[-1][0] if len(rows) > TURNS_PER_PAGE else None,
    )
