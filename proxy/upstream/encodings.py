"""Compressed bodies. No size is trusted: a small body can unpack to any size."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial

from proxy.upstream.errors import Cut, TooLarge
from proxy.wire.codec import Bytes

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_OPENERS: dict[str, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    "gzip": lambda packed: gzip.GzipFile(fileobj=packed),
    "zstd": zstd.ZstdFile,
}
_DECOMPRESSORS: dict[str, Callable[[], "zlib._Decompress | zstd.ZstdDecompressor"]] = {
    "gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16),
    "deflate": zlib.decompressobj,
    "zstd": zstd.ZstdDecompressor,
}
_CORRUPT = (OSError, EOFError, zlib.error, zstd.ZstdError)
DECODABLE = frozenset(_DECOMPRESSORS)
_PIECE_BYTES = 1024 * 1024
# A kilobyte of deflate unpacks to a megabyte at most.
_DEFLATE_PIECE_BYTES = 1024


def unpacked_size(body: Bytes, encoding: str, limit: int) -> int | None:
    """Measures a body without keeping it. None if it cannot be decoded: such a body is upstream's to judge."""
    if encoding not in DECODABLE:
        return None
    size = 0
    try:
        for piece in _pieces(body, encoding):
            size += len(piece)
            if size > limit:
                raise TooLarge
    except _CORRUPT:
        return None
    return size


def unpack(body: Bytes, encoding: str) -> Bytes:
    """It has no limit, so call it only for a body that `unpacked_size` has measured."""
    plain = bytearray()
    for piece in _pieces(body, encoding):
        plain += piece
    return plain


def _pieces(body: Bytes, encoding: str) -> Iterator[bytes]:
    if encoding in _OPENERS:
        with _OPENERS[encoding](io.BytesIO(body)) as file:
            yield from iter(partial(file.read, _PIECE_BYTES), b"")
        return
    inflate = zlib.decompressobj()
    for start in range(0, len(body), _DEFLATE_PIECE_BYTES):
        yield inflate.decompress(body[start : start + _DEFLATE_PIECE_BYTES])
    if not inflate.eof:
        raise EOFError


class Inflater:
    """Decodes a reply as it arrives. It may be several compressed streams in a row."""

    def __init__(self, encoding: str, limit: int) -> None:
        self._new_decompressor = _DECOMPRESSORS[encoding]
        self._decompressor = self._new_decompressor()
        self._limit = limit

    def feed(self, packed: bytes) -> bytes:
        plain = b""
        while packed:
            try:
                plain += self._decompressor.decompress(packed, self._limit + 1 - len(plain))
            except _CORRUPT as error:
                raise Cut("upstream's reply could not be decompressed") from error
            if len(plain) > self._limit:
                raise TooLarge
            packed = self._decompressor.unused_data
            if self._decompressor.eof:
                self._decompressor = self._new_decompressor()
        return plain
