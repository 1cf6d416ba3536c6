"""Parts whose type does not fit the item that holds them."""

from proxy.repair import text, wording
from proxy.repair.history import History
from proxy.repair.match import Defect, kind_of
from proxy.wire.codec import Json, as_object, as_text
from proxy.wire.items import is_message, type_of

_TEXT_TYPES = ("input_text", "output_text", "text", "summary_text")
_FIELDS_OF_MEDIA = frozenset({"image_url", "source", "mimeType"})
_ONLY_IN_OUTPUT = ("annotations", "logprobs")


def retype(history: History, defect: Defect) -> int:
    def retype_in(item: Json) -> bool:
        field, text_type = parts_of(item)
        parts = item.get(field)
        if defect.kind not in ("", kind_of(item)) or not isinstance(parts, list):
            return False
        if defect.kind and text_type == defect.refused_value:
            text_type = defect.supported_text_type or text_type  # this server differs from OpenAI
        item[field] = [fitted(part, text_type, is_tool_data=field == "output") for part in parts]
        return any(new is not old for new, old in zip(item[field], parts, strict=True))

    is_about_parts = (defect.path or (defect.field,))[0] in ("content", "output", "summary")
    is_about_a_type = defect.refused_value in (*_TEXT_TYPES, "image_url", "file")
    return history.edit_each(retype_in) if is_about_parts or is_about_a_type else 0


def parts_of(item: Json) -> tuple[str, str]:
    """The field that holds an item's parts, and the type that text has there."""
    match type_of(item):
        case "message":
            return "content", "output_text" if is_message(item, "assistant") else "input_text"
        case "function_call_output" | "custom_tool_call_output":
            return "output", "input_text"
        case "reasoning":
            return "summary", "summary_text"
    return "", ""


def fitted(part: object, text_type: str, *, is_tool_data: bool = False) -> object:
    """The part in the type that its holder takes. One that fits already is returned itself, and not a copy."""
    if not isinstance(part, dict):
        return wording.part_saying(text.in_words(part), text_type)
    kind = as_text(part.get("type"))
    if kind == text_type:
        return part
    if kind in ("", *_TEXT_TYPES) and text.is_text(part.get("text")):
        rest = {name: value for name, value in part.items() if name not in _ONLY_IN_OUTPUT}
        return rest | wording.part_saying(part["text"], text_type)
    is_misplaced_refusal = kind == "refusal" and text_type != "output_text"
    if is_misplaced_refusal and text.is_text(part.get("refusal")):
        return wording.part_saying(part["refusal"], text_type)
    if kind in ("image_url", "output_image", "image") and part.get("image_url"):  # as Chat Completions has it
        image = as_object(part["image_url"]) or {"url": part["image_url"]}
        return {"type": "input_image", "image_url": image.get("url"), "detail": image.get("detail", "auto")}
    if kind == "file" and as_object(part.get("file")):
        return as_object(part["file"]) | {"type": "input_file"}
    is_content = kind.startswith(("input_", "encrypted_", "scoped_")) or not _FIELDS_OF_MEDIA.isdisjoint(part)
    if is_tool_data and not is_content:  # a tool returned a list of its own objects
        return wording.part_saying(text.in_words(part), text_type)
    return part
