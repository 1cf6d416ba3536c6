"""From the bytes that a client sent to the request that upstream gets."""

from collections.abc import AsyncIterable
from functools import partial

from msgspec.structs import replace

from proxy.drivers.beginning import pending_of
from proxy.drivers.memory import MemoryShare
from proxy.drivers.parts import Refused, RequestHead
from proxy.drivers.services import Services
from proxy.repair.pending import PendingRequest
from proxy.upstream.encodings import unpack, unpacked_size
from proxy.upstream.errors import TooLarge
from proxy.upstream.headers import encoding_of, forwardable, header, without
from proxy.wire.codec import Bytes
from proxy.wire.errors import Problem
from proxy.wire.request import Request


class RequestBody:
    """An unchanged body goes as it came, and a repaired one uncompressed."""

    def __init__(self, head: RequestHead, sent: Bytes, pending: PendingRequest) -> None:
        self.pending = pending
        self._head = head
        self._sent: Bytes | None = sent

    @classmethod
    async def read(
        cls, services: Services, head: RequestHead, pieces: AsyncIterable[bytes], share: MemoryShare
    ) -> "RequestBody":
        """Raises `Refused` if it is too large, or there is no room for it."""
        limit = services.settings.max_body_bytes
        try:
            sent = plain = await _gather(pieces, int(header(head.headers, b"content-length") or 0), limit, share)
            encoding = encoding_of(head.headers)
            if encoding and (size := await services.work_on(limit, partial(unpacked_size, sent, encoding, limit))):
                await share.reserve(len(sent) + size)
                plain = await services.work_on(size, partial(unpack, sent, encoding))
        except TooLarge:
            text = f"Turnguard: the request body is larger than MAX_BODY_BYTES ({limit:d})."
            raise Refused(Problem(413, "request_too_large", text)) from None
        request = await services.work_on(len(plain), partial(Request, plain))
        pending = await pending_of(services, request, head.headers, services.recorder.real_id)
        return cls(head, sent, pending)

    def outgoing(self) -> tuple[RequestHead, Bytes]:
        if self.pending.replacement:
            self._sent = None  # a turn can last minutes, and the body may be large
        body = self.pending.body if self._sent is None else self._sent
        outdated = (b"content-length", b"accept-encoding", *([b"content-encoding"] if self._sent is None else []))
        # A compressing server buffers events, so a turn asks for none.
        own = [(b"content-length", b"%d" % len(body)), (b"accept-encoding", b"identity")]
        return replace(self._head, headers=forwardable(without(self._head.headers, outdated)) + own), body


async def _gather(pieces: AsyncIterable[bytes], declared_length: int, limit: int, share: MemoryShare) -> Bytes:
    if declared_length > limit:
        raise TooLarge
    await share.reserve(declared_length)
    body = bytearray()
    async for piece in pieces:
        body += piece
        if len(body) > limit:
            raise TooLarge
        if len(body) > share.size:
            await share.reserve(len(body))
    return body
