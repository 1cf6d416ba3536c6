"""Other spellings of the same history. Each function returns how much it changed."""

from typing import Any

from proxy.repair import fields, parts, wording
from proxy.repair.history import History
from proxy.repair.kinds import PLAIN_TYPES, is_hosted_call, is_reasoning, is_reference
from proxy.repair.media import is_newest
from proxy.wire.codec import Json, as_object, as_text, objects_in
from proxy.wire.items import is_message, type_of

_DECLARES_TOOLS = ("additional_tools", "tool_search_output", "configuration_update")
_REQUIRED = {"reasoning": "summary", "function_call": "arguments", "custom_tool_call": "input", "message": "content"}
_REQUIRED |= dict.fromkeys(("function_call_output", "custom_tool_call_output"), "output")
_NEEDED = {*_REQUIRED.values(), "namespace", "caller", "async", "detail"}


def respell(history: History) -> int:
    """The spelling that most servers take. Nothing is lost."""
    changed = history.make_list() + declare_tools(history)
    namespaces = _namespaces(objects_in(history.field("tools")))
    for position, item in enumerate(history):
        if is_hosted_call(item) or not type_of(item):  # a hosted call has fields that are required and may be null
            continue
        plain = _without_nulls(item) | {"type": type_of(item)}
        if field := _REQUIRED.get(plain["type"]):
            is_empty = plain.get(field) in (None, "")
            plain[field] = fields.EMPTY[field] if is_empty else fields.converted(plain, field) or plain[field]
        if plain["type"].endswith("_call") and (namespace := namespaces.get(as_text(item.get("name")))):
            plain.setdefault("namespace", namespace)
        if moved := _respell_parts(plain):
            history.insert(position + 1, wording.moved_media(item, moved))
            history.has_new_quotes = True
        if _is_empty_message(plain) and not is_newest(history, position, item):
            history.drop(position)
        elif plain != item:
            history.put(position, plain)
        else:
            continue
        changed += 1
    return changed


def _without_nulls(holder: Json) -> Json:
    return {name: value for name, value in holder.items() if value is not None}


def _is_blank(value: object) -> bool:
    return value == [] or (isinstance(value, str) and not value.strip())


def _is_empty_message(item: Json) -> bool:
    said = (value for name, value in item.items() if name in fields.CONTENT)
    return item["type"] == "message" and all(map(_is_blank, said))


def _respell_parts(item: Json) -> list[Json]:
    """Every server takes parts in a user's message. In other items, text becomes a string and media is returned."""
    field, text_type = parts.parts_of(item)
    if not isinstance(item.get(field), list) or item["type"] == "reasoning":
        return []
    fitted = (as_object(parts.fitted(part, "input_text", is_tool_data=field == "output")) for part in item[field])
    kept = [_respelled_part(part) for part in fitted if not _is_blank(part.get("text"))]
    if is_message(item, "user"):
        item[field] = kept
        return []
    moved = [part for part in kept if part.get("type") in wording.MEDIA_TYPES]
    kept = [part for part in kept if part.get("type") not in wording.MEDIA_TYPES]
    kept += [wording.part_saying(wording.MOVED_MEDIA)] if moved else []
    is_all_text = all(part.get("type") == "input_text" for part in kept)
    item[field] = wording.plain_content(kept) if is_all_text else [parts.fitted(part, text_type) for part in kept]
    return moved


def _respelled_part(part: Json) -> Json:
    plain = _without_nulls(part)
    if plain.get("type") == "input_image":
        plain.setdefault("detail", "auto")
        plain |= {"image_url": url} if (url := fields.converted(plain, "image_url")) else {}
    return plain


def declare_tools(history: History) -> int:
    """Put the tools that items declare into `tools` too."""
    declared = (item.get("tools") for item in history if type_of(item) in _DECLARES_TOOLS)
    more = [tool for tools in declared for tool in objects_in(as_object(tools).get("add", tools))]
    given = history.field("tools") or []
    if not isinstance(given, list) or (merged := _merged(given, more)) == given:
        return 0
    history.set_field("tools", merged)
    return 1


def _merged(tools: list[Any], more: list[Json], *, is_nested: bool = False) -> list[Any]:
    def key(tool: Json) -> tuple[str, ...]:
        return tuple(as_text(tool.get(name)) for name in ("type", "name", "server_label"))

    merged, places = list(tools), {key(as_object(tool)): at for at, tool in enumerate(tools)}
    for tool in more:
        at = places.setdefault(key(tool), len(merged))
        loaded = {name: value for name, value in tool.items() if name != "defer_loading"}
        if "tools" in tool and not is_nested:
            known = objects_in(as_object(merged[at]).get("tools")) if at < len(merged) else []
            loaded["tools"] = _merged(known, objects_in(tool["tools"]), is_nested=True)
        merged[at : at + 1] = [loaded]
    return merged


def _namespaces(tools: list[Json]) -> dict[str, str]:
    """The namespace of each tool, or an empty one if the tool is at the top level or its name is in several."""
    found = {as_text(tool.get("name")): "" for tool in tools if "tools" not in tool}
    for group in tools:
        for name in (as_text(tool.get("name")) for tool in objects_in(group.get("tools"))):
            found[name] = "" if name in found else as_text(group.get("name"))
    return found


def drop_optional_fields(history: History) -> int:
    def bare(holder: Json) -> Json:
        needed = _NEEDED | {"name"} if "call_id" not in holder else _NEEDED
        return {name: value for name, value in holder.items() if name in needed or not fields.can_go(holder, name)}

    def bare_part(part: object) -> object:
        if not isinstance(part, dict) or part.get("type") not in ("input_text", "input_image"):
            return part
        return bare(part) | ({"detail": "auto"} if part.get("detail") == "original" else {})

    def strip(item: Json) -> Json:
        plain = bare(item)
        if type_of(item) == "message" and isinstance(content := plain.get("content"), list):
            is_all_text = all(as_object(part).get("type") == "input_text" for part in content)
            plain["content"] = wording.plain_content(content) if is_all_text else list(map(bare_part, content))
        return plain if type_of(item) in PLAIN_TYPES else item

    return history.map(strip)


def add_status(history: History) -> int:
    return history.map(lambda item: item if is_reference(item) or "status" in item else item | {"status": "completed"})


def rename_role(history: History, *, old: str, new: str) -> int:
    return history.map(lambda item: item | {"role": new} if is_message(item, old) else item)


def instructions_as_user(history: History, *, keeps_first: bool) -> int:
    """Many chat templates take one system message, at the start. The field `instructions` counts as that one."""
    start = int(keeps_first and not history.field("instructions"))
    found = history.where(lambda item: is_message(item, "system") or is_message(item, "developer"))
    late = [position for position in found if position >= start]
    for position in late:
        history.put(position, history.at(position) | {"role": "user"})
    return len(late)


def alternate_roles(history: History) -> int:
    """Put a note between two messages of one role. Joining them would change the start of a history as it grows."""
    added, last_role = 0, "" if history.request.chained else "assistant"
    for position, item in enumerate(history):
        role = as_text(item.get("role"))
        if role == last_role and role:
            history.insert(position, wording.message("assistant" if role == "user" else "user", wording.NO_MESSAGE))
            added += 1
        if role not in ("system", "developer") and not is_reasoning(item):
            last_role = role
    return added
