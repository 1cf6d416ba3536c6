"""Items that a server does not take, as the text of plain messages. Each function returns how much it changed."""

from collections.abc import Callable
from typing import Any

from proxy.repair import parts, wording
from proxy.repair.history import History
from proxy.repair.kinds import PLAIN_TYPES, answered_key, is_reference, key_of
from proxy.repair.media import is_newest
from proxy.wire.codec import Json, as_object, as_text, objects_in
from proxy.wire.items import is_client_call, is_output, type_of
from proxy.wire.tools import tools_in

_PLAIN_ROLES = ("user", "assistant", "system", "developer")
_PLAIN_PARTS = ("input_text", "output_text", *wording.MEDIA_TYPES)
_DECLARES_TOOLS = ("additional_tools", "tool_search_output", "configuration_update")
_LONGEST_TYPE = 64


def rare_types(history: History) -> list[str]:
    """The types that `quote_rare_items` would quote. An output goes with its call, and is not listed."""
    types = (type_of(item) for item in history if _is_rare(item) and not is_output(item))
    return [kind for kind in dict.fromkeys(types) if len(kind) <= _LONGEST_TYPE]


def quote_type(history: History, *, kind: str) -> int:
    return _quote(history, lambda item: type_of(item) == kind and _is_rare(item))


def quote_rare_items(history: History) -> int:
    """Leave only messages, reasoning, function calls and their outputs, with parts of the usual types."""
    return _quote(history, _is_rare) + quote_rare_parts(history)


def quote_rare_parts(history: History) -> int:
    changed = 0
    for position, item in enumerate(history):
        field, text_type = parts.parts_of(item)
        held = item.get(field)
        has_rare_parts = isinstance(held, list) and any(map(_is_rare_part, held))
        can_be_quoted = has_rare_parts and type_of(item) != "reasoning"
        if can_be_quoted and not is_newest(history, position, item):
            item[field] = [_as_text_part(part, text_type) if _is_rare_part(part) else part for part in item[field]]
            history.put(position, item)
            changed += 1
    return changed


def _as_text_part(part: object, text_type: str) -> object:
    return parts.fitted(wording.as_part(part), text_type)


def quote_calls(history: History) -> int:
    return _quote(history, lambda item: is_client_call(item) or is_output(item) or type_of(item) == "program")


def drop_sealed_parts(history: History) -> int:
    """Only the server that encrypted a part can read it."""
    changed = 0
    for position, item in enumerate(history):
        field = _field_of_parts(item)
        held = item[field] if isinstance(item.get(field), list) else []
        if any(map(wording.is_sealed, held)) and not is_newest(history, position, item):
            note = wording.part_saying(wording.LOST_SEALED, parts.parts_of(item)[1] or "input_text")
            history.put(position, item | {field: [note if wording.is_sealed(part) else part for part in held]})
            changed += 1
    return changed


def _field_of_parts(item: Json) -> str:
    if type_of(item) == "reasoning":
        return ""
    return "output" if is_output(item) else "content"


def _is_rare(item: Json) -> bool:
    """Whether the item is of a rare sort, and words can stand for it."""
    kind = type_of(item)
    if kind == "message":
        return item.get("role") not in _PLAIN_ROLES or bool(item.get("tool_calls"))
    if "compaction" in kind:
        return kind != "compaction_trigger" and not item.get("encrypted_content")
    if kind == "configuration_update":
        return _only_defines_tools(item)
    return kind not in PLAIN_TYPES and not is_reference(item)


def _only_defines_tools(update: Json) -> bool:
    changes = as_object(update.get("tools"))
    has_a_reference = any("reference" in entry for entry in objects_in(changes.get("add")))
    return not update.get("text") and set(changes) <= {"add"} and not has_a_reference


def _is_rare_part(part: object) -> bool:
    return as_object(part).get("type") not in _PLAIN_PARTS and not wording.is_sealed(part)


def _quote(history: History, is_chosen: Callable[[Json], bool]) -> int:
    keys = _keys_to_quote(history, is_chosen)
    changed = 0
    declared: list[Json] = []
    for position, item in enumerate(history):
        key = _key(item)
        is_quoted = key in keys if key else is_chosen(item)
        if not is_quoted:
            continue
        if type_of(item) in _DECLARES_TOOLS:
            declared += tools_in(item.get("tools"))
        if type_of(item) == "additional_tools":
            history.drop(position)
        else:
            history.put(position, wording.quoted(item))
            history.has_new_quotes = True
        changed += 1
    _declare(history, declared)
    history.settle()
    return changed


def _key(item: Json) -> str:
    """What binds a call, its output and its approval together. They are quoted together or not at all."""
    return key_of(item) or answered_key(item) or as_text(item.get("call_id"))


def _keys_to_quote(history: History, is_chosen: Callable[[Json], bool]) -> set[str]:
    chosen: set[str] = set()
    callers: dict[str, str] = {}
    in_sight: set[str] = set()
    approved: set[str] = set()
    carried_out: set[str] = set()
    for item in history:
        key = _key(item)
        if key and is_chosen(item):
            chosen.add(key)
        if key and "caller" in item:
            callers[key] = as_text(as_object(item["caller"]).get("caller_id"))
        if not is_output(item):
            in_sight.add(key)
            carried_out.add(answered_key(item))
        elif item.get("approve") is True:
            approved.add(key)
    chosen |= {key for key, caller in callers.items() if caller in chosen}  # a call cannot outlive its program
    # An output whose call upstream holds has to stay an output. And a quote of an approval would run nothing.
    return (chosen & in_sight) - (approved - carried_out)


def _declare(history: History, tools: list[Json]) -> None:
    """A quote declares nothing, so the tools that quoted items declared join `tools`, as already loaded."""
    given = history.get("tools") or []
    if not tools or not isinstance(given, list):
        return
    merged = _merged(given, tools)
    if not any(map(_has_deferred, objects_in(merged))):  # OpenAI refuses a search that has nothing left to find
        merged = [tool for tool in merged if not _is_hosted_search(as_object(tool))]
    history.set(("tools",), merged)


def _has_deferred(tool: Json) -> bool:
    return any(each.get("defer_loading") for each in (tool, *objects_in(tool.get("tools"))))


def _is_hosted_search(tool: Json) -> bool:
    return tool.get("type") == "tool_search" and tool.get("execution") != "client"


def _merged(tools: list[Any], more: list[Json], *, is_nested: bool = False) -> list[Any]:
    merged = list(tools)
    places = {_identity(as_object(tool)): at for at, tool in enumerate(tools)}
    for tool in more:
        at = places.setdefault(_identity(tool), len(merged))
        known = as_object(merged[at]) if at < len(merged) else {}
        loaded = {name: value for name, value in tool.items() if name != "defer_loading"}
        if "tools" in tool and not is_nested:
            loaded["tools"] = _merged(objects_in(known.get("tools")), objects_in(tool["tools"]), is_nested=True)
        merged[at : at + 1] = [loaded]
    return merged


def _identity(tool: Json) -> tuple[str, ...]:
    return tuple(as_text(tool.get(name)) for name in ("type", "name", "server_label"))
