"""The page: read-only, rendered on the server, with nothing loaded from elsewhere."""

import base64
import hashlib
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

import jinja2
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import Field

from proxy.record import advice, story
from proxy.record.causes import CAUSES
from proxy.record.database import LedgerError
from proxy.record.ledger import Ledger
from proxy.record.record import OUTCOMES, Record
from proxy.record.recorder import Recorder
from proxy.record.selection import Selection, client_name, unquoted
from proxy.server.admin.overview import MOST_LOST_TURNS, SHARES_SHOWN, View, read_overview
from proxy.settings import Settings

_MOST_UNWRITTEN_TURNS = 10

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("proxy.server.admin"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.filters["printable"] = story.printable
_templates.filters["number"] = "{:,}".format
_templates.filters["age"] = lambda time: int((datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds())
_templates.filters["client_name"] = client_name
_templates.globals.update(story=story, advice=advice, View=View, home="./", now=partial(datetime.now, UTC))
_templates.globals.update(CAUSES=CAUSES, OUTCOMES=OUTCOMES)
_templates.globals.update(SHARES_SHOWN=SHARES_SHOWN, MOST_LOST_TURNS=MOST_LOST_TURNS)

_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_templates.get_template("refresh.js").render().encode()).digest())
_HEADERS = {
    "content-security-policy": (
        f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{_SCRIPT_HASH.decode()}'; "
        "connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
}


class _Search(View, frozen=True):
    id: str = Field(exclude=True)


def page_routes(recorder: Recorder, settings: Settings) -> APIRouter:
    routes = APIRouter()

    @routes.get("/")
    async def overview(request: Request, view: Annotated[View, Query()]) -> HTMLResponse:
        """What this proxy knows by itself is shown even while the ledger cannot be read."""
        try:
            found, unreadable = await recorder.read(partial(read_overview, view)), ""
        except LedgerError as error:
            found, unreadable = None, str(error)
        # These two lists are short and give no advice, so drills stay in them.
        selected = view.selected().changed(drills=view.drills or None)
        unwritten = recorder.writer.waiting
        open_turns = [turn for turn in recorder.open_turns if selected.includes(turn.record)]
        return _render(
            "overview.html",
            200 if found else 503,
            view=view,
            overview=found,
            trouble=recorder.writer.health.trouble,
            unreadable=unreadable,
            unwritten_count=len(unwritten),
            unwritten=list(filter(selected.includes, unwritten.values()))[::-1][:_MOST_UNWRITTEN_TURNS],
            open_turns=sorted(open_turns, key=lambda turn: turn.activity != "waiting"),
            unguarded=recorder.unguarded,
            observing=settings.mode == "observe",
            base_url=f"{request.base_url}v1",
        )

    @routes.get("/turn")
    async def detail(view: Annotated[_Search, Query()]) -> Response:
        """The address also has the filters of the list that led here, for the way back."""
        found = None
        for wanted in dict.fromkeys((view.id, unquoted(view.id))):
            found = found or await _search(wanted, recorder)
        if isinstance(found, str):
            return RedirectResponse(found, 303)
        return _render(
            "turn.html",
            200 if found else 404,
            view=view,
            turn=found,
            open_turn=found and next((turn for turn in recorder.open_turns if turn.record.id == found.id), None),
            wanted=wanted,
            retention_days=settings.retention_days,
        )

    return routes


def error_page(status: int, cause: str, home: str) -> HTMLResponse:
    return _render("error.html", status, code=status, cause=cause, home=home)


async def _search(wanted: str, recorder: Recorder) -> Record | str | None:
    """The turn with that id, or the address of the list of the session, trace or tool that has that name."""
    if not wanted:
        return "./"
    in_memory = recorder.in_memory()
    record = next((record for record in in_memory if wanted in record.ids), None)
    if record := record or await recorder.read(lambda ledger: ledger.find(wanted)):
        return record
    for field in ("session", "trace_id", "tool"):
        selection = Selection.model_validate({field: wanted})
        newest = partial(Ledger.turns, selection=selection, limit=1)
        if any(map(selection.includes, in_memory)) or len(await recorder.read(newest)):
            return View(period="all").link(**{field: wanted})
    return None


def _render(template: str, status: int, **values: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), status, _HEADERS)
