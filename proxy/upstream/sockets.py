"""The WebSocket client."""

from websockets import InvalidHandshake, InvalidProxyStatus, InvalidStatus, ProxyError, Subprotocol
from websockets.asyncio.client import ClientConnection, connect
from websockets.http11 import Response

from proxy.upstream.endpoint import CONNECT_SECONDS, Endpoint
from proxy.upstream.errors import Unreachable, UpstreamError
from proxy.upstream.headers import Headers, end_to_end, forwardable
from proxy.wire.codec import Bytes

_CLOSE_SECONDS = 2
_FRAGMENT_BYTES = 1024 * 1024


class UpgradeRefused(UpstreamError):
    """Upstream answered, but not with a WebSocket. The status is 0 if the answer could not be read."""

    def __init__(self, status: int = 0, headers: Headers | None = None, body: bytes = b"") -> None:
        super().__init__(f"upstream answered the WebSocket upgrade with {status or 'no valid handshake'}")
        self.status, self.headers, self.body = status, headers or [], body


class _ConnectWithoutRedirects(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc


async def open_socket(
    endpoint: Endpoint, path: str, query: str, headers: Headers, frame_limit: int
) -> ClientConnection:
    url = "ws" + endpoint.url(path, query).removeprefix("http")
    offered = b",".join(value for name, value in headers if name == b"sec-websocket-protocol").decode("latin-1")
    passed = [(name.decode(), value.decode("latin-1")) for name, value in _not_of_the_handshake(forwardable(headers))]
    try:
        return await _ConnectWithoutRedirects(
            url,
            additional_headers=passed,
            user_agent_header=None,
            subprotocols=[Subprotocol(name) for name in offered.replace(",", " ").split()] or None,
            compression=None,
            proxy=endpoint.proxy,
            ssl=endpoint.tls if url.startswith("wss") else None,
            open_timeout=CONNECT_SECONDS,
            close_timeout=_CLOSE_SECONDS,
            ping_timeout=None,  # a pong waits behind whatever a slow client has not yet taken
            max_size=frame_limit,
        )
    except InvalidStatus as refusal:
        answer = refusal.response
        raise UpgradeRefused(answer.status_code, headers_of(answer), bytes(answer.body)) from None
    except (OSError, ProxyError, ValueError) as error:
        cause = error if str(error) and isinstance(error, OSError | InvalidProxyStatus) else type(error).__name__
        raise Unreachable(f"cannot reach upstream {endpoint.host}: {cause}") from None
    except InvalidHandshake:
        raise UpgradeRefused from None


async def send_text(connection: ClientConnection, text: Bytes) -> None:
    """A large message goes in fragments, as the library would otherwise keep two more copies until it has left."""
    if len(text) <= _FRAGMENT_BYTES:
        await connection.send(text, text=True)
    else:
        starts = range(0, len(text), _FRAGMENT_BYTES)
        await connection.send((text[start : start + _FRAGMENT_BYTES] for start in starts), text=True)


def headers_of(answer: Response) -> Headers:
    """Those of upstream's answer to the upgrade that are for the client."""
    pairs = [(name.lower().encode(), value.encode("latin-1", "replace")) for name, value in answer.headers.raw_items()]
    return _not_of_the_handshake(end_to_end(pairs))


def _not_of_the_handshake(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if not name.startswith((b"sec-websocket-", b"content-length"))]
