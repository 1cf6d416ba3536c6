"""Which requests are turns, which only pass through, and which are refused."""

import re
from functools import partial

from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.server.admin.app import PREFIX, admin_app, plain_app
from proxy.server.http.connection import LiveResponse, response_of
from proxy.server.http.relay import relay
from proxy.server.http.turn import http_turn
from proxy.server.origins import is_foreign_page, is_loopback
from proxy.server.socket.upgrade import no_websocket, upgrade
from proxy.turn.services import Services
from proxy.upstream.headers import header
from proxy.upstream.http.pool import HttpPool
from proxy.upstream.interface import RequestHead
from proxy.wire.errors import Problem

_DOT_SEGMENT = re.compile(r"[/\\]\.\.?(?:[/\\;]|\Z)")
_BAD_PATH = Problem(400, "invalid_path", "Turnguard: a path must start with '/' and have no '.' or '..' segment.")
_FOREIGN_PAGE = Problem(403, "forbidden_origin", "Turnguard: a page from another site may not use this proxy.")


def create_app(services: Services, pool: HttpPool) -> FastAPI:
    app = plain_app()
    app.add_middleware(_refusing_bad_requests)
    app.mount(PREFIX, admin_app(services.recorder, services.settings))

    @app.post("{base:path}/responses/input_tokens")
    @app.post("{base:path}/responses/compact")
    @app.post("{base:path}/responses/")
    @app.post("{base:path}/responses")
    async def turn(request: Request) -> Response:
        return LiveResponse(partial(http_turn, services, pool, _head_of(request.scope)))

    @app.websocket("/{path:path}")
    async def socket(websocket: WebSocket) -> None:
        await upgrade(services, pool.endpoint, _head_of(websocket.scope), websocket)

    async def anything_else(scope: Scope, receive: Receive, send: Send) -> None:
        head = _head_of(scope)
        is_browser = head.method == "GET" and "text/html" in header(head.headers, b"accept")
        if scope["path"] == PREFIX or (scope["path"] == "/" and is_browser):
            await RedirectResponse(f".{PREFIX}/", 302)(scope, receive, send)
        else:
            await LiveResponse(partial(relay, services, pool, head))(scope, receive, send)

    app.mount("", anything_else)
    app.router.default = anything_else  # no pattern matches a path with an escaped line break
    return app


def _head_of(scope: Scope) -> RequestHead:
    """The path goes upstream with its escapes as they came."""
    raw_path = scope["raw_path"].decode("ascii")
    path = raw_path[3:] if raw_path == "/v1" or raw_path.startswith("/v1/") else raw_path
    return RequestHead(scope.get("method", "GET"), path, scope["query_string"].decode("latin-1"), scope["headers"])


def _refusing_bad_requests(app: ASGIApp) -> ASGIApp:
    async def screened(scope: Scope, receive: Receive, send: Send) -> None:
        problem = _problem_with(scope)
        await (response_of(problem) if problem else app)(scope, receive, send)

    return screened


def _problem_with(scope: Scope) -> Problem | None:
    headers = scope["headers"]
    if not scope["raw_path"].startswith(b"/") or _DOT_SEGMENT.search(scope["path"]):
        return _BAD_PATH
    if header(headers, b"origin") and not scope["path"].startswith(PREFIX):
        on_loopback = is_loopback(scope["server"][0])
        if is_foreign_page(scope.get("method", "GET"), headers, on_loopback=on_loopback):
            return _FOREIGN_PAGE
    if scope["type"] == "http" and header(headers, b"upgrade").lower() == "websocket":
        return no_websocket("WebSockets are not served")
    return None
