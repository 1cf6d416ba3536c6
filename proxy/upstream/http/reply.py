"""A turn's requests over HTTP, with their replies decoded and cut into events."""

from proxy.upstream.encodings import Inflater
from proxy.upstream.errors import Cut
from proxy.upstream.headers import encoding_of, forwardable, header, without
from proxy.upstream.http.pool import HttpPool, HttpResponse
from proxy.upstream.interface import Form, RequestHead
from proxy.wire import events, sse
from proxy.wire.codec import Bytes
from proxy.wire.events import Event
from proxy.wire.request import Request


class HttpUpstream:
    """An unchanged body goes as it came, and any other uncompressed."""

    def __init__(self, pool: HttpPool, head: RequestHead, request: Request, compressed: Bytes | None, limit: int):
        self._pool = pool
        self._head = head
        self._request = request
        self._compressed = compressed
        self._limit = limit

    async def send(self, body: Bytes | None) -> "HttpReply":
        outdated = [b"content-length", b"accept-encoding", *([] if body is None else [b"content-encoding"])]
        body = body or self._compressed or self._request.body
        # A compressing server buffers events, so a turn asks for none.
        own = [(b"content-length", b"%d" % len(body)), (b"accept-encoding", b"identity")]
        head = self._head._replace(headers=forwardable(without(self._head.headers, outdated)) + own)
        response = await self._pool.send(head, body, repeatable=not self._request.has_effects)
        return HttpReply(response, self._limit, expects_stream=self._request.stream)


class HttpReply:
    def __init__(self, response: HttpResponse, limit: int, *, expects_stream: bool) -> None:
        self.status, self.headers = response.status, response.headers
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
