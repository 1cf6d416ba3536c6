"""A turn's requests over HTTP, with their replies decoded and cut into events."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import cast

from proxy.upstream.encodings import DECODABLE, Inflater
from proxy.upstream.errors import Cut
from proxy.upstream.headers import Headers, encoding_of, forwardable, header, with_own_idempotency_key, without
from proxy.upstream.http.pool import HttpPool, HttpResponse
from proxy.upstream.interface import Form, RequestHead
from proxy.wire import events, sse
from proxy.wire.codec import Bytes
from proxy.wire.events import Event
from proxy.wire.request import Request

# A body of up to this size is handed to the system at once, so its upload takes no time.
_SMALL_BODY_BYTES = 256 * 1024
_CLEAR_CACHE = b"x-openrouter-cache-clear"
_SET_BY_THE_PROXY = (b"content-length", b"accept-encoding")
_OF_THE_ENCODED_BODY = (b"content-length", b"content-encoding")
_STARTS_OF_A_STREAM = (b"event:", b"data:", b"id:", b":")


class HttpUpstream:
    """An unchanged body goes as it came, even if it is compressed. A changed one goes uncompressed."""

    def __init__(
        self,
        pool: HttpPool,
        head: RequestHead,
        request: Request,
        compressed: Bytes | None,
        limit: int,
        *,
        is_repeatable: bool,
    ):
        self._pool = pool
        self._head = head
        self._request = request
        self._compressed = compressed
        self._limit = limit
        self._is_repeatable = is_repeatable
        """Whether it does no harm to send the request twice."""

    async def send(self, body: Bytes | None, *, generation: int = 0) -> "HttpReply":
        headers = forwardable(self._head.headers, dropping=_SET_BY_THE_PROXY)
        if body is None:
            body = self._compressed or self._request.body
        else:
            headers = without(headers, [b"content-encoding"])
        if generation:
            headers = self._past_caches(headers, generation)
        # A compressing server buffers events, so a turn asks for no compression.
        headers += [(b"content-length", b"%d" % len(body)), (b"accept-encoding", b"identity")]
        head = RequestHead(self._head.method, self._head.path, self._head.query, headers)

        now = asyncio.get_running_loop().time
        if len(body) <= _SMALL_BODY_BYTES:
            sent_at = now()
            response = await self._pool.send(head, body, repeatable=self._is_repeatable)
            seconds_since_upload = now() - sent_at
        else:
            upload = _Upload(body, now)
            response = await self._pool.send(head, upload, repeatable=self._is_repeatable)
            seconds_since_upload = upload.seconds_since_end()
        reply = HttpReply(response, self._limit, seconds_since_upload, expects_stream=self._request.stream)
        claims_to_be_json = reply.form == "whole" and reply.status == 200
        if self._request.stream and claims_to_be_json:
            await reply.check_for_a_stream()
        return reply

    def _past_caches(self, headers: Headers, generation: int) -> Headers:
        headers = with_own_idempotency_key(headers, generation)
        # OpenRouter's cache is turned on by a header, or by a preset that the request need not show.
        if header(headers, b"x-openrouter-cache") or self._pool.endpoint.host.endswith("openrouter.ai"):
            return [*without(headers, [_CLEAR_CACHE]), (_CLEAR_CACHE, b"true")]
        return headers


class _Upload:
    """A large body, which notes when the pool has taken all of it. The pool may read it twice."""

    def __init__(self, body: Bytes, now: Callable[[], float]) -> None:
        self._body = body
        self._now = now
        self._ended_at: float | None = None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._ended_at = None
        yield cast(bytes, self._body)  # a bytearray serves as well, and is not copied
        self._ended_at = self._now()

    def seconds_since_end(self) -> float:
        """0 if upstream has answered in mid-upload."""
        return 0.0 if self._ended_at is None else self._now() - self._ended_at


class _Peeked:
    """A response whose first piece has been read, and is given again."""

    def __init__(self, first: bytes, response: "HttpResponse | _Peeked") -> None:
        self._first = first
        self._response = response

    async def read(self) -> bytes:
        first = self._first
        self._first = b""
        return first or await self._response.read()

    def close(self) -> None:
        self._response.close()


class HttpReply:
    def __init__(self, response: HttpResponse, limit: int, seconds_since_upload: float, *, expects_stream: bool):
        encoding = encoding_of(response.headers)
        self.status = response.status
        self.headers = response.headers
        self.form = _form_of(response, encoding, expects_stream=expects_stream)
        self.seconds_since_upload = seconds_since_upload
        self._expects_stream = expects_stream
        self._response: HttpResponse | _Peeked = response
        self._framer = sse.Framer()
        self._inflater: Inflater | None = None
        if self.form != "opaque":
            self.headers = without(self.headers, _OF_THE_ENCODED_BODY)
            if encoding:
                self._inflater = Inflater(encoding, limit)

    @property
    def unfinished_bytes(self) -> int:
        return len(self._framer.pending)

    async def check_for_a_stream(self) -> None:
        """Some gateways call a stream JSON. Taken at their word, it would be held to its end and pass unguarded."""
        try:
            first = await self._response.read()
        except Cut:
            return  # the next read raises it again
        except BaseException:
            self.close()
            raise
        self._response = _Peeked(first, self._response)
        if first.lstrip().startswith(_STARTS_OF_A_STREAM):
            self.form = "stream"

    async def read_events(self) -> list[Event]:
        data = await self._response.read()
        if not data:
            return [self._last_event()]
        if self._inflater:
            data = self._inflater.feed(data)
        return list(map(events.from_sse, self._framer.feed(data)))

    async def read_bytes(self) -> bytes:
        data = bytes(self._framer.pending)
        self._framer.pending.clear()
        while not data:  # a compressed piece may unpack to nothing
            piece = await self._response.read()
            if not piece:
                break
            data = self._inflater.feed(piece) if self._inflater else piece
        return data

    def close(self) -> None:
        self._response.close()

    def _last_event(self) -> Event:
        """Some servers leave out the blank line after their last event. Any other end of the stream is a cut."""
        rest = bytes(self._framer.pending)
        last = (self._expects_stream and events.ending_from_json(rest)) or events.from_sse(rest)
        is_ending = last.type in events.ENDINGS or last.type == events.DONE_MARKER
        is_whole_comment = last.frame.endswith(b"\n") and last.frame.lstrip()[:1] in (b":", b"")
        if not (is_ending or is_whole_comment):
            raise Cut("upstream ended the stream with no terminal event")
        self._framer.pending.clear()
        return last


def _form_of(response: HttpResponse, encoding: str, *, expects_stream: bool) -> Form:
    if encoding and encoding not in DECODABLE:
        return "opaque"
    if response.status != 200:
        return "whole"
    content_type = header(response.headers, b"content-type").lower()
    if not content_type:
        return "stream" if expects_stream else "whole"
    if "text/event-stream" in content_type:
        return "stream"
    if expects_stream and "json" not in content_type:
        return "opaque"  # reading a stream of an unknown kind to its end would only hold it up
    return "whole"
