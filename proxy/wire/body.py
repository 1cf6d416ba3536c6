"""A request body, split into its fields and items, and put together again. The parts are views of its bytes."""

import msgspec
from msgspec import Raw

from proxy.wire.codec import Bytes, Json, Reader, encode

LARGE_BYTES = 1024 * 1024
_NONCHARACTER = b"\xef\xb7"
_LONGEST_MASK = 20

read_top_level = Reader(dict[str, Raw]).read
_read_items = Reader(list[Raw]).read


def opening_of(value: Raw | Bytes) -> str:
    """The first character of a JSON value, which tells its type."""
    return chr(memoryview(value)[0])


def read_body(body: Bytes) -> Json | None:
    """Each field as its JSON, and a list in `input` as the JSON of each item. None if the API could not accept it."""
    fields: Json | None = read_top_level(body)
    if fields is None or "input" not in fields:
        return fields
    is_text_or_null = opening_of(fields["input"]) in '"n'
    if is_text_or_null:
        return fields
    items = _read_items(fields["input"])
    if items is None or any(opening_of(item) != "{" for item in items):
        return None
    # A view of a short field would keep all that was read alive, which can be a masked copy of the body.
    return {name: raw.copy() if len(raw) < LARGE_BYTES else raw for name, raw in fields.items()} | {"input": items}


def items_of(body: Bytes) -> list[Raw | bytes]:
    """The JSON of each item of `input`."""
    return _as_items((read_body(body) or {}).get("input"))


def with_items(body: Bytes, items: list[Json]) -> Bytes:
    """The body with these at the end of its `input`. One that the API could not accept stays as it is."""
    fields = read_body(body)
    if fields is None:
        return body
    return write_body(fields | {"input": [*_as_items(fields.get("input")), *map(msgspec.json.encode, items)]})


def _as_items(given: list[Raw | bytes] | Raw | None) -> list[Raw | bytes]:
    """A string stands for one message from the user."""
    if isinstance(given, list):
        return given
    is_text = given is not None and opening_of(given) == '"' and len(given) > len('""')
    return [msgspec.json.encode({"type": "message", "role": "user", "content": given})] if is_text else []


def write_body(fields: Json) -> Bytes:
    """The inverse of `read_body`. It empties the list of items as it goes, so that they are never in memory twice."""
    items = fields.get("input")
    if not isinstance(items, list):
        return encode(fields)
    body = bytearray(encode({name: value for name, value in fields.items() if name != "input"} | {"input": []}))
    del body[-len("]}") :]
    items.reverse()
    while items:
        _append(body, memoryview(items.pop()))
        body += b"," if items else b""
    body += b"]}"
    return body


def _append(body: bytearray, item: memoryview) -> None:
    """`encode` restores what the reader masked, in a copy. So it gets a long item in slices, cut away from any mask."""
    start = 0
    while start < len(item):
        end = start + LARGE_BYTES // 4
        while end < len(item) and _NONCHARACTER in bytes(item[end - _LONGEST_MASK : end + _LONGEST_MASK]):
            end += _LONGEST_MASK
        body += encode(Raw(item[start:end]))
        start = end
