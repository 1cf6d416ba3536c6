"""The kinds of text that an item streams, and the events that carry each."""

from typing import NamedTuple

from proxy.wire.codec import Json, as_text, objects_in


class PartList(NamedTuple):
    """A list of parts in an item."""

    name: str
    index_field: str
    family: str
    """The type of the events that open and close a part, less the last word."""


CONTENT = PartList("content", "content_index", "response.content_part")
SUMMARY = PartList("summary", "summary_index", "response.reasoning_summary_part")


class TextKind(NamedTuple):
    family: str
    """The type of its deltas, less the last word."""
    item_type: str
    field: str
    """Where its part, or its call, holds the whole text."""
    part_list: PartList | None = None
    """None for a call's arguments, which are in no part."""
    part_type: str = ""


OUTPUT_TEXT = TextKind("response.output_text", "message", "text", CONTENT, "output_text")
_KINDS = (
    OUTPUT_TEXT,
    TextKind("response.refusal", "message", "refusal", CONTENT, "refusal"),
    TextKind("response.reasoning_text", "reasoning", "text", CONTENT, "reasoning_text"),
    TextKind("response.reasoning_summary_text", "reasoning", "text", SUMMARY, "summary_text"),
    TextKind("response.function_call_arguments", "function_call", "arguments"),
    TextKind("response.custom_tool_call_input", "custom_tool_call", "input"),
)

TEXT_EVENTS = {f"{kind.family}.{step}": kind for kind in _KINDS for step in ("delta", "done")}
PART_EVENTS = {f"{each.family}.{step}": each for each in (CONTENT, SUMMARY) for step in ("added", "done")}
PART_KINDS = {kind.part_type: kind for kind in _KINDS if kind.part_list}
CALL_KINDS = {kind.item_type: kind for kind in _KINDS if not kind.part_list}

ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
MAPPED_ID_PREFIXES = tuple(f"{prefix}_" for prefix in ID_PREFIXES.values())
"""How the ids start of the items that a client may know by another id than upstream does."""
KNOWN_TYPES = frozenset(ID_PREFIXES)
"""The items whose fields and inner events are mended. Any other is only given its place in the stream."""


def text_of(item: Json) -> str:
    """A call's arguments, or the text of a message's or reasoning's `content`."""
    if kind := CALL_KINDS.get(as_text(item.get("type"))):
        return as_text(item.get(kind.field))
    return "".join(map(text_of_part, objects_in(item.get("content"))))


def text_of_part(part: Json) -> str:
    return as_text(part.get("text")) or as_text(part.get("refusal"))
