"""Other spellings of a tool, with which its arguments keep their shape."""

from proxy.repair.match import Match
from proxy.repair.tools import schemas
from proxy.repair.tools.blame import blamed_tools, is_about_tools
from proxy.repair.tools.declared import Edit, all_tools, with_members
from proxy.wire.codec import Json, as_object, as_text

_ABOUT_THE_ROOT = r"object|\broot\b|top.level|(?:parameters|schema)\W+type"
_ABOUT_NO_ARGUMENTS = (
    r"missing\W+(?:\w+\W+){0,4}?(?:properties|parameters)\b"
    r"|(?:properties|parameters)\W+(?:is |field )?(?:required|missing)"
)
_ABOUT_A_ROOT_UNION = (
    r"(?:any|one|all)_?of.{0,80}(?:\broot\b|top.level)|(?:\broot\b|top.level).{0,80}(?:any|one|all)_?of"
)
_ABOUT_MISSING_ITEMS = r"missing\W+items|items\W+(?:missing|is required)|must have\W+items"


def find_respelling(match: Match) -> Edit | None:
    """The first respelling that fits the error's words and changes a tool that may be meant."""
    error = match.error
    if not is_about_tools(error):
        return None
    fitting: list[Edit] = [_flatten]
    if error.says(_ABOUT_MISSING_ITEMS):
        fitting.append(schemas.add_missing_items)
    elif error.says(_ABOUT_THE_ROOT) and not error.says("additionalProperties"):
        fitting.append(schemas.make_root_an_object)
    if error.says(_ABOUT_A_ROOT_UNION):
        fitting.append(schemas.merge_root_union)
    if error.says("one_?of"):
        fitting.append(schemas.as_any_of)
    if error.says(_ABOUT_NO_ARGUMENTS):
        fitting.append(schemas.add_missing_properties)
    return next((edit for edit in fitting if _changes_a_suspect(match, edit)), None)


def _changes_a_suspect(match: Match, edit: Edit) -> bool:
    """The tools are copies, so this changes nothing in the request."""
    suspects = blamed_tools(match.error, match.history) or list(all_tools(match.history))
    return any(map(edit, with_members(suspects)))


def _flatten(tool: Json) -> bool:
    """Chat Completions has a tool's fields in an inner object, and is not strict unless it says so."""
    kind = as_text(tool.get("type")) or "function"
    inner = as_object(tool.get(kind))
    if kind not in ("function", "custom") or "name" not in inner:
        return False
    del tool[kind]
    tool.update(inner, type=kind)
    if kind == "function":
        tool.setdefault("parameters", {"type": "object", "properties": {}})
        tool.setdefault("strict", False)
    elif grammar := as_object(as_object(tool.get("format")).get("grammar")):
        tool["format"] = {"type": "grammar", **grammar}
    return True
