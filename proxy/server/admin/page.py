"""The page: read-only, rendered on the server, with nothing loaded from elsewhere."""

import base64
import hashlib
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Annotated

import jinja2
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from proxy.record import advice, story
from proxy.record.database import LedgerError
from proxy.record.ledger import Ledger, Selection
from proxy.record.reader import LedgerReader
from proxy.record.record import OUTCOMES, Record
from proxy.record.recorder import Recorder
from proxy.server.admin.overview import View, read_overview
from proxy.settings import Settings

_MOST_OPEN_TURNS = 10

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("proxy.server.admin"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.filters["printable"] = story.printable
_templates.filters["number"] = "{:,}".format
_templates.filters["age"] = lambda time: int((datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds())
_templates.globals.update(story=story, advice=advice, OUTCOMES=OUTCOMES, View=View, home="./")

_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_templates.get_template("refresh.js").render().encode()).digest())
_HEADERS = {
    "content-security-policy": (
        f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{_SCRIPT_HASH.decode()}'; "
        "connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
}


def page_routes(recorder: Recorder, reader: LedgerReader, settings: Settings) -> APIRouter:
    routes = APIRouter()

    @routes.get("/")
    async def overview(request: Request, view: Annotated[View, Query()]) -> HTMLResponse:
        """What this proxy knows by itself is shown even while the ledger cannot be read."""
        try:
            found, unreadable = await reader.read(partial(read_overview, view)), ""
        except LedgerError as error:
            found, unreadable = None, str(error)
        return _render(
            "overview.html",
            200 if found else 503,
            view=view,
            overview=found,
            trouble=recorder.writer.health.trouble,
            unreadable=unreadable,
            waiting=recorder.writer.waiting.values(),
            open_count=len(recorder.open_turns),
            open_turns=list(islice(recorder.open_turns.values(), _MOST_OPEN_TURNS)),
            unguarded=recorder.unguarded,
            observing=settings.mode == "observe",
            base_url=f"{request.base_url}v1",
        )

    @routes.get("/turn")
    async def detail(id: str) -> Response:
        wanted = id.strip()
        found: Record | str | None = recorder.in_memory(wanted)
        if not found:
            found = await reader.read(partial(_search, wanted))
        if isinstance(found, str):
            return RedirectResponse(found, 303)
        return _render(
            "turn.html",
            200 if found else 404,
            turn=found,
            is_open=found and found.id in recorder.open_turns,
            wanted=wanted,
            retention_days=settings.retention_days,
        )

    return routes


def error_page(status: int, cause: str, home: str) -> HTMLResponse:
    return _render("error.html", status, code=status, cause=cause, home=home)


def _search(wanted: str, ledger: Ledger) -> Record | str | None:
    """The turn with that id, or the address of the list of a session or trace that has it."""
    if not wanted:
        return "./"
    if record := ledger.find(wanted):
        return record
    if ledger.turns(Selection(session=wanted), limit=1):
        return View(period="all", session=wanted).link()
    if ledger.turns(Selection(trace_id=wanted), limit=1):
        return View(period="all", trace_id=wanted).link()
    return None


def _render(template: str, status: int, **values: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), status, _HEADERS)
