"""Other spellings of the same history. Each function returns how much it changed."""

import hashlib

from proxy.repair import call_ids, fields, order, parts, wording
from proxy.repair.history import History
from proxy.repair.kinds import PLAIN_TYPES, answered_key, is_hosted_call, is_reasoning, key_of
from proxy.repair.media import is_newest
from proxy.wire.codec import Json, as_object, as_text, encode, objects_in
from proxy.wire.items import is_client_call, is_message, is_output, type_of
from proxy.wire.tools import tools_in

_REQUIRED = {
    "message": "content",
    "reasoning": "summary",
    "function_call": "arguments",
    "function_call_output": "output",
    "custom_tool_call": "input",
    "custom_tool_call_output": "output",
}
_NEEDED = {*_REQUIRED.values(), "text", "namespace", "caller", "async", "detail"}


# The usual spelling.


def respell(history: History) -> int:
    """The spelling that most servers take. Nothing that the model reads is lost."""
    changed = int(history.make_list())
    namespaces = _namespaces(history)
    for position, item in enumerate(history):
        if is_hosted_call(item) or not type_of(item):  # a hosted call has fields that are required and may be null
            continue
        plain = _typed_and_filled(item)
        if plain["type"].endswith("_call") and (namespace := namespaces.get(as_text(item.get("name")))):
            plain.setdefault("namespace", namespace)
        if moved := _respell_parts(plain):
            history.insert(position + 1, wording.moved_media(item, moved))
            history.has_new_quotes = True
        if _is_empty_message(plain) and not is_newest(history, position, item):
            history.drop(position)
            changed += 1
        elif plain != item:
            history.put(position, plain)
            changed += 1
    return changed


def _typed_and_filled(item: Json) -> Json:
    plain = _without_nulls(item) | {"type": type_of(item)}
    field = _REQUIRED.get(plain["type"])
    if field and plain.get(field) in (None, ""):
        plain[field] = fields.EMPTY[field]
    elif field:
        plain[field] = fields.converted(plain, field) or plain[field]
    return plain


def _without_nulls(holder: Json) -> Json:
    return {name: value for name, value in holder.items() if value is not None}


def _is_blank(value: object) -> bool:
    return value == [] or (isinstance(value, str) and not value.strip())


def _is_empty_message(item: Json) -> bool:
    said = (value for name, value in item.items() if name in fields.CONTENT)
    return item["type"] == "message" and all(map(_is_blank, said))


def _respell_parts(item: Json) -> list[Json]:
    """Every server takes parts in a user's message. From any other item, media is taken out and returned."""
    field, text_type = parts.parts_of(item)
    if not isinstance(item.get(field), list) or item["type"] == "reasoning":
        return []
    has_an_id = item["type"] == "message" and "id" in item  # such a message cannot have a string for its content
    wanted_type = text_type if has_an_id else "input_text"
    fitted = (as_object(parts.fitted(part, wanted_type, is_tool_data=field == "output")) for part in item[field])
    kept = [_respelled_part(part) for part in fitted if not _is_blank(part.get("text"))]
    if is_message(item, "user"):
        item[field] = kept
        return []
    moved = [part for part in kept if part.get("type") in wording.MEDIA_TYPES]
    kept = [part for part in kept if part.get("type") not in wording.MEDIA_TYPES]
    if moved:
        kept.append(wording.part_saying(wording.MOVED_MEDIA, wanted_type))
    item[field] = [parts.fitted(part, text_type) for part in kept]
    if has_an_id and is_message(item, "assistant"):
        item.setdefault("status", "completed")
    elif not has_an_id and all(part.get("type") == "input_text" for part in kept):
        _as_string(item, field)
    return moved


def _respelled_part(part: Json) -> Json:
    plain = _without_nulls(part)
    if plain.get("type") == "output_text":
        plain.setdefault("annotations", [])
    if plain.get("type") == "input_image":
        plain.setdefault("detail", "auto")
        if url := fields.converted(plain, "image_url"):
            plain["image_url"] = url
    return plain


def _as_string(item: Json, field: str) -> None:
    item[field] = wording.plain_content(item[field])
    if item["type"] == "message":
        item.pop("status", None)  # no type of message has both a string and a status


def _namespaces(history: History) -> dict[str, str]:
    """The namespace of each tool, or an empty one if the tool is at the top level or its name is in several."""
    tools = objects_in(history.get("tools")) + [tool for item in history for tool in tools_in(item.get("tools"))]
    homes: dict[str, set[str]] = {}
    for tool in tools:
        if "tools" not in tool:
            homes.setdefault(as_text(tool.get("name")), set()).add("")
        for member in objects_in(tool.get("tools")):
            homes.setdefault(as_text(member.get("name")), set()).add(as_text(tool.get("name")))
    return {name: each.pop() for name, each in homes.items() if len(each) == 1}


# Order, and added messages.


def pair_calls(history: History) -> int:
    """Give each call an id of its own, and let nothing stand between it and its output."""
    changed = 0
    for repair in (call_ids.fill_empty, call_ids.separate_reused, order.put_outputs_first):
        changed += repair(history)
        order.settle(history)
    return changed


def one_call_at_a_time(history: History) -> int:
    """Put each output right behind its call. Some bridges to chat make a message of every call."""
    moved = 0
    calls: dict[str, int] = {}
    for position, item in enumerate(history):
        if is_client_call(item) and key_of(item):
            calls[key_of(item)] = position
        elif is_output(item):
            after_its_call = calls.pop(answered_key(item), position - 1) + 1
            if after_its_call != position:
                history.move(position, after_its_call)
                moved += 1
    return moved


def add_user_message(history: History) -> int:
    """Many chat templates need the user to speak first."""
    if history.request.chained:
        return 0
    speakers = (position for position, item in enumerate(history) if not _is_instruction(item))
    first = next(speakers, len(history))
    user_speaks_first = is_message(history.at(first), "user") or "compaction" in type_of(history.at(first))
    if user_speaks_first or not len(history):
        return 0
    history.insert(first, wording.message("user", wording.NO_MESSAGE))
    return 1


def alternate_roles(history: History) -> int:
    """Put a note between two messages of one role. Joining them would change the start of a history as it grows."""
    added = 0
    last_role = "" if history.request.chained else "assistant"
    for position, item in enumerate(history):
        role = as_text(item.get("role"))
        if role == last_role and role in ("user", "assistant"):
            other_role = "assistant" if role == "user" else "user"
            history.insert(position, wording.message(other_role, wording.NO_MESSAGE))
            added += 1
        if not _is_instruction(item) and not is_reasoning(item):
            last_role = role
    return added


# Rarer spellings.


def drop_optional_fields(history: History) -> int:
    return history.map(lambda item: _bare_item(item) if type_of(item) in PLAIN_TYPES else item)


def _bare_item(item: Json) -> Json:
    bare = _bare(item)
    if type_of(item) != "reasoning":
        bare.pop("id", None)
    if type_of(item) == "message" and isinstance(content := bare.get("content"), list):
        is_all_text = all(as_object(part).get("type") in ("input_text", "output_text") for part in content)
        bare["content"] = wording.plain_content(content) if is_all_text else list(map(_bare_part, content))
    return bare


def _bare_part(part: object) -> object:
    if not isinstance(part, dict) or part.get("type") not in ("input_text", "input_image"):
        return part
    if part.get("detail") == "original":
        return _bare(part) | {"detail": "auto"}
    return _bare(part)


def _bare(holder: Json) -> Json:
    needed = _NEEDED if "call_id" in holder else _NEEDED | {"name"}
    return {name: value for name, value in holder.items() if name in needed or not fields.can_go(holder, name)}


def without_answer_form(item: Json) -> Json:
    """An assistant's message that has lost its id is well formed only as a string."""
    content = item.get("content")
    is_all_text = isinstance(content, list) and all(as_object(part).get("type") == "output_text" for part in content)
    has_lost_its_id = is_message(item, "assistant") and "id" not in item
    if not (has_lost_its_id and is_all_text):
        return item
    plain = item | {"type": "message"}
    _as_string(plain, "content")
    return plain


def add_status(history: History) -> int:
    """Only to the types that have one. A message with a status has parts, and if it is the assistant's, an id."""
    lacking = history.where(lambda item: type_of(item) in PLAIN_TYPES and "status" not in item)
    for position in lacking:
        item = history.at(position)
        item |= {"type": type_of(item), "status": "completed"}
        if type_of(item) == "message" and not isinstance(item.get("content"), list):
            item["content"] = [parts.fitted(item.get("content", ""), parts.parts_of(item)[1])]
        if is_message(item, "assistant"):
            seed = [history.get("previous_response_id"), position, history.fingerprint(position)]
            item.setdefault("id", f"msg_{hashlib.sha256(encode(seed)).hexdigest()[:32]}")
        history.put(position, item)
    return len(lacking)


def rename_role(history: History, *, old: str, new: str) -> int:
    return history.map(lambda item: item | {"role": new} if is_message(item, old) else item)


def instructions_as_user(history: History, *, keeps_first: bool) -> int:
    """Many chat templates take one system message, at the start. The field `instructions` counts as that one."""
    start = 1 if keeps_first and not history.get("instructions") else 0
    late = [position for position in history.where(_is_instruction) if position >= start]
    for position in late:
        history.put(position, history.at(position) | {"role": "user"})
    return len(late)


def _is_instruction(item: Json) -> bool:
    return is_message(item, "system") or is_message(item, "developer")
