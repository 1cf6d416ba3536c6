"""The proxy's own routes, under `/_turnguard/`."""

import base64
import secrets
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from proxy.record.ledger import LedgerError
from proxy.record.recorder import Recorder
from proxy.server.origins import is_loopback
from proxy.server.page import page_routes
from proxy.settings import Settings
from proxy.wire.errors import Problem

PREFIX = "/_turnguard"
MAX_LIMIT = 10_000


def admin_app(recorder: Recorder, settings: Settings) -> FastAPI:
    token = settings.admin_token

    async def may_read_records(request: Request) -> None:
        if token is None and not _is_local(request):
            raise HTTPException(403, "records are served only on loopback, unless TURNGUARD_ADMIN_TOKEN is set")
        if token and not secrets.compare_digest(_presented_token(request), token.get_secret_value().encode()):
            # The Basic challenge makes a browser ask for the token, as a password.
            raise HTTPException(401, "records need the admin token", {"www-authenticate": 'Basic realm="Turnguard"'})
        await recorder.flush()

    public, private = APIRouter(), APIRouter(dependencies=[Depends(may_read_records)])

    @public.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @public.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(recorder.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @private.get("/turns")
    def turns(limit: Annotated[int, Query(ge=1, le=MAX_LIMIT)] = 100, problems: bool = False) -> Response:
        records = [record.json() for _, record in recorder.ledger.turns(limit=limit, problems=problems)]
        return _json(b'{"data":[%s]}' % b",".join(records))

    @private.get("/turns/{turn_id}")
    def turn(turn_id: str) -> Response:
        if record := recorder.ledger.find(turn_id):
            return _json(record.json())
        raise HTTPException(404, "the ledger has no turn with that id")

    # The proxy sends nothing anywhere but upstream, whatever OpenTelemetry settings the agent beside it has.
    app = FastAPI(
        openapi_url=None, telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False}
    )
    private.include_router(page_routes(recorder.ledger))
    app.include_router(public, prefix=PREFIX)
    app.include_router(private, prefix=PREFIX)
    for kind in (HTTPException, RequestValidationError, LedgerError):
        app.add_exception_handler(kind, _in_openai_shape)
    return app


def _json(body: bytes, status: int = 200) -> Response:
    return Response(body, status, {"cache-control": "no-store"}, "application/json")


async def _in_openai_shape(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code = {401: "unauthorized", 403: "forbidden", 404: "not_found"}.get(error.status_code, "invalid_request")
        problem = Problem(error.status_code, code, f"Turnguard: {error.detail}.")
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        problem = Problem(400, "invalid_request", f"Turnguard: {first['loc'][-1]}: {first['msg']}.")
    else:
        problem = Problem(503, "ledger_unavailable", f"Turnguard: {error}.")
    response = _json(problem.body(), problem.status)
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def _presented_token(request: Request) -> bytes:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


def _is_local(request: Request) -> bool:
    """The `Host` counts too: a web page can have its own name resolve to 127.0.0.1."""
    host = request.headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return request.client is not None and is_loopback(request.client.host) and is_loopback(name)
