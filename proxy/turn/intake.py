"""From the bytes that a client sent to the request that upstream gets."""

import asyncio
from collections.abc import AsyncIterable, Callable
from typing import TypeVar

from msgspec.structs import replace

from proxy.repair.draft import Draft
from proxy.turn.messages import Incoming
from proxy.turn.services import Services
from proxy.upstream import SMALL_BODY_BYTES, TooLarge, encoding_of, forwardable, header, unpack, without
from proxy.wire.codec import Buffer
from proxy.wire.errors import ApiError, Problem
from proxy.wire.request import Request

T = TypeVar("T")


class Refused(Exception):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


class Intake:
    def __init__(self, incoming: Incoming, sent: Buffer, draft: Draft) -> None:
        self.draft = draft
        self._incoming = incoming
        self._sent = sent

    @classmethod
    async def read(cls, services: Services, incoming: Incoming, pieces: AsyncIterable[bytes]) -> "Intake":
        settings, encoding = services.settings, encoding_of(incoming.headers)
        limit = settings.max_body_bytes
        try:
            sent = await _gather(pieces, int(header(incoming.headers, b"content-length") or 0), limit)
            plain = await asyncio.to_thread(unpack, sent, encoding, limit) if encoding else sent
        except TooLarge:
            text = f"Turnguard: the request body is larger than MAX_BODY_BYTES ({limit:d})."
            raise Refused(Problem(413, "request_too_large", text)) from None
        draft = await _work_on(plain, lambda: Draft(Request(plain), tools_as_text=settings.tools_as_text))
        shown_id = draft.request.previous_response_id
        if shown_id and (real_id := await services.recorder.real_id(shown_id)) != shown_id:
            await _work_on(plain, lambda: draft.chain_to(real_id))
        return cls(incoming, sent, draft)

    async def heal(self, refusal: ApiError) -> bool:
        return await _work_on(self.draft.body, lambda: self.draft.heal(refusal))

    def outgoing(self) -> tuple[Incoming, Buffer]:
        """An unchanged body goes as it came, and a repaired one uncompressed."""
        changed = self.draft.changed
        body = self.draft.body if changed else self._sent
        outdated = (b"content-length", b"accept-encoding", *([b"content-encoding"] if changed else []))
        # A compressing server buffers events, so a turn asks for none.
        own = [(b"content-length", b"%d" % len(body)), (b"accept-encoding", b"identity")]
        return replace(self._incoming, headers=without(forwardable(self._incoming.headers), outdated) + own), body


async def _gather(pieces: AsyncIterable[bytes], declared_length: int, limit: int) -> Buffer:
    if declared_length > limit:
        raise TooLarge
    body = bytearray()
    async for piece in pieces:
        body += piece
        if len(body) > limit:
            raise TooLarge
    return body


async def _work_on(body: Buffer, work: Callable[[], T]) -> T:
    """A large body is worked on in a thread, so that other streams keep moving."""
    return work() if len(body) <= SMALL_BODY_BYTES else await asyncio.to_thread(work)
