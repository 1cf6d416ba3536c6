"""A request body, read in two depths.

The outline skips every long string, and is all that a healthy turn needs. A repair splits the body into its fields
and items, which stay views of the bytes that came.
"""

import re
import sys
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Raw

from proxy.wire.codec import Bytes, Json, Reader, as_object, as_text, encode, objects_in
from proxy.wire.shape.kinds import MAPPED_ID_PREFIXES

_Scalar = str | int | float | bool | None
_LARGE_BYTES = 1024 * 1024
_NONCHARACTER = b"\xef\xb7"
_LONGEST_MASK = 20
_REFERENCE_TYPES = ("item_reference", "")
_BUFFER_ID = re.compile(rb'"buffer_id"\s*:\s*"([^"]*)"')
_INPUT_OPENING = re.compile(rb'"input"\s*:\s*(.)')
_CLIENT_RUN_TOOLS = {
    "function",
    "custom",
    "namespace",
    "local_shell",
    "apply_patch",
    "computer",
    "computer_use_preview",
}
# A program of `programmatic_tool_calling` acts only through other tools, and those are judged for themselves.
_READING_TOOLS = {"file_search", "tool_search", "x_search", "clock", "video_read", "programmatic_tool_calling"}


class Outline(msgspec.Struct, gc=False):
    """What pairs an item with others, and the tools that it declares."""

    type: Any = None
    role: Any = msgspec.UNSET
    id: Any = None
    call_id: Any = None
    approval_request_id: Any = None
    tools: Any = None
    text: Any = None
    name: Any = None
    is_async: Any = msgspec.field(default=None, name="async")

    def __post_init__(self) -> None:
        # msgspec holds the GIL, so this call for each item is also what lets other threads run.
        self.type = sys.intern(self.type) if isinstance(self.type, str) else ""
        self.role = self.role is not msgspec.UNSET  # only whether it has one matters


class _Tool(msgspec.Struct, gc=False):
    type: Any = None
    name: Any = None
    tools: Any = None
    environment: Any = None


class _Call(msgspec.Struct, gc=False):
    type: Any = None
    name: Any = None
    namespace: Any = None


class _Fields(msgspec.Struct, gc=False):
    type: Any = None
    stream_id: Any = None
    generate: Any = None
    text: Any = None
    prompt_cache_key: Any = None
    prompt_cache_options: Any = None
    model: Any = None
    stream: Any = None
    background: Any = None
    store: Any = None
    conversation: Any = None
    previous_response_id: Any = None
    max_output_tokens: Any = None
    prompt: Any = None
    multi_agent: Any = None
    tools: list[_Tool | list[Raw] | _Scalar] | None = None
    input: list[Outline] | str | None = None


_read_fields = Reader(_Fields).read
_read_call = Reader(_Call).read
_read_top_level = Reader(dict[str, Raw]).read
_read_items = Reader(list[Raw]).read
_FIELD_READERS = {field.name: Reader[Any](field.type).read for field in msgspec.structs.fields(_Fields)}


class Request:
    """What the proxy needs to know of a request. An unreadable body has no fields and no items.

    `body` and `outline` are large, and a turn can last minutes: a `PendingRequest` takes them over.
    """

    def __init__(self, body: Bytes) -> None:
        read = None if _has_long_text_input(body) else _read_fields(body)
        if read is None:
            read = _read_field_by_field(body)
        fields = read or _Fields()
        self.body = body
        self.readable = read is not None
        self.type = as_text(fields.type)
        """Of a WebSocket frame."""
        self.stream_id = as_text(fields.stream_id)
        self.generates = fields.generate is not False and not _is_prewarm(fields)
        self.prompt_cache_key = as_text(fields.prompt_cache_key)
        self.conversation_id = as_text(fields.conversation) or as_text(as_object(fields.conversation).get("id"))
        self.model = as_text(fields.model)
        self.stream = fields.stream is True
        self.background = fields.background is True
        self.stored = fields.store is not False
        self.in_conversation = bool(fields.conversation)
        self.previous_response_id = as_text(fields.previous_response_id)
        self.max_output_tokens = fields.max_output_tokens if isinstance(fields.max_output_tokens, int) else None
        self.outline = fields.input if isinstance(fields.input, list) else []
        self.is_multi_agent = as_object(fields.multi_agent).get("enabled") is True
        self.buffer_ids = _buffer_ids(body) if self.type else []
        """The audio buffers of its socket that the request uses up."""
        self.prompt_id = as_text(as_object(fields.prompt).get("id"))
        # Few items bear on anything below, so a long history is gone through only once.
        notable = [item for item in self.outline if item.tools or item.text or item.type in _REFERENCE_TYPES]
        references = [as_text(item.id) for item in notable if item.type in _REFERENCE_TYPES and not item.role]
        self.has_references = bool(references)
        self.referenced_items = [item_id for item_id in references if item_id.startswith(MAPPED_ID_PREFIXES)]
        self.asks_for_json = _asks_for_json(fields.text, notable) if fields.text or notable else False
        self.tools = _declared_tools(fields.tools or [], notable)
        """The `type`, `name` and `environment` of every tool: in `tools`, inside `input`, and within namespaces."""
        self.adds_hosted_mcp = bool(notable) and _has_hosted_mcp(_declared_tools([], notable))
        """Whether `input` declares such a tool. Unlike `tools`, that carries over to every turn that chains to this."""
        self.tool_names = {tool["name"] for tool in self.tools if tool["name"] and isinstance(tool["name"], str)}
        self.declares_tools = bool(self.tools or fields.prompt)
        self._refers_to_unseen_tool = bool(notable) and not _referenced_tools(notable) <= self.tool_names

    @property
    def has_acting_hosted_tool(self) -> bool:
        """Whether upstream itself may run a tool that changes something, such as code in a container."""
        return any(map(_is_acting_hosted_tool, self.tools))

    @property
    def chained(self) -> bool:
        """Whether upstream holds the earlier part of the history."""
        return self.in_conversation or bool(self.previous_response_id)

    @property
    def has_unseen_history(self) -> bool:
        """Whether the model reads anything that is not in this request, and so may know of other tools."""
        return self.chained or bool(self.prompt_id) or self.has_references or self._refers_to_unseen_tool

    @cached_property
    def called_names(self) -> frozenset[str]:
        """The names and namespaces of the calls in `input`. This reads the body again, so ask only when needed."""
        items = (_read_call(item) for item in items_of(self.body))
        calls = [item for item in items if item and as_text(item.type).endswith("_call")]
        return frozenset(as_text(name) for call in calls for name in (call.name, call.namespace)) - {""}

    @property
    def has_effects(self) -> bool:
        """Whether sending the request again could do something again."""
        changes_upstream = self.in_conversation or self.background or bool(self.buffer_ids)
        return changes_upstream or _has_hosted_mcp(self.tools) or not self.readable


def _has_hosted_mcp(tools: list[Json]) -> bool:
    return "mcp" in [tool["type"] for tool in tools]


def _buffer_ids(body: Bytes) -> list[str]:
    is_used = b'"content_part_buffer_reference"' in body
    return [found.decode(errors="replace") for found in _BUFFER_ID.findall(body)] if is_used else []


def _has_long_text_input(body: Bytes) -> bool:
    """Such text is better skipped: with one emoji in it, it would take four times its bytes."""
    opening = _INPUT_OPENING.search(body) if len(body) > _LARGE_BYTES else None
    return opening is not None and opening[1] == b'"'


def _read_field_by_field(body: Bytes) -> _Fields | None:
    """Slower, but a field of an odd type hides no other."""
    top_level = _read_top_level(body)
    if top_level is None:
        return None
    if "input" in top_level and opening_of(top_level["input"]) != "[":
        del top_level["input"]
    return _Fields(**{name: read(top_level[name]) for name, read in _FIELD_READERS.items() if name in top_level})


def _is_prewarm(fields: _Fields) -> bool:
    return as_object(fields.prompt_cache_options).get("prewarm") is True


def _asks_for_json(text: object, outline: list[Outline]) -> bool:
    """The latest `configuration_update` that sets a format overrides the request's own."""
    for item in outline:
        if item.text and item.type == "configuration_update":
            text = item.text
    answer_format = as_object(as_object(text).get("format"))
    return as_text(answer_format.get("type")).startswith("json")


def _declared_tools(top_level: list[Any], outline: list[Outline]) -> list[Json]:
    tools = [tool for tool in top_level if isinstance(tool, _Tool)]
    declared = [{"type": tool.type, "name": tool.name, "environment": tool.environment} for tool in tools]
    nested = [item.tools for item in outline if item.tools] + [tool.tools for tool in tools if tool.tools]
    while nested:
        for tool in tools_in(nested.pop()):
            declared.append({field: tool.get(field) for field in ("type", "name", "environment")})
            if tool.get("tools"):
                nested.append(tool["tools"])
    return declared


def tools_in(tools: object) -> list[Json]:
    """The tools that a `tools` field defines. It is a list of them or, in a `configuration_update`, changes to one."""
    definitions = [entry.get("definition", entry) for entry in _update_entries(tools) if "reference" not in entry]
    return objects_in(tools) + objects_in(definitions)


def _update_entries(tools: object) -> list[Json]:
    changes = as_object(tools)
    return objects_in(changes.get("add")) + objects_in(changes.get("replace"))


def _referenced_tools(outline: list[Outline]) -> set[str]:
    """The names that a `configuration_update` enables without defining them."""
    entries = [entry for item in outline if item.tools for entry in _update_entries(item.tools)]
    return {as_text(as_object(entry["reference"]).get("name")) for entry in entries if "reference" in entry}


def _is_acting_hosted_tool(tool: Json) -> bool:
    """A type that is not known here may do anything."""
    kind = as_text(tool.get("type"))
    if not kind or kind in _CLIENT_RUN_TOOLS:
        return False
    if kind == "shell":
        return as_text(as_object(tool.get("environment")).get("type")).startswith("container")
    return kind not in _READING_TOOLS and "web_search" not in kind


def opening_of(value: Raw | Bytes) -> str:
    """The first character of a JSON value, which tells its type."""
    return chr(memoryview(value)[0])


def read_body(body: Bytes) -> Json | None:
    """Each field as its JSON, and a list in `input` as the JSON of each item. None if the API could not accept it."""
    fields: Json | None = _read_top_level(body)
    if fields is None or "input" not in fields or opening_of(fields["input"]) in '"n':
        return fields
    items = _read_items(fields["input"])
    if items is None or any(opening_of(item) != "{" for item in items):
        return None
    # A view of a short field would keep all that was read alive, which can be a masked copy of the body.
    return {name: raw.copy() if len(raw) < _LARGE_BYTES else raw for name, raw in fields.items()} | {"input": items}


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
        end = start + _LARGE_BYTES // 4
        while end < len(item) and _NONCHARACTER in bytes(item[end - _LONGEST_MASK : end + _LONGEST_MASK]):
            end += _LONGEST_MASK
        body += encode(Raw(item[start:end]))
        start = end
