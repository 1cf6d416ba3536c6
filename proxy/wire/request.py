"""The outline of a request. It skips every long string, and is all that a healthy turn needs.

A repair needs the whole body, which `body.py` reads.
"""

import re
import sys
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Raw

from proxy.wire.body import LARGE_BYTES, items_of, opening_of, read_top_level
from proxy.wire.codec import Bytes, Reader, as_object, as_text
from proxy.wire.shape.kinds import MAPPED_ID_PREFIXES
from proxy.wire.tools import ToolOutline, declared_tools, has_hosted_mcp, is_acting_hosted_tool, referenced_tools

_Scalar = str | int | float | bool | None
_REFERENCE_TYPES = ("item_reference", "")
_BUFFER_ID = re.compile(rb'"buffer_id"\s*:\s*"([^"]*)"')
_INPUT_OPENING = re.compile(rb'"input"\s*:\s*(.)')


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
    tools: list[ToolOutline | list[Raw] | _Scalar] | None = None
    input: list[Outline] | str | None = None


_read_fields = Reader(_Fields).read
_read_call = Reader(_Call).read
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
        """The type of a WebSocket frame. A request over HTTP has none."""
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

        references = [as_text(item.id) for item in self.outline if item.type in _REFERENCE_TYPES and not item.role]
        self.has_references = bool(references)
        self.referenced_items = [item_id for item_id in references if item_id.startswith(MAPPED_ID_PREFIXES)]

        # Few histories have an item that declares tools or sets a format.
        configuring = [item for item in self.outline if item.tools or item.text]
        self.asks_for_json = bool(fields.text or configuring) and _asks_for_json(fields.text, configuring)
        tools_in_items: list[object] = [item.tools for item in configuring if item.tools]
        self.tools = declared_tools(fields.tools or [], tools_in_items)
        """Every tool: in `tools`, inside `input`, and within namespaces."""
        self.tool_names = {tool["name"] for tool in self.tools if tool["name"] and isinstance(tool["name"], str)}
        self.declares_tools = bool(self.tools or fields.prompt)
        self.adds_hosted_mcp = bool(configuring) and has_hosted_mcp(declared_tools([], tools_in_items))
        """Whether `input` declares such a tool. Unlike `tools`, that carries over to every turn that chains to this."""
        self._refers_to_unseen_tool = bool(configuring) and not referenced_tools(tools_in_items) <= self.tool_names

        changes_upstream = self.in_conversation or self.background or bool(self.buffer_ids)
        self.has_effects = changes_upstream or has_hosted_mcp(self.tools) or not self.readable
        """Whether sending the request again could do something again."""

    @property
    def has_acting_hosted_tool(self) -> bool:
        """Whether upstream itself may run a tool that changes something, such as code in a container."""
        return any(map(is_acting_hosted_tool, self.tools))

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


def _buffer_ids(body: Bytes) -> list[str]:
    is_used = b'"content_part_buffer_reference"' in body
    return [found.decode(errors="replace") for found in _BUFFER_ID.findall(body)] if is_used else []


def _has_long_text_input(body: Bytes) -> bool:
    """Such text is better skipped: with one emoji in it, it would take four times its bytes."""
    opening = _INPUT_OPENING.search(body) if len(body) > LARGE_BYTES else None
    return opening is not None and opening[1] == b'"'


def _read_field_by_field(body: Bytes) -> _Fields | None:
    """Slower, but a field of an odd type hides no other."""
    top_level = read_top_level(body)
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
