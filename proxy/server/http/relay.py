"""HTTP requests that are not turns. They pass through unguarded and unread."""

import re
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import NamedTuple
from urllib.parse import quote, unquote

from proxy.guard.failures import inviting_a_retry
from proxy.server.http.connection import Connection, headers_of
from proxy.turn.services import Services
from proxy.upstream.errors import Unreachable, UpstreamError
from proxy.upstream.headers import as_mapping, forwardable, header, with_retry_advice, without
from proxy.upstream.http.pool import Body, HttpPool, HttpResponse
from proxy.upstream.interface import RequestHead
from proxy.wire.codec import encode
from proxy.wire.errors import ApiError

_OF_A_RESPONSE = re.compile(r"(?P<before>.*/responses/)(?P<id>[^/]+)(?P<after>/cancel|/input_items|)/?")
_UNGUARDED = {"/chat/completions": "chat_completions", "/completions": "completions"}

Read = Callable[[], Awaitable[bytes]]


class _Alias(NamedTuple):
    """A retried response is stored upstream under another id than the one that its client was shown."""

    shown_id: str
    real_id: str
    real_path: str


async def relay(services: Services, pool: HttpPool, head: RequestHead, connection: Connection) -> None:
    if kind := _unguarded_kind(head):
        services.recorder.count_unguarded(kind)
    body = await _body_of(head, connection)
    head = head._replace(headers=forwardable(head.headers))
    if alias := await _alias_in(head.path, services):
        # The reply will have its id replaced, so it must not be compressed.
        headers = [*without(head.headers, [b"accept-encoding"]), (b"accept-encoding", b"identity")]
        head = head._replace(path=alias.real_path, headers=headers)
    try:
        with closing(await pool.send(head, body)) as response:
            await _pass_on(response, alias, connection)
    except UpstreamError as error:
        problem = inviting_a_retry(f"{error}.", is_unreachable=isinstance(error, Unreachable))
        await connection.reply(problem.status, headers_of(problem), problem.body())


def _unguarded_kind(head: RequestHead) -> str | None:
    """Generations of the older APIs are counted, so that nobody takes them to be guarded."""
    if head.method == "POST":
        for route, kind in _UNGUARDED.items():
            if head.path.rstrip("/").endswith(route):
                return kind
    return None


async def _body_of(head: RequestHead, connection: Connection) -> Body:
    if header(head.headers, b"transfer-encoding") or header(head.headers, b"content-length") not in ("", "0"):
        return connection.body()
    # An empty body is read too, since the watch for a hang-up starts at its end.
    return b"".join([piece async for piece in connection.body()])


async def _alias_in(path: str, services: Services) -> _Alias | None:
    found = _OF_A_RESPONSE.fullmatch(path)
    if not found:
        return None
    shown_id = unquote(found["id"])
    real_ids = await services.ids.real_ids([shown_id])
    if real_id := real_ids.get(shown_id):
        return _Alias(shown_id, real_id, found["before"] + quote(real_id, safe="") + found["after"])
    return None


async def _pass_on(response: HttpResponse, alias: _Alias | None, connection: Connection) -> None:
    headers = response.headers
    read: Read = response.read
    if alias:
        headers = without(headers, [b"content-length"])
        read = _replacing(read, encode(alias.real_id), encode(alias.shown_id))
    # Only the body of a 429 shows whether it is worth retrying.
    first_piece = await read() if response.status == 429 else b""
    if first_piece:
        headers = with_retry_advice(headers, ApiError.from_http(429, first_piece, as_mapping(headers)))
    await connection.start(response.status, headers)
    if first_piece:
        await connection.write(first_piece)
    await connection.pipe(read)


def _replacing(read: Read, old: bytes, new: bytes) -> Read:
    """Reads with one JSON string in place of another, whether the reply is a body or a stream of events."""
    held = b""

    async def read_replaced() -> bytes:
        nonlocal held
        while piece := await read():
            ready, held = _split_before_partial((held + piece).replace(old, new), old)
            if ready:
                return ready
        rest = held
        held = b""
        return rest

    return read_replaced


def _split_before_partial(data: bytes, wanted: bytes) -> tuple[bytes, bytes]:
    """The second part is the longest end of `data` that the next piece could complete to `wanted`."""
    for size in range(len(wanted) - 1, 0, -1):
        if data.endswith(wanted[:size]):
            return data[:-size], data[-size:]
    return data, b""
