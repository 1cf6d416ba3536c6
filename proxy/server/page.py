"""The page: read-only, rendered on the server, with no script and nothing loaded from elsewhere."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

import jinja2
from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from proxy.record import story
from proxy.record.ledger import Ledger
from proxy.record.record import timestamp

_RECENT_TURNS = 100
_HOUR = "%Y-%m-%dT%H"
# How many bars a period has, and how many hours a bar.
_PERIODS = {"day": (24, 1), "week": (28, 6), "month": (30, 24)}
_PLOTTED = ("lost", "failed", "saved", "repaired")
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'",
    "cache-control": "no-store",
}

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("proxy.server"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.globals["story"] = story


@dataclass
class Bar:
    start: datetime
    counts: Counter[str]


def page_routes(ledger: Ledger) -> APIRouter:
    routes = APIRouter()

    @routes.get("/")
    def overview(
        request: Request, problems: bool = False, period: Literal["day", "week", "month"] = "day"
    ) -> HTMLResponse:
        bars = _bars(ledger, *_PERIODS[period])
        return _render(
            "overview.html",
            bars=bars,
            totals=sum((bar.counts for bar in bars), Counter[str]()),
            tallest=max(bar.counts.total() for bar in bars),
            turns=[record for _, record in ledger.turns(limit=_RECENT_TURNS, problems=problems)],
            ledger_is_empty=not ledger.turns(limit=1),
            base_url=f"{request.base_url}v1",
            problems=problems,
            period=period,
        )

    @routes.get("/turn")
    def detail(id: str) -> HTMLResponse:
        record = ledger.find(id)
        return _render("turn.html", 200 if record else 404, turn=record)

    return routes


def _render(template: str, status: int = 200, **values: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), status, _HEADERS)


def _bars(ledger: Ledger, count: int, hours: int) -> list[Bar]:
    width = timedelta(hours=hours)
    start = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) + timedelta(hours=1) - count * width
    counts: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for hour, outcome, turns in ledger.counts_by_hour(timestamp(start)):
        moment = datetime.strptime(hour, _HOUR).replace(tzinfo=UTC)
        counts[(moment - start) // width][outcome if outcome in _PLOTTED else "other"] += turns
    return [Bar(start + position * width, counts[position]) for position in range(count)]
