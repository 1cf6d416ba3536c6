"""The proxy's own routes, under `/_turnguard/`."""

import base64
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import Field
from sse_starlette import EventSourceResponse
from starlette.exceptions import HTTPException

from proxy.record.database import LedgerError
from proxy.record.record import Record
from proxy.record.recorder import Recorder
from proxy.record.selection import Selection
from proxy.server.admin.page import error_page, page_routes
from proxy.server.origins import host_in, is_loopback
from proxy.settings import Settings
from proxy.wire.errors import Problem

PREFIX = "/_turnguard"
FEED_PATH = f"{PREFIX}/events"
MAX_LIMIT = 10_000
# This makes a browser ask for the token, as a password.
_PROMPT = {"www-authenticate": 'Basic realm="Turnguard"'}


class _Listing(Selection):
    limit: int = Field(100, ge=1, le=MAX_LIMIT)


def plain_app() -> FastAPI:
    """FastAPI would otherwise trace its routes, to wherever the OpenTelemetry settings of the agent beside it say."""
    return FastAPI(
        openapi_url=None, telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False}
    )


def admin_app(recorder: Recorder, settings: Settings) -> FastAPI:
    token = settings.admin_token

    def has_the_token(request: Request) -> bool:
        return token is None or secrets.compare_digest(_presented_token(request), token.get_secret_value().encode())

    async def may_read_records(request: Request) -> None:
        if token is None and not _is_local(request):
            raise HTTPException(403, "records are served only on loopback, unless TURNGUARD_ADMIN_TOKEN is set")
        if not has_the_token(request):
            if "authorization" not in request.headers:
                raise HTTPException(401, "records need the admin token", _PROMPT)
            # A browser shows no page while it prompts, and so could not say what is wrong.
            challenge = {"www-authenticate": 'Bearer error="invalid_token"'} if _wants_a_page(request) else _PROMPT
            raise HTTPException(401, "the admin token is wrong", challenge)
        await recorder.flush()

    public, private = APIRouter(), APIRouter(dependencies=[Depends(may_read_records)])

    @public.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @public.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(recorder.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @public.get("/sign-in")
    async def sign_in(request: Request) -> Response:
        """This prompts even a browser that has remembered a wrong token."""
        if not has_the_token(request):
            raise HTTPException(401, "the admin token is missing or wrong", _PROMPT)
        return RedirectResponse("./", 303)

    @private.get("/turns")
    async def turns(asked: Annotated[_Listing, Query()]) -> Response:
        records = await recorder.read(
            lambda ledger: [record.json() for _, record in ledger.turns(asked, limit=asked.limit)]
        )
        return _json(b'{"data":[%s]}' % b",".join(records))

    @private.get("/turns/{turn_id}")
    async def turn(turn_id: str) -> Response:
        if record := await recorder.read(lambda ledger: ledger.find(turn_id)):
            return _json(record.json())
        if any(turn_id in record.ids for record in recorder.in_memory()):
            raise HTTPException(404, "that turn is not in the ledger yet: it is still open, or waits to be written")
        raise HTTPException(404, "the ledger has no turn with that id")

    async def new_records(asked: Annotated[Selection, Query()]) -> AsyncIterator[AsyncIterator[Record]]:
        """This runs before the headers are sent, so a reader that has them misses no later turn."""
        with recorder.feed.reading(asked) as records:
            yield records

    @private.get("/events")
    async def events(records: Annotated[AsyncIterator[Record], Depends(new_records)]) -> Response:
        return EventSourceResponse((record.json().decode() async for record in records), sep="\n")

    app = plain_app()
    private.include_router(page_routes(recorder, settings))
    app.include_router(public)
    app.include_router(private)
    for kind in (HTTPException, RequestValidationError, LedgerError):
        app.add_exception_handler(kind, _tell_of_error)
    return app


def _json(body: bytes, status: int = 200) -> Response:
    return Response(body, status, {"cache-control": "no-store"}, "application/json")


async def _tell_of_error(request: Request, error: Exception) -> Response:
    """As a page to a browser, and in OpenAI's shape to anything else."""
    if isinstance(error, HTTPException):
        status, cause = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, cause = 400, f"{first['loc'][1]}: {first['msg']}"
    else:
        status, cause = 503, str(error)
    code = {401: "unauthorized", 403: "forbidden", 404: "not_found", 503: "ledger_unavailable"}.get(status)
    response = (
        error_page(status, cause, home=f"{PREFIX}/")
        if _wants_a_page(request)
        else _json(Problem(status, code or "invalid_request", f"Turnguard: {cause}.").body(), status)
    )
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def _wants_a_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def _presented_token(request: Request) -> bytes:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


def _is_local(request: Request) -> bool:
    """The `Host` counts too: a web page can have its own name resolve to 127.0.0.1."""
    name = host_in(request.headers.get("host", "").lower())
    return request.client is not None and is_loopback(request.client.host) and is_loopback(name)
