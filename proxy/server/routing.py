"""Which requests are turns, which only pass through, and which are refused. Routing is on the raw path."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing
from urllib.parse import quote, unquote

from msgspec.structs import replace
from starlette.types import Scope

from proxy.turn.intake import Intake, Refused
from proxy.turn.loop import Turn
from proxy.turn.messages import Head, Incoming, Reply
from proxy.turn.relay import relay
from proxy.turn.services import Services
from proxy.upstream import Body, forwardable, header
from proxy.wire.errors import Problem

_DOT_SEGMENT = re.compile(r"[/\\]\.\.?(?:[/\\;]|\Z)")
_REPAIRED_ROUTES = ("/responses/compact", "/responses/input_tokens")
_RESPONSE_ROUTE = re.compile(r"(.*/responses/)([^/]+)(/(?:cancel|input_items))?")

_BAD_PATH = Problem(400, "invalid_path", "Turnguard: a path must start with '/' and have no '.' or '..' segment.")
# 426 is the only refusal on which Codex falls back to HTTP at once.
_NO_WEBSOCKETS = Problem(426, "websocket_not_supported", "Turnguard: WebSockets are not served. Use HTTP.")


def route(services: Services, scope: Scope, body: AsyncIterator[bytes]) -> Reply:
    raw_path = scope["raw_path"].decode("ascii")
    path = raw_path[3:] if raw_path == "/v1" or raw_path.startswith("/v1/") else raw_path
    incoming = Incoming(scope["method"], path, scope["query_string"].decode("latin-1"), scope["headers"])
    if not raw_path.startswith("/") or _DOT_SEGMENT.search(scope["path"]):
        return _refuse(_BAD_PATH)
    if header(incoming.headers, b"upgrade").lower() == "websocket":
        return _refuse(_NO_WEBSOCKETS)
    if incoming.method == "POST" and path.endswith("/responses"):
        return Turn(services, incoming).reply(body)
    return _pass_through(services, incoming, body)


async def _refuse(problem: Problem) -> Reply:
    yield Head.of(problem)


async def _pass_through(services: Services, incoming: Incoming, pieces: AsyncIterator[bytes]) -> Reply:
    body: Body
    if incoming.method == "POST" and incoming.path.endswith(_REPAIRED_ROUTES):
        try:
            request, body = (await Intake.read(services, incoming, pieces)).outgoing()
        except Refused as refused:
            yield Head.of(refused.problem)
            return
    else:
        request = replace(
            incoming, path=await _real_path(services, incoming.path), headers=forwardable(incoming.headers)
        )
        has_body = any(
            header(incoming.headers, name) not in ("", "0") for name in (b"content-length", b"transfer-encoding")
        )
        body = pieces if has_body else b"".join([piece async for piece in pieces])
    async with aclosing(relay(services, request, body)) as reply:
        async for piece in reply:
            yield piece


async def _real_path(services: Services, path: str) -> str:
    """A response that was retried behind its envelope is stored upstream under another id."""
    found = _RESPONSE_ROUTE.fullmatch(path)
    if not found:
        return path
    shown_id = unquote(found[2])
    real_id = await services.recorder.real_id(shown_id)
    return path if real_id == shown_id else found[1] + quote(real_id, safe="") + (found[3] or "")
