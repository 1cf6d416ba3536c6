"""HTTP requests that are not turns. They pass through unguarded, and all but a few of them unread."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing, closing
from urllib.parse import quote, unquote

from msgspec.structs import replace

from proxy.drivers.alarm import Alarm
from proxy.drivers.http.exchange import HttpExchange, pieces_of
from proxy.drivers.http.request_body import RequestBody
from proxy.drivers.memory import MemoryShare
from proxy.drivers.parts import DropConnection, Refused, Reply, ReplyHead, RequestHead
from proxy.drivers.services import Services
from proxy.upstream.errors import UpstreamError
from proxy.upstream.headers import forwardable, header, with_retry_advice, without
from proxy.upstream.http import Body
from proxy.wire.codec import encode
from proxy.wire.errors import ApiError, Problem

_WITH_A_HISTORY = ("/responses/compact", "/responses/input_tokens")
_OF_A_RESPONSE = re.compile(r"(.*/responses/)([^/]+)(/(?:cancel|input_items))?/?")
_UNGUARDED = {"/chat/completions": "chat_completions", "/completions": "completions"}


async def relay(services: Services, request: RequestHead, pieces: AsyncIterator[bytes]) -> Reply:
    path = request.path.rstrip("/") if request.method == "POST" else ""
    if kind := next((kind for end, kind in _UNGUARDED.items() if path.endswith(end)), None):
        services.recorder.count_unguarded(kind)
    with MemoryShare(services.memory) as share:
        try:
            if path.endswith(_WITH_A_HISTORY):
                reply = _exchange(services, *(await RequestBody.read(services, request, pieces, share)).outgoing())
            else:
                reply = await _unread(services, request, pieces)
        except Refused as refused:
            yield ReplyHead.of(refused.problem)
            return
        async with aclosing(reply):
            async for piece in reply:
                yield piece


async def _unread(services: Services, request: RequestHead, pieces: AsyncIterator[bytes]) -> Reply:
    """A response that was retried behind its envelope is stored upstream under another id."""
    has_body = any(header(request.headers, name) not in ("", "0") for name in (b"content-length", b"transfer-encoding"))
    body = pieces if has_body else b"".join([piece async for piece in pieces])
    request = replace(request, headers=forwardable(request.headers))
    found = _OF_A_RESPONSE.fullmatch(request.path)
    if not found or (real_id := await services.recorder.real_id(unquote(found[2]))) == unquote(found[2]):
        return _exchange(services, request, body)
    headers = [*without(request.headers, (b"accept-encoding",)), (b"accept-encoding", b"identity")]
    request = replace(request, path=found[1] + quote(real_id, safe="") + (found[3] or ""), headers=headers)
    return _replacing(_exchange(services, request, body), encode(real_id), encode(unquote(found[2])))


async def _exchange(services: Services, request: RequestHead, body: Body) -> Reply:
    with closing(HttpExchange(services, request, body)) as exchange:
        try:
            with closing(Alarm(services)) as alarm, alarm:
                reply = await exchange.reply()
                start = await reply.read() if reply.status == 429 else b""
        except UpstreamError as error:
            yield ReplyHead.of(Problem(502, "server_error", f"Turnguard: server error: {error}."))
            return
        if start:
            yield ReplyHead(reply.status, with_retry_advice(reply.headers, ApiError.from_http(reply.status, start)))
            yield start
        else:
            yield ReplyHead(reply.status, reply.headers)
        try:
            async for piece in pieces_of(services, reply):
                yield piece
        except UpstreamError:
            raise DropConnection from None


async def _replacing(reply: Reply, old: bytes, new: bytes) -> Reply:
    """The reply with one JSON string in place of another, whether it is a body or a stream of events."""
    tail = b""
    async with aclosing(reply):
        async for piece in reply:
            if isinstance(piece, ReplyHead):
                yield replace(piece, headers=without(piece.headers, (b"content-length",)))
                continue
            data = (tail + piece).replace(old, new)
            kept = next((size for size in range(len(old) - 1, 0, -1) if data.endswith(old[:size])), 0)
            tail = data[len(data) - kept :]
            yield data[: len(data) - kept]
    yield tail
