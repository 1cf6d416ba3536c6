"""JSON that keeps every value: big integers, floats as they were spelled, and lone surrogates.

It reads what Python's `json` would, though msgspec is stricter. A lone surrogate (JavaScript agents send one whenever
they cut a string inside an emoji), `NaN` and `Infinity` are masked on the way in, behind a noncharacter, and restored
on the way out. A byte order mark is skipped, and bytes that are not UTF-8 are replaced.
"""

import codecs
import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")
Json = dict[str, Any]
Bytes = bytes | bytearray

_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# Everything up to the next lone surrogate. One match takes it all, so that the work needs no memory for each escape.
_UP_TO_SURROGATE = re.compile(
    rb"(?:[^\\]++|\\u[dD][89abAB]..\\u[dD][c-fC-F]|\\(?!u[dD][89a-fA-F][0-9a-fA-F]{2}).)*+(?:(\\u....)|.*)", re.DOTALL
)
_MASK = "\ufdd0"
_PIECE_BYTES = 64 * 1024
_PRIVATE_PLANE = 0x100000
_MASKED = re.compile(_MASK.encode() + rb"(\xf4\x8d[\xa0-\xbf][\x80-\xbf])")
# Everything up to the next constant that is outside a string.
_UP_TO_CONSTANT = re.compile(rb'(?:[^"NI-]++|-(?!I)|"(?:[^"\\]++|\\.)*+")*+(?:(NaN|-?Infinity)|.*)', re.DOTALL)
_CONSTANT_MASK = (_MASK + "\ufdd1").encode()
_MASKED_CONSTANT = re.compile(b'"%s(NaN|-?Infinity)"' % _CONSTANT_MASK)


class Reader(Generic[T]):
    """Reads JSON as one type, and gives None for anything else."""

    def __init__(self, shape: type[T], **options: Any) -> None:
        self.decode_strictly: Callable[[Bytes | msgspec.Raw], T] = msgspec.json.Decoder(
            shape, float_hook=msgspec.Raw, **options
        ).decode

    def read(self, data: Bytes | msgspec.Raw) -> T | None:
        try:
            return self.decode_strictly(data)
        except msgspec.ValidationError:
            return None
        except _UNREADABLE:
            pass
        try:
            return self.decode_strictly(_made_strict(data))
        except _UNREADABLE:
            return None


def _made_strict(data: Bytes | msgspec.Raw) -> bytearray:
    """No step holds more than its input and its result, as a body can be large."""
    masked = _with_masks(_UP_TO_SURROGATE, _mask_surrogate, data)
    strict, decoder = bytearray(), codecs.getincrementaldecoder("utf-8-sig")("replace")
    for start in range(0, len(masked), _PIECE_BYTES):  # in pieces, as text can take four times its bytes
        strict += decoder.decode(masked[start : start + _PIECE_BYTES]).encode()
    del masked
    return _with_masks(_UP_TO_CONSTANT, _mask_constant, strict) if b"NaN" in strict or b"Infinity" in strict else strict


def _with_masks(up_to: re.Pattern[bytes], mask: Callable[[bytes], bytes], data: Bytes | msgspec.Raw) -> bytearray:
    view, masked, done = memoryview(data), bytearray(), 0
    for found in up_to.finditer(view):
        if found[1]:
            masked += view[done : found.start(1)]
            masked += mask(found[1])
            done = found.end(1)
    masked += view[done:]
    return masked


def _mask_constant(constant: bytes) -> bytes:
    return b'"%s%s"' % (_CONSTANT_MASK, constant)


def _mask_surrogate(escape: bytes) -> bytes:
    return (_MASK + chr(_PRIVATE_PLANE + int(escape[2:], 16))).encode()


def _unmask(found: re.Match[bytes]) -> bytes:
    return b"\\u%04x" % (ord(found[1].decode()) - _PRIVATE_PLANE)


def encode(value: object) -> bytes:
    data = msgspec.json.encode(value)
    return _MASKED_CONSTANT.sub(rb"\1", _MASKED.sub(_unmask, data)) if _MASK.encode() in data else data


read_object = Reader[Json](Json).read
_read_text = Reader(str).read
_read_value = Reader(msgspec.Raw).read


def is_json(text: str) -> bool:
    return _read_value(text.encode()) is not None


def with_whole_characters(text: str) -> str:
    """Joins the halves of each character that was split between two deltas."""
    return (_read_text(encode(text)) or text) if _MASK in text else text


def as_text(value: object) -> str:
    """The value if it is a string. Either side may send any type in any field."""
    return value if isinstance(value, str) else ""


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def objects_in(value: object) -> list[Json]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []
