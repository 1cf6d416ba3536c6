"""A request for a WebSocket. Upstream's socket is opened first, so that its answer can be the client's."""

from contextlib import suppress
from functools import partial

from starlette.responses import Response
from starlette.websockets import WebSocket, WebSocketDisconnect

from proxy.guard.failures import inviting_a_retry
from proxy.guard.policy import read_limit
from proxy.server.http.connection import response_of
from proxy.server.socket.client import ClientSocket
from proxy.server.socket.session import MODES, Session
from proxy.server.socket.tunnel import tunnel
from proxy.turn.admission import chosen
from proxy.turn.services import Services
from proxy.upstream.endpoint import Endpoint
from proxy.upstream.errors import Unreachable, UpgradeRefused, UpstreamError
from proxy.upstream.headers import without_own
from proxy.upstream.interface import RequestHead
from proxy.upstream.socket.connection import headers_of, open_socket
from proxy.wire.errors import Problem, Refused

# Any other answer means that upstream has no WebSocket here.
_PASSED_REFUSALS = (401, 403, 429, 502, 503, 504)


def no_websocket(cause: str) -> Problem:
    """426 is the only refusal on which Codex falls back to HTTP at once."""
    return Problem(426, "websocket_not_supported", f"Turnguard: {cause}. Use HTTP.")


async def upgrade(services: Services, endpoint: Endpoint, head: RequestHead, websocket: WebSocket) -> None:
    connect = partial(open_socket, endpoint, head, read_limit(services.settings))
    try:
        chosen("hold", services, head.headers)  # a bad value is refused now, and not at every turn
        mode = MODES[chosen("mode", services, head.headers)]
        upstream = await connect()
    except (Refused, UpstreamError) as error:
        with suppress(OSError, WebSocketDisconnect):
            await websocket.send_denial_response(_denial(error))
        return
    assert upstream.response
    with suppress(OSError, WebSocketDisconnect):
        await websocket.accept(upstream.subprotocol, without_own(headers_of(upstream.response)))
    client = ClientSocket(websocket)
    if head.path.rstrip("/").endswith("/responses"):
        await Session(services, head, client, mode).run(upstream, connect)
    else:
        services.recorder.count_unguarded("tunnel")
        await tunnel(services, client, upstream)


def _denial(error: Refused | UpstreamError) -> Response:
    if isinstance(error, Refused):
        return response_of(error.problem)
    if not isinstance(error, UpgradeRefused):
        return response_of(inviting_a_retry(f"{error}.", is_unreachable=isinstance(error, Unreachable)))
    if error.status not in _PASSED_REFUSALS:
        return response_of(no_websocket(str(error)))
    refusal = Response(error.body, error.status)
    refusal.raw_headers += error.headers
    return refusal
