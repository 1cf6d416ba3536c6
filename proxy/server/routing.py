"""Which requests are turns, which only pass through, and which are refused. Routing is on the raw path."""

import re
from collections.abc import AsyncIterator

from starlette.types import Scope

from proxy.drivers.http.relay import relay
from proxy.drivers.http.turn import http_turn
from proxy.drivers.parts import Reply, ReplyHead, RequestHead
from proxy.drivers.services import Services
from proxy.drivers.sockets.client import ClientSocket
from proxy.drivers.sockets.upgrade import no_websocket, upgrade
from proxy.server.admin import PREFIX
from proxy.server.origins import is_foreign_page, is_loopback
from proxy.upstream.headers import header
from proxy.wire.errors import Problem

_DOT_SEGMENT = re.compile(r"[/\\]\.\.?(?:[/\\;]|\Z)")

_BAD_PATH = Problem(400, "invalid_path", "Turnguard: a path must start with '/' and have no '.' or '..' segment.")
_FOREIGN_PAGE = Problem(403, "forbidden_origin", "Turnguard: a page from another site may not use this proxy.")
_TO_THE_PAGE = ReplyHead(302, [(b"location", f".{PREFIX}/".encode())], b"")


def route(services: Services, scope: Scope, body: AsyncIterator[bytes]) -> Reply:
    request = _request_of(scope)
    if problem := _refusal_of(scope, request):
        return _answer(ReplyHead.of(problem))
    if header(request.headers, b"upgrade").lower() == "websocket":
        return _answer(ReplyHead.of(no_websocket("WebSockets are not served")))
    if request.method == "POST" and _is_responses(request):
        return http_turn(services, request, body)
    if request.method == "GET" and scope["path"] == "/" and "text/html" in header(request.headers, b"accept"):
        return _answer(_TO_THE_PAGE)
    return relay(services, request, body)


async def route_socket(services: Services, scope: Scope, client: ClientSocket) -> None:
    request = _request_of(scope)
    if problem := _refusal_of(scope, request):
        await client.deny(ReplyHead.of(problem))
    else:
        await upgrade(services, request, client, guarded=_is_responses(request))


def _request_of(scope: Scope) -> RequestHead:
    raw_path = scope["raw_path"].decode("ascii")
    path = raw_path[3:] if raw_path == "/v1" or raw_path.startswith("/v1/") else raw_path
    return RequestHead(scope.get("method", "GET"), path, scope["query_string"].decode("latin-1"), scope["headers"])


def _is_responses(request: RequestHead) -> bool:
    return request.path.rstrip("/").endswith("/responses")


def _refusal_of(scope: Scope, request: RequestHead) -> Problem | None:
    if not scope["raw_path"].startswith(b"/") or _DOT_SEGMENT.search(scope["path"]):
        return _BAD_PATH
    if header(request.headers, b"origin"):
        on_loopback = is_loopback(scope["server"][0])
        return _FOREIGN_PAGE if is_foreign_page(request.method, request.headers, on_loopback=on_loopback) else None
    return None


async def _answer(head: ReplyHead) -> Reply:
    yield head
