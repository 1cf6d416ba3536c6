"""A request for a WebSocket. Upstream's socket is opened first, so that its answer can be the client's."""

from collections.abc import Awaitable, Callable
from functools import partial

from websockets.asyncio.client import ClientConnection

from proxy.drivers.beginning import requested_hold
from proxy.drivers.parts import Refused, ReplyHead, RequestHead
from proxy.drivers.services import Services
from proxy.drivers.sockets.client import ClientSocket
from proxy.drivers.sockets.session import Session
from proxy.drivers.sockets.tunnel import tunnel
from proxy.guard.policy import read_limit
from proxy.upstream.errors import UpstreamError
from proxy.upstream.headers import without_own
from proxy.upstream.sockets import UpgradeRefused, headers_of, open_socket
from proxy.wire.errors import Problem

# Any other answer means that upstream has no WebSocket here.
_PASSED_REFUSALS = (401, 403, 429, 502, 503, 504)


def no_websocket(cause: str) -> Problem:
    """426 is the only refusal on which Codex falls back to HTTP at once."""
    return Problem(426, "websocket_not_supported", f"Turnguard: {cause}. Use HTTP.")


async def upgrade(services: Services, request: RequestHead, client: ClientSocket, *, guarded: bool) -> None:
    limit = read_limit(services.settings)
    connect: Callable[[], Awaitable[ClientConnection]]
    connect = partial(open_socket, services.endpoint, request.path, request.query, request.headers, limit)
    try:
        requested_hold(request.headers)
        upstream = await connect()
    except (Refused, UpstreamError) as error:
        await client.deny(_denial(error))
        return
    assert upstream.response
    await client.accept(upstream.subprotocol, without_own(headers_of(upstream.response)))
    if guarded:
        await Session(services, request.headers, client, upstream, connect).run()
    else:
        services.recorder.count_unguarded("tunnel")
        await tunnel(services, client, upstream)
    services.note_closed_socket()


def _denial(error: Refused | UpstreamError) -> ReplyHead:
    if isinstance(error, Refused):
        return ReplyHead.of(error.problem)
    if not isinstance(error, UpgradeRefused):
        return ReplyHead.of(Problem(502, "server_error", f"Turnguard: server error: {error}."))
    if error.status in _PASSED_REFUSALS:
        return ReplyHead(error.status, error.headers, error.body)
    return ReplyHead.of(no_websocket(str(error)))
