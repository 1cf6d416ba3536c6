"""JSON that keeps every value: big integers, floats as they were spelled, and lone surrogates.

msgspec refuses a lone surrogate, which JavaScript agents send whenever they cut a string inside an emoji.
Such an escape is masked on the way in, behind a noncharacter, and restored on the way out.
"""

import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")
Json = dict[str, Any]
Buffer = bytes | bytearray

_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_SURROGATE = re.compile(
    rb"\\(?<!\\\\)((?:\\\\)*)u(?:[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|([dD][89a-fA-F][0-9a-fA-F]{2}))"
)
_MASK = "\ufdd0"
_PRIVATE_PLANE = 0x100000
_MASKED = re.compile(_MASK.encode() + rb"(\xf4\x8d[\xa0-\xbf][\x80-\xbf])")


class Reader(Generic[T]):
    """Reads JSON as one type, and gives None for anything else."""

    def __init__(self, shape: type[T], **options: Any) -> None:
        self._decode: Callable[[Buffer | msgspec.Raw], T] = msgspec.json.Decoder(
            shape, float_hook=msgspec.Raw, **options
        ).decode

    def read(self, data: Buffer | msgspec.Raw) -> T | None:
        try:
            return self._decode(data)
        except _UNREADABLE:
            masked, surrogates = _SURROGATE.subn(_mask, data)
        try:
            return self._decode(masked) if surrogates else None
        except _UNREADABLE:
            return None


def _mask(found: re.Match[bytes]) -> bytes:
    backslashes, lone = found.groups()
    return backslashes + (_MASK + chr(_PRIVATE_PLANE + int(lone, 16))).encode() if lone else found[0]


def _unmask(found: re.Match[bytes]) -> bytes:
    return b"\\u%04x" % (ord(found[1].decode()) - _PRIVATE_PLANE)


def encode(value: object) -> bytes:
    return _MASKED.sub(_unmask, msgspec.json.encode(value))


read_object = Reader[Json](Json).read
_read_value = Reader(msgspec.Raw).read


def is_json(text: str) -> bool:
    return _read_value(text.encode()) is not None


def as_text(value: object) -> str:
    """The value if it is a string. Either side may send any type in any field."""
    return value if isinstance(value, str) else ""


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def objects_in(value: object) -> list[Json]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []
