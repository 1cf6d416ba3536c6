"""Fields that are unknown, missing, of the wrong type or too long."""

from collections.abc import Callable
from typing import Any

from proxy.repair import text, wording
from proxy.repair.history import TEXT_INPUT, History
from proxy.repair.match import Defect
from proxy.wire.codec import Json, encode, objects_in, read_object
from proxy.wire.items import CALL_TYPES, is_output, type_of

CONTENT = frozenset(
    {"content", "text", "refusal", "summary", "encrypted_content", "output", "outputs", "result", "results"}
    | {"arguments", "input", "code", "action", "actions", "operation", "stdout", "stderr", "outcome", "approve"}
    | {"tools", "tool_calls", "function_call", "image_url", "file_data", "file_id", "file_url", "input_audio"}
)
"""The fields that say something, and so are never dropped."""
EMPTY: dict[str, Any] = {
    **dict.fromkeys(("output", "content", "text", "refusal", "input", "code", "stdout", "stderr", "query"), ""),
    **dict.fromkeys(("summary", "annotations", "logprobs", "queries", "outputs", "results", "tools"), ()),
    "pending_safety_checks": (),
    "arguments": "{}",
    "env": {},
    "detail": "auto",
    "status": "completed",
    "filename": "attachment",
}
"""For each field that may be missing, the value that says nothing."""
_EMPTY_BY_TYPE: dict[tuple[str, str], Any] = {
    ("message", "type"): "message",
    ("shell_call_output", "output"): (),
    ("tool_search_call", "arguments"): {},
    ("web_search_call", "action"): {"type": "search"},
    ("search action", "type"): "search",
    # Neither a screenshot nor the outcome of a patch has a value that says nothing.
    ("computer_call_output", "output"): None,
    ("apply_patch_call_output", "status"): None,
}
# Where upstream names a missing field but no item, these are the objects that need it.
_NEEDED_BY = {
    "output": ("function_call_output", "custom_tool_call_output"),
    "summary": ("reasoning",),
    "arguments": ("function_call",),
    "content": ("message",),
    "type": ("message",),
}
_FREE_TEXT = ("output", "content", "text", "stdout", "stderr", "logs", "arguments", "input", "diff")
_LONGEST_KEPT = 16_000
_LONGEST_PROPERTY_NAME = 256


def _edit_places(history: History, defect: Defect, edit: Callable[[Json, Json], bool]) -> int:
    """`edit` gets an item and an object in it, and says whether it changed the object."""
    return history.edit_each(lambda item: sum(edit(item, holder) for holder in defect.places_in(item)))


def can_go(holder: Json, field: str) -> bool:
    """Whether the field is there, and neither identifies its holder nor says anything."""
    return field in holder and not _identifies(holder, field) and not _is_content(holder, field)


def _identifies(holder: Json, field: str) -> bool:
    kind = type_of(holder)
    match field:
        case "type" | "id":
            return True
        case "role":
            return kind == "message"
        case "name":
            return kind in CALL_TYPES
        case "call_id" | "approval_request_id":
            return kind in CALL_TYPES or is_output(holder)
    return False


def _is_content(holder: Json, field: str) -> bool:
    is_a_setting = (type_of(holder), field) == ("image_generation_call", "action")
    return field in CONTENT and _holds_something(holder[field]) and not is_a_setting


def _holds_something(value: object) -> bool:
    return value not in (None, "", [], {})


def _drop(holder: Json, field: str) -> bool:
    if is_dropped := can_go(holder, field):
        del holder[field]
    return is_dropped


def drop_unknown(history: History, defect: Defect) -> int:
    if not defect.kind and history.has(defect.field):  # the error names no item, so it means the parameter
        return 0
    return _edit_places(history, defect, lambda _, holder: _drop(holder, defect.field))


def drop_null(history: History, defect: Defect) -> int:
    field = defect.field
    return _edit_places(history, defect, lambda _, holder: holder.get(field) is None and _drop(holder, field))


def drop_refused_value(history: History, defect: Defect) -> int:
    def drop(_: Json, holder: Json) -> bool:
        return holder.get(defect.field) == defect.refused_value and _drop(holder, defect.field)

    return 0 if defect.field in CONTENT else _edit_places(history, defect, drop)


def add_missing(history: History, defect: Defect) -> int:
    def add(item: Json, holder: Json) -> bool:
        is_needed = bool(defect.kind) or type_of(holder) in _NEEDED_BY.get(defect.field, ())
        return is_needed and _fill(item, holder, defect.field)

    return _edit_places(history, defect, add)


def fill_null(history: History, defect: Defect) -> int:
    field = defect.field
    return _edit_places(history, defect, lambda item, holder: field in holder and _fill(item, holder, field))


def _fill(item: Json, holder: Json, field: str) -> bool:
    is_search_action = type_of(item) == "web_search_call" and holder is item.get("action")
    kind = "search action" if is_search_action else type_of(holder)
    empty = _EMPTY_BY_TYPE.get((kind, field), EMPTY.get(field))
    if empty is None or holder.get(field) is not None:
        return False
    holder[field] = empty
    return True


def converted(holder: Json, field: str) -> object:
    """The field's value in the type that the field takes, or None if it needs no conversion."""
    value = holder.get(field)
    match type_of(holder), field:
        case "tool_search_call", "arguments":
            return read_object(text.as_utf8(value)) if text.is_text(value) else None
        case kind, "arguments" | "output" | "input" | "text":
            return text.in_words(value) if _is_data_in_place_of_text(kind, value) else None
        case _, "image_url" if isinstance(value, dict) and text.is_text(value.get("url")):
            return value["url"]
        case _, "content" if isinstance(value, dict):
            return [value]
    return None


def _is_data_in_place_of_text(kind: str, value: object) -> bool:
    is_data = value is not None and not text.is_text(value)
    takes_data = kind in ("computer_call_output", "shell_call_output")
    if takes_data or not is_data:
        return False
    return not any("type" in part for part in objects_in(value))


def convert_types(history: History, defect: Defect) -> int:
    def convert(_: Json, holder: Json) -> bool:
        if (value := converted(holder, defect.field)) is not None:
            holder[defect.field] = value
        return value is not None

    return _edit_places(history, defect, convert)


def shorten(history: History, defect: Defect) -> int:
    """Outputs and arguments only. What a user or the assistant said is never cut."""
    field = defect.field
    limit = defect.limit or 0
    if field not in _FREE_TEXT or limit < 2 * len(wording.LOST_MIDDLE):
        return 0

    def shorten_in(holder: Json) -> bool:
        value = holder.get(field)
        if not text.is_text(value):
            return False
        # Counting characters is slow. A value has no more of them than its `len`, which may be that of its JSON.
        fits = len(value) <= limit or text.length(value) <= limit
        if fits:
            return False
        kept = min(limit // 8, _LONGEST_KEPT)
        if field == "arguments":
            holder[field] = encode({"note": wording.LOST_ARGUMENTS}).decode()
        elif field in ("input", "diff"):
            holder[field] = wording.LOST_ARGUMENTS
        else:
            holder[field] = text.head(value, kept) + wording.LOST_MIDDLE + text.tail(value, max(kept, 1))
        return True

    def shorten_all_in(item: Json) -> int:
        is_said = type_of(item) == "message" and not wording.is_quote(item)
        if is_said or type_of(item) == "reasoning":
            return 0
        return sum(map(shorten_in, defect.holders_in(item)))

    return history.edit_each(shorten_all_in)


def replace_long_property_names(history: History, _: Defect) -> int:
    """A tool search has its arguments as an object, and a model that babbles can give that a very long key."""

    def replace(item: Json) -> bool:
        arguments = item.get("arguments")
        if not isinstance(arguments, dict) or not _has_a_long_name(arguments):
            return False
        item["arguments"] = {"note": wording.LOST_ARGUMENTS}
        return True

    return history.edit_each(replace)


def _has_a_long_name(root: Json) -> bool:
    unvisited: list[object] = [root]
    while unvisited:
        value = unvisited.pop()
        if isinstance(value, list):
            unvisited += value
        elif isinstance(value, dict):
            if any(len(name) > _LONGEST_PROPERTY_NAME for name in value):
                return True
            unvisited += value.values()
    return False


def input_as_list(history: History, _: Defect) -> int:
    history.touched.append(TEXT_INPUT)
    return int(history.make_list())
