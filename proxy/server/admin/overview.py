"""What the page's overview shows, for the period and the filters that its address names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal
from urllib.parse import urlencode

from pydantic import AfterValidator, Field

from proxy.record.advice import may_drop_setting
from proxy.record.cost import Cost
from proxy.record.ledger import LAST_POSITION, Dimension, Ledger, Share
from proxy.record.record import Record
from proxy.record.selection import Selection

TURNS_PER_PAGE = 50
SHARES_SHOWN = 8
MOST_LOST_TURNS = 5000
"""Tools are counted from the records themselves, so only this many are read."""
_MOST_REFUSED_TURNS = 200
_HOUR = "%Y-%m-%dT%H"
# How many whole bars a period has, and how wide each is. The bar that is still growing comes after them.
_BARS = {"day": (24, timedelta(hours=1)), "week": (28, timedelta(hours=6)), "month": (30, timedelta(days=1))}
_BARS["all"] = _BARS["month"]
_EPOCH = datetime.fromtimestamp(0, UTC)


def _moment(hour: str) -> datetime:
    return datetime.strptime(hour, _HOUR).replace(tzinfo=UTC)


def _as_hour(typed: str) -> str:
    if not 2000 <= _moment(typed).year < 3000:
        raise ValueError("it is not in this millennium")
    return _moment(typed).strftime(_HOUR)


class View(Selection, frozen=True):
    """The page's address. Its period and bar take the place of `since` and `until`."""

    period: Literal["day", "week", "month", "all"] = "day"
    drills: bool = False
    """Drills are shown by themselves, so that they raise no alarm."""
    bar: Annotated[str, AfterValidator(_as_hour)] | None = None
    """The first hour of the bar that was clicked."""
    up_to: int = Field(LAST_POSITION, ge=0, le=LAST_POSITION)
    """The position in the ledger at which the list starts."""
    expanded: Dimension | Literal["tool", "open"] | None = None
    """The list that is shown whole."""

    def query(self, **changes: object) -> str:
        """This view with those changes, at its first page. None takes a filter off."""
        values = self.model_dump(exclude_defaults=True, exclude={"since", "until", "up_to", "expanded"}) | changes
        return urlencode({name: "true" if value is True else value for name, value in values.items() if value}, True)

    def link(self, **changes: object) -> str:
        return f"./?{self.query(**changes)}"

    def chosen(self) -> dict[str, object]:
        """The filters that are on."""
        return self.model_dump(exclude_defaults=True, exclude={"since", "until", "period", "up_to", "expanded"})

    def bars(self) -> list["Bar"]:
        """They start at fixed times, so that a link to one means the same later."""
        count, width = _BARS[self.period]
        newest = _EPOCH + (datetime.now(UTC) - _EPOCH) // width * width
        return [Bar(newest - back * width) for back in reversed(range(count + 1))]

    def whole_period(self) -> Selection:
        return self.changed(since="" if self.period == "all" else self.bars()[0].hour, until="")

    def selected(self) -> Selection:
        if self.bar is None:
            return self.whole_period()
        _, width = _BARS[self.period]
        return self.changed(since=self.bar, until=Bar(_moment(self.bar) + width).hour)


@dataclass
class Bar:
    start: datetime
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def hour(self) -> str:
        return self.start.strftime(_HOUR)


@dataclass
class LostCalls:
    """Each is a count by tool. A leak that names no tool is counted under the empty name."""

    all: Counter[str] = field(default_factory=Counter)
    observed: Counter[str] = field(default_factory=Counter)
    recoverable: Counter[str] = field(default_factory=Counter)
    """The calls lost in observed turns that guarding would have sent again."""


@dataclass
class Overview:
    ledger_is_empty: bool
    totals: Counter[str]
    bars: list[Bar]
    shares: dict[Dimension, list[Share]]
    lost_calls: LostCalls
    cost: Cost
    saved: int
    """The turns that this cost saved. Unlike the totals, it heeds a filter by outcome."""
    drills: int
    """How many drills the view leaves out."""
    may_drop_setting: str
    turns: list[Record]
    older: int | None
    """The position at which the next page starts, if there is one."""

    def tallest_bar(self, outcomes: Sequence[str]) -> int:
        return max(sum(bar.counts[outcome] for outcome in outcomes) for bar in self.bars)


def read_overview(view: View, ledger: Ledger) -> Overview:
    bars, selected = view.bars(), view.selected()
    _, width = _BARS[view.period]

    # Tiles and bars count every outcome, since they are how one is chosen.
    totals = Counter[str]()
    for hour, outcome, turns in ledger.counts_by_hour(view.whole_period().changed(problems=False, outcome=())):
        if 0 <= (index := (_moment(hour) - bars[0].start) // width) < len(bars):
            bars[index].counts[outcome] += turns
        if not view.bar or selected.since <= hour < selected.until:
            totals[outcome] += turns
    rows = ledger.turns(selected, limit=TURNS_PER_PAGE + 1, up_to=view.up_to)
    cost, saved = ledger.cost(selected)
    shares = ledger.shares(selected)
    return Overview(
        ledger_is_empty=not ledger.last_position(),
        totals=totals,
        bars=bars,
        shares=shares,
        cost=cost,
        saved=saved,
        drills=0 if view.drills else sum(turns for *_, turns in ledger.counts_by_hour(selected.changed(drills=True))),
        may_drop_setting=_may_drop_setting(selected, shares["cause"], ledger),
        lost_calls=_lost_calls(selected, ledger),
        turns=sorted((record for _, record in rows[:TURNS_PER_PAGE]), key=lambda turn: turn.ended_at, reverse=True),
        older=rows[-1][0] if len(rows) > TURNS_PER_PAGE else None,
    )


def _may_drop_setting(selected: Selection, causes: list[Share], ledger: Ledger) -> str:
    if not any(share.name == "needs_may_drop" and share.problems for share in causes):
        return ""
    refused = ledger.turns(selected.changed(cause="needs_may_drop"), limit=_MOST_REFUSED_TURNS)
    return may_drop_setting(sorted(name for _, record in refused for name in record.may_drop))


def _lost_calls(selected: Selection, ledger: Ledger) -> LostCalls:
    lost = LostCalls()
    if "lost" in (selected.outcome or ["lost"]):
        for _, record in ledger.turns(selected.changed(outcome=("lost",)), limit=MOST_LOST_TURNS):
            tools = record.lost_calls
            lost.all.update(tools)
            if record.mode == "observe":
                lost.observed.update(tools)
            if record.would_chiefly in ("retry", "resume", "wait"):
                lost.recoverable.update(tools)
    return lost
