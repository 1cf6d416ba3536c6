"""Strings of any length.

A long one stays a view of its JSON. As a `str` it would be a copy, and with one emoji in it, four times the size.
"""

import re
from collections.abc import Iterator
from typing import TypeGuard

import msgspec
from msgspec import Raw

from proxy.wire.body import opening_of
from proxy.wire.codec import Reader, encode

Text = str | Raw

# Up to a megabyte of a JSON string, which ends neither inside an escape nor inside a character.
_CHUNK = re.compile(rb"(?:[^\\]{1,1024}+[\x80-\xbf]{0,3}+|\\u[dD][89abAB]..\\u....|\\u....|\\.){1,1024}+", re.DOTALL)
_read_text = Reader(str).read
_read_json = Reader(Raw).read


def is_text(value: object) -> TypeGuard[Text]:
    return isinstance(value, str) or (isinstance(value, Raw) and opening_of(value) == '"')


def chunks(text: Text) -> Iterator[str]:
    if isinstance(text, str):
        yield text
    else:
        yield from (_read_text(b'"%s"' % chunk[0]) or "" for chunk in _CHUNK.finditer(memoryview(text)[1:-1]))


def length(text: Text) -> int:
    return sum(map(len, chunks(text)))


def head(text: Text, count: int) -> str:
    start = ""
    for chunk in chunks(text):
        start += chunk[: count - len(start)]
        if len(start) == count:
            break
    return start


def tail(text: Text, count: int) -> str:
    end = ""
    for chunk in chunks(text):
        end = (end + chunk)[-count:]
    return end


def as_utf8(text: Text) -> bytearray:
    encoded = bytearray()
    for chunk in chunks(text):
        encoded += chunk.encode()
    return encoded


def holds_json(text: Text) -> bool:
    return _read_json(as_utf8(text)) is not None


def joined(*texts: Text) -> Raw:
    insides = (memoryview(msgspec.json.encode(text) if isinstance(text, str) else text)[1:-1] for text in texts)
    return Raw(b"".join([b'"', *insides, b'"']))


def in_words(value: object) -> Text:
    """Text as it is, and any other value as the text of its JSON."""
    if is_text(value):
        return value
    return Raw(b'"%s"' % encode(value).replace(b"\\", b"\\\\").replace(b'"', b'\\"').translate(None, b"\n\r\t"))
