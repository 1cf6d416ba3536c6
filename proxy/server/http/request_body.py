"""Reads the body of a turn's request, within the limits on its size and on memory."""

import asyncio
from collections.abc import AsyncIterator

from proxy.turn.memory import MemoryShare
from proxy.turn.services import Services
from proxy.upstream.encodings import unpack, unpacked_size
from proxy.upstream.errors import TooLarge
from proxy.upstream.headers import Headers, encoding_of, header
from proxy.wire.codec import Bytes
from proxy.wire.errors import Problem, Refused
from proxy.wire.request import Request

# For this long, an upload keeps room for all that it has announced. Otherwise a crowd of uploads could fill the memory
# with their first halves, and none could finish. After that, a slow upload keeps only what it has sent.
_HEAD_START_SECONDS = 0.25


async def read_request(
    services: Services, headers: Headers, pieces: AsyncIterator[bytes], share: MemoryShare
) -> tuple[Request, Bytes | None]:
    """The request, and its body as it came if that was compressed. Raises `Refused`."""
    settings = services.settings
    limit = settings.max_body_bytes
    announced = int(header(headers, b"content-length") or 0)
    encoding = encoding_of(headers)
    compressed = None
    try:
        body = await _gather(pieces, announced, limit, settings.idle_seconds, share)
        if encoding and (size := await services.read(limit, unpacked_size, body, encoding, limit)):
            await share.reserve(len(body) + size)
            compressed = body
            body = await services.read(size, unpack, compressed, encoding)
    except TooLarge:
        text = f"Turnguard: the request body is larger than MAX_BODY_BYTES ({limit:d})."
        raise Refused(Problem(413, "request_too_large", text)) from None
    except TimeoutError:
        text = f"Turnguard: no more of the request body came for IDLE_SECONDS ({settings.idle_seconds:g})."
        raise Refused(Problem(408, "request_timeout", text)) from None
    return await services.read(len(body), Request, body), compressed


async def _gather(
    pieces: AsyncIterator[bytes], announced: int, limit: int, patience: float, share: MemoryShare
) -> Bytes:
    """Raises `TooLarge` past the limit, and `TimeoutError` after `patience` seconds with no piece."""
    if announced > limit:
        raise TooLarge
    await share.reserve(announced)
    body = bytearray()
    loop = asyncio.get_running_loop()
    head_start = loop.call_later(_HEAD_START_SECONDS, lambda: share.resize(min(share.size, len(body))))
    try:
        async with asyncio.timeout(patience) as silence:
            async for piece in pieces:
                body += piece
                if len(body) > limit:
                    raise TooLarge
                if len(body) != announced:
                    silence.reschedule(loop.time() + patience)
                if len(body) > share.size:
                    await share.reserve(len(body))
    finally:
        head_start.cancel()
    return body
