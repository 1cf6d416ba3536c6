"""A turn's requests over HTTP, with their replies decoded and cut into events."""

import asyncio
from collections.abc import AsyncIterator
from typing import cast

from proxy.upstream.encodings import Inflater
from proxy.upstream.errors import Cut
from proxy.upstream.headers import Headers, encoding_of, forwardable, header, with_own_idempotency_key, without
from proxy.upstream.http.pool import Body, HttpPool, HttpResponse
from proxy.upstream.interface import Form, RequestHead
from proxy.wire import events, sse
from proxy.wire.codec import Bytes
from proxy.wire.events import Event
from proxy.wire.request import Request

_SMALL_BODY_BYTES = 256 * 1024
_CLEAR_CACHE = b"x-openrouter-cache-clear"


class HttpUpstream:
    """An unchanged body goes as it came, and any other uncompressed."""

    def __init__(self, pool: HttpPool, head: RequestHead, request: Request, compressed: Bytes | None, limit: int):
        self._pool = pool
        self._head = head
        self._request = request
        self._compressed = compressed
        self._limit = limit

    async def send(self, body: Bytes | None, *, generation: int = 0) -> "HttpReply":
        headers = self._head.headers
        if body is None:
            body = self._compressed or self._request.body
        else:
            headers = without(headers, [b"content-encoding"])
        if generation:
            headers = self._past_caches(headers, generation)
        headers = forwardable(without(headers, [b"content-length", b"accept-encoding"]))
        # A compressing server buffers events, so a turn asks for no compression.
        headers += [(b"content-length", b"%d" % len(body)), (b"accept-encoding", b"identity")]
        upload = _Upload(body)
        head = self._head._replace(headers=headers)
        response = await self._pool.send(head, upload.body, repeatable=self._is_repeatable)
        return HttpReply(response, self._limit, upload.seconds_since_end(), expects_stream=self._request.stream)

    @property
    def _is_repeatable(self) -> bool:
        """Whether it does no harm to send the request twice. Only a stream would show that a hosted tool has acted."""
        request = self._request
        may_act_unseen = request.has_acting_hosted_tool and not request.stream
        return not (request.has_effects or may_act_unseen)

    def _past_caches(self, headers: Headers, generation: int) -> Headers:
        headers = with_own_idempotency_key(headers, generation)
        # OpenRouter's cache is turned on by a header, or by a preset that the request need not show.
        if header(headers, b"x-openrouter-cache") or self._pool.endpoint.host.endswith("openrouter.ai"):
            return [*without(headers, [_CLEAR_CACHE]), (_CLEAR_CACHE, b"true")]
        return headers


class _Upload:
    """Notes when a body has left. A small one leaves at once, and a large one when the pool has taken all of it."""

    def __init__(self, content: Bytes) -> None:
        self._content = content
        self._now = asyncio.get_running_loop().time
        self._ended_at: float | None = self._now()

    @property
    def body(self) -> Body:
        return self._content if len(self._content) <= _SMALL_BODY_BYTES else self

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._ended_at = None
        yield cast(bytes, self._content)
        self._ended_at = self._now()

    def seconds_since_end(self) -> float:
        return 0.0 if self._ended_at is None else self._now() - self._ended_at


class HttpReply:
    def __init__(self, response: HttpResponse, limit: int, seconds_since_upload: float, *, expects_stream: bool):
        self.status = response.status
        self.headers = response.headers
        self.seconds_since_upload = seconds_since_upload
        content_type, encoding = header(self.headers, b"content-type").lower(), encoding_of(self.headers)
        is_sse = self.status == 200 and ("text/event-stream" in content_type if content_type else expects_stream)
        # Reading a stream of an unknown kind to its end would only hold it up.
        is_other_stream = self.status == 200 and expects_stream and not is_sse and "json" not in content_type
        self._inflater = None if is_other_stream else Inflater.of(encoding, limit)
        self.form: Form = "stream" if is_sse else "whole"
        if is_other_stream or (encoding and not self._inflater):
            self.form = "opaque"
        else:
            self.headers = without(self.headers, (b"content-length", b"content-encoding"))
        self._response = response
        self._framer = sse.Framer()

    @property
    def unfinished_bytes(self) -> int:
        return len(self._framer.pending)

    async def read_events(self) -> list[Event]:
        if data := await self._response.read():
            return list(map(events.from_sse, self._framer.feed(self._inflater.feed(data) if self._inflater else data)))
        # Some servers leave out the blank line after their last event.
        last = events.from_sse(bytes(self._framer.pending))
        is_whole_comment = last.frame.endswith(b"\n") and last.frame.lstrip()[:1] in (b":", b"")
        if last.type in events.ENDINGS or last.type == events.DONE_MARKER or is_whole_comment:
            self._framer.pending.clear()
            return [last]
        raise Cut("upstream ended the stream with no terminal event")

    async def read_bytes(self) -> bytes:
        data = bytes(self._framer.pending)
        self._framer.pending.clear()
        while not data and (data := await self._response.read()):
            data = self._inflater.feed(data) if self._inflater else data
        return data

    def close(self) -> None:
        self._response.close()
