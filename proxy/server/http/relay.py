"""HTTP requests that are not turns. They pass through unguarded and unread."""

import re
from collections.abc import Awaitable, Callable
from contextlib import closing
from urllib.parse import quote, unquote

from proxy.guard.failures import inviting_a_retry
from proxy.server.http.connection import Connection, headers_of
from proxy.turn.services import Services
from proxy.upstream.errors import Unreachable, UpstreamError
from proxy.upstream.headers import as_mapping, forwardable, header, with_retry_advice, without
from proxy.upstream.http.pool import HttpPool
from proxy.upstream.interface import RequestHead
from proxy.wire.codec import encode
from proxy.wire.errors import ApiError

_OF_A_RESPONSE = re.compile(r"(.*/responses/)([^/]+)(/(?:cancel|input_items))?/?")
_UNGUARDED = {"/chat/completions": "chat_completions", "/completions": "completions"}

Read = Callable[[], Awaitable[bytes]]


async def relay(services: Services, pool: HttpPool, head: RequestHead, connection: Connection) -> None:
    posted_to = head.path.rstrip("/") if head.method == "POST" else ""
    if kind := next((kind for end, kind in _UNGUARDED.items() if posted_to.endswith(end)), None):
        services.recorder.count_unguarded(kind)
    has_body = any(header(head.headers, name) not in ("", "0") for name in (b"content-length", b"transfer-encoding"))
    body = connection.body() if has_body else b"".join([piece async for piece in connection.body()])
    head, renamed = await _with_real_id(services, head._replace(headers=forwardable(head.headers)))
    try:
        with closing(await pool.send(head, body)) as response:
            headers = without(response.headers, (b"content-length",)) if renamed else response.headers
            read = _replacing(response.read, *renamed) if renamed else response.read
            start = await read() if response.status == 429 else b""
            error = ApiError.from_http(429, start, as_mapping(response.headers)) if start else None
            await connection.start(response.status, with_retry_advice(headers, error))
            if start:
                await connection.write(start)
            await connection.pipe(read)
    except UpstreamError as failure:
        problem = inviting_a_retry(f"{failure}.", is_unreachable=isinstance(failure, Unreachable))
        await connection.reply(problem.status, headers_of(problem), problem.body())


async def _with_real_id(services: Services, head: RequestHead) -> tuple[RequestHead, tuple[bytes, bytes] | None]:
    """A retried response is stored upstream under another id. Returns that and the client's too, as JSON."""
    found = _OF_A_RESPONSE.fullmatch(head.path)
    shown_id = unquote(found[2]) if found else ""
    if not found or not (real_id := (await services.ids.real_ids([shown_id])).get(shown_id)):
        return head, None
    headers = [*without(head.headers, (b"accept-encoding",)), (b"accept-encoding", b"identity")]
    path = found[1] + quote(real_id, safe="") + (found[3] or "")
    return head._replace(path=path, headers=headers), (encode(real_id), encode(shown_id))


def _replacing(read: Read, old: bytes, new: bytes) -> Read:
    """Reads with one JSON string in place of another, whether the reply is a body or a stream of events."""
    tail = b""

    async def read_replaced() -> bytes:
        nonlocal tail
        while piece := await read():
            data = (tail + piece).replace(old, new)
            kept = next((size for size in range(len(old) - 1, 0, -1) if data.endswith(old[:size])), 0)
            data, tail = data[: len(data) - kept], data[len(data) - kept :]
            if data:
                return data
        data, tail = tail, b""
        return data

    return read_replaced
