"""The fields that clients require of an item or a part. A function returns what it was given if nothing is missing."""

from proxy.wire.codec import Json, as_text, encode, objects_in
from proxy.wire.items import text_part
from proxy.wire.shape.kinds import CALL_KINDS, PART_KINDS, text_of


def filled_part(part: Json, text: str = "") -> Json:
    if part.get("type") in (None, "text") and "text" in part:
        part = part | {"type": "output_text"}
    kind = PART_KINDS.get(as_text(part.get("type")))
    if kind is None:
        return part
    if not isinstance(part.get(kind.field), str):
        part = part | {kind.field: text}
    if kind.part_type == "output_text" and not isinstance(part.get("annotations"), list):
        part = part | {"annotations": []}
    return part


def filled_item(item_type: str, body: Json, known: Json) -> Json:
    """What the body lacks is taken from `known`, which is the item as the client has it."""
    if item_type == "message":
        required = {"role": "assistant", "status": known.get("status"), "content": _content(body, known)}
    elif item_type == "reasoning":
        required = {"summary": known.get("summary", [])}
        if "summary" not in body and (parts := objects_in(body.get("content"))):
            # LiteLLM lists reasoning as if it were a message.
            required["content"] = [part | {"type": "reasoning_text"} for part in parts]
    elif item_type in CALL_KINDS:
        required = {"name": as_text(known.get("name")), CALL_KINDS[item_type].field: _arguments(item_type, body, known)}
    else:
        return body
    missing = {name: value for name, value in required.items() if _is_better(name, value, body.get(name))}
    if body.get("type") != item_type:
        missing["type"] = item_type
    return body | missing if missing else body


def emptied_item(item_type: str, body: Json) -> Json:
    """As it opens. Clients add the deltas to what is there, so they would have any text twice."""
    if kind := CALL_KINDS.get(item_type):
        return body | {kind.field: ""} if body.get(kind.field) else body
    if item_type == "message" and body.get("content"):
        return body | {"content": []}
    return body


def with_call_status(item: Json) -> Json:
    """For a finished item that the guards have found whole."""
    return item | {"status": "completed"} if lacks_call_status(item) else item


def with_call_id(opening: Json, finished: Json) -> Json:
    """Clients raise if it changes. OpenAI's own tool search changes it, and must keep its bytes."""
    call_id = finished.get("call_id")
    has_changed = call_id != opening.get("call_id") and as_text(opening.get("type")) in CALL_KINDS
    return opening | {"call_id": call_id} if call_id and has_changed else opening


def lacks_call_status(item: Json) -> bool:
    return item.get("type") == "function_call" and not isinstance(item.get("status"), str)


def _is_better(name: str, value: object, given: object) -> bool:
    """Text has been worked out from what was given. The other values only stand in for one that is missing."""
    if name in ("content", "arguments", "input"):
        return value != given
    return not isinstance(given, type(value))


def _content(message: Json, known: Json) -> list[object]:
    content = message.get("content")
    if content and isinstance(content, str):
        return [text_part(content)]
    if not content or not isinstance(content, list):
        return list(known.get("content", []))
    return [filled_part(part) if isinstance(part, dict) else part for part in content]


def _arguments(item_type: str, call: Json, known: Json) -> str:
    given = call.get(CALL_KINDS[item_type].field)
    # A function's JSON shows whether it was cut. A custom call's input does not, so an emptied one must stay empty.
    is_emptied_function = given == "" and item_type == "function_call"
    if given is None or is_emptied_function:
        return text_of(known)
    return given if isinstance(given, str) else encode(given).decode()
