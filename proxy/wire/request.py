"""A request body, read in two depths.

The outline skips every long string, and is all that a healthy turn needs. Only a repair reads the whole.
Both call back into Python once per item: msgspec holds the GIL, and that is its only chance to let go of it
while a large body is read in a thread.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from proxy.wire.codec import Buffer, Json, Reader, as_object, as_text, encode, objects_in

_Scalar = str | int | float | bool | None


class _Outline(msgspec.Struct, gc=False):
    """What pairs an item with others, and what declares tools."""

    type: Any = UNSET
    role: Any = UNSET
    id: Any = UNSET
    call_id: Any = UNSET
    approval_request_id: Any = UNSET
    name: Any = UNSET
    execution: Any = UNSET
    environment: Any = UNSET
    tools: Any = UNSET
    is_async: Any = msgspec.field(default=UNSET, name="async")

    def __post_init__(self) -> None:
        """Lets other threads run."""


class _Fields(msgspec.Struct, gc=False):
    type: Any = None
    stream_id: Any = None
    generate: Any = None
    text: Any = None
    prompt_cache_key: Any = None
    model: Any = None
    stream: Any = None
    background: Any = None
    store: Any = None
    conversation: Any = None
    previous_response_id: Any = None
    max_output_tokens: Any = None
    prompt: Any = None
    tools: list[_Outline | _Scalar] | _Outline | _Scalar = None
    input: list[_Outline | _Scalar] | _Outline | _Scalar = None


class _Item(Json):
    """A type that msgspec does not know, so that it calls the hook."""


_read_fields = Reader(_Fields).read
_read_top_level = Reader(dict[str, Raw]).read
_read_value = Reader[Any](object).read
_read_text = Reader(str).read
_read_items = Reader(list[_Item], dec_hook=lambda _, item: _Item(**item)).read


class Request:
    """What the proxy needs to know of a request. An unreadable body has no fields and no items."""

    def __init__(self, body: Buffer) -> None:
        read = _read_fields(body)
        fields = read or _Fields()
        self.body = body
        self.readable = read is not None
        self.type = as_text(fields.type)
        """Of a WebSocket frame."""
        self.stream_id = as_text(fields.stream_id)
        self.generates = fields.generate is not False
        self.asks_for_json = as_text(as_object(as_object(fields.text).get("format")).get("type")).startswith("json")
        self.prompt_cache_key = as_text(fields.prompt_cache_key)
        self.conversation_id = as_text(fields.conversation) or as_text(as_object(fields.conversation).get("id"))
        self.model = as_text(fields.model)
        self.stream = fields.stream is True
        self.background = fields.background is True
        self.stored = fields.store is not False
        self.in_conversation = bool(fields.conversation)
        self.previous_response_id = as_text(fields.previous_response_id)
        self.max_output_tokens = fields.max_output_tokens if isinstance(fields.max_output_tokens, int) else None
        self.outline = _outlined(fields.input)
        self._top_level_tools = _outlined(fields.tools)
        self._uses_stored_prompt = bool(fields.prompt)

    @property
    def chained(self) -> bool:
        """Whether upstream holds the earlier part of the history."""
        return self.in_conversation or bool(self.previous_response_id)

    @cached_property
    def tools(self) -> list[Json]:
        """Every declared tool: at the top level, inside `input`, and within namespaces."""
        return list(_tools_within([{"tools": self._top_level_tools}, *self.outline]))

    @property
    def declares_tools(self) -> bool:
        return bool(self.tools) or self._uses_stored_prompt


def read_body(body: Buffer) -> Json | None:
    """The body with every value, or None if it is not one that the API could accept."""
    top_level = _read_top_level(body)
    if top_level is None:
        return None
    whole = {name: _read_input(raw) if name == "input" else _read_value(raw) for name, raw in top_level.items()}
    lost = any(value is None and top_level[name] != Raw(b"null") for name, value in whole.items())
    return None if lost else whole


def _read_input(raw: Raw) -> list[_Item] | str | None:
    return _read_items(raw) if memoryview(raw)[0] == ord("[") else _read_text(raw)


def _outlined(items: object) -> list[Json]:
    # The hook gets floats, which are kept as they were spelled. An outline has no use for them.
    return objects_in(msgspec.to_builtins(items, enc_hook=lambda _: None))


def _tools_within(holders: list[Json]) -> Iterator[Json]:
    while holders:
        tools = holders.pop().get("tools")
        if tools:
            changes = as_object(tools)  # a `configuration_update`
            found = objects_in(tools) + objects_in(changes.get("add")) + objects_in(changes.get("replace"))
            holders += found
            yield from found


def write_body(fields: Json) -> bytes:
    """The inverse of `read_body`, item by item for the same reason."""
    items = fields.get("input")
    if not isinstance(items, list):
        return encode(fields)
    before_items = encode({name: value for name, value in fields.items() if name != "input"} | {"input": []})[:-2]
    pieces = [piece for item in items for piece in (b",", encode(item))]
    return b"".join([before_items, *pieces[1:], b"]}"])
