"""One upstream, with its settings. It decides which of its requests are turns, and which only pass through."""

from functools import partial

from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from proxy.server.http.connection import answer_until_hang_up, response_of
from proxy.server.http.relay import relay
from proxy.server.http.turn import http_turn
from proxy.server.socket.upgrade import no_websocket, upgrade
from proxy.turn.services import Services
from proxy.upstream.headers import header
from proxy.upstream.http.pool import HttpPool
from proxy.upstream.interface import RequestHead

_TURN_ROUTES = ("/responses", "/responses/", "/responses/compact", "/responses/input_tokens")


class Profile:
    """A plain ASGI app. FastAPI would add nothing to these routes but its cost, since their bytes pass as they came."""

    def __init__(self, services: Services, pool: HttpPool) -> None:
        self.services = services
        self.pool = pool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        head = _head_of(scope)
        if scope["type"] == "websocket" and self.services.settings.websockets:
            await upgrade(self.services, self.pool.endpoint, head, WebSocket(scope, receive, send))
        elif header(head.headers, b"upgrade").lower() == "websocket":
            await response_of(no_websocket("WebSockets are not served"))(scope, receive, send)
        else:
            is_turn = head.method == "POST" and scope["path"].endswith(_TURN_ROUTES)
            answer = http_turn if is_turn else relay
            await answer_until_hang_up(partial(answer, self.services, self.pool, head), receive, send)


def _head_of(scope: Scope) -> RequestHead:
    """The path goes upstream with its escapes as they came."""
    path = scope["raw_path"].decode("ascii")
    if path == "/v1" or path.startswith("/v1/"):
        path = path.removeprefix("/v1")
    return RequestHead(scope.get("method", "GET"), path, scope["query_string"].decode("latin-1"), scope["headers"])
