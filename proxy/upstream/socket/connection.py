"""Opening, writing to and closing a WebSocket to upstream."""

from typing import NamedTuple

from websockets import ConnectionClosed, InvalidHandshake, InvalidProxyStatus, InvalidStatus, ProxyError, Subprotocol
from websockets.asyncio.client import ClientConnection, connect
from websockets.frames import EXTERNAL_CLOSE_CODES, CloseCode
from websockets.http11 import Response

from proxy.upstream.endpoint import CONNECT_SECONDS, Endpoint
from proxy.upstream.errors import Unreachable, UpgradeRefused
from proxy.upstream.headers import Headers, end_to_end, forwardable
from proxy.upstream.interface import RequestHead
from proxy.wire.codec import Bytes

_CLOSE_SECONDS = 2
_FRAGMENT_BYTES = 1024 * 1024
_APPLICATIONS_CLOSE_CODES = range(3000, 5000)

Frame = str | bytes


class Close(NamedTuple):
    code: int
    reason: str = ""

    @classmethod
    def mirroring(cls, code: int | None, reason: str | None) -> "Close":
        """The close to send to one side when the other has closed. Some codes describe a close, but may not be sent."""
        if code is None:
            return cls(CloseCode.INTERNAL_ERROR)
        if code in EXTERNAL_CLOSE_CODES or code in _APPLICATIONS_CLOSE_CODES:
            return cls(code, reason or "")
        return cls(CloseCode.NORMAL_CLOSURE if code == CloseCode.NO_STATUS_RCVD else CloseCode.INTERNAL_ERROR)

    @classmethod
    def of(cls, closed: ConnectionClosed) -> "Close":
        """Upstream's close, or the one with which this side refused a frame."""
        frame = closed.rcvd or closed.sent
        return cls.mirroring(frame.code, frame.reason) if frame else UPSTREAM_GONE


SHUTTING_DOWN = Close(CloseCode.SERVICE_RESTART, "Turnguard is shutting down")
UPSTREAM_GONE = Close(CloseCode.INTERNAL_ERROR, "Turnguard has lost its socket to upstream")


class _ConnectWithoutRedirects(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc


async def open_socket(endpoint: Endpoint, head: RequestHead, frame_limit: int) -> ClientConnection:
    url = "ws" + endpoint.url(head.path, head.query).removeprefix("http")
    headers = _not_of_the_handshake(forwardable(head.headers))
    try:
        connection = await _ConnectWithoutRedirects(
            url,
            additional_headers=[(name.decode(), value.decode("latin-1")) for name, value in headers],
            user_agent_header=None,
            subprotocols=_offered_subprotocols(head.headers) or None,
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
        raise Unreachable(endpoint, _cause_of(error)) from None
    except InvalidHandshake:
        raise UpgradeRefused from None
    endpoint.has_answered = True
    return connection


async def send_text(connection: ClientConnection, text: Bytes) -> None:
    """A large message goes in fragments, as the library would otherwise keep two more copies until it has left."""
    if len(text) <= _FRAGMENT_BYTES:
        await connection.send(text, text=True)
    else:
        starts = range(0, len(text), _FRAGMENT_BYTES)
        await connection.send((text[start : start + _FRAGMENT_BYTES] for start in starts), text=True)


def headers_of(answer: Response) -> Headers:
    """The headers of upstream's answer to the upgrade that the client is to get."""
    pairs = [(name.lower().encode(), value.encode("latin-1", "replace")) for name, value in answer.headers.raw_items()]
    return _not_of_the_handshake(end_to_end(pairs))


def _offered_subprotocols(headers: Headers) -> list[Subprotocol]:
    offers = b",".join(value for name, value in headers if name == b"sec-websocket-protocol").decode("latin-1")
    return [Subprotocol(name) for name in offers.replace(",", " ").split()]


def _cause_of(error: Exception) -> str:
    """The text of any other type of error may hold a URL or a header, and so a key."""
    text = str(error) if isinstance(error, OSError | InvalidProxyStatus) else ""
    return text or type(error).__name__


def _not_of_the_handshake(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if not name.startswith((b"sec-websocket-", b"content-length"))]
