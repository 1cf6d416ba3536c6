"""Whether an error is about tools, and which of them it blames."""

import re

from proxy.repair.errors import ParsedError
from proxy.repair.history import History
from proxy.repair.tools.declared import all_tools, name_of
from proxy.wire.codec import Json, as_object, as_text

# Upstream names one tool or value at a time. After so many, the rest of their kind are taken together.
NAMED_ONE_BY_ONE = 3
ABOUT_A_SCHEMA = r"schema|parameters|propert|keyword|regex|constraint|grammar|look-?around"
ABOUT_THE_TYPE = r"\btype\b|tool_type|variant|not supported|unsupported|unknown tool|not (?:available|enabled|allowed)"
ONLY_FUNCTIONS = r"""only\W+(?:type\W+)?function|(?:must be|should be|expected)\W+function\b"""
FIELD_IS_UNKNOWN = r"(?:unknown|unrecogni[sz]ed|unsupported) (?:name|field|param|key|prop)|extra|not permitted"
ARGUMENT = re.compile(r"""properties(?:['"], ['"]|[./]|\[['"]?|['"]\]\[['"])([\w-]+)""")
"""Picks an argument's name out of a path. That name can be any word, so it must not be read as one of the error's."""

_PLACE = re.compile(r"""\btools['"]?(?:\[|\.|/|, ?| -> )(\d{1,5})\b""")
_ABOUT_TOOLS = (
    r"\btools?\b(?!.?(?:calls?|results?|outputs?|use|messages?|choice|role)\b)(?<!role .tool)|tool_type|input_schema"
    r"|\bfunctions?\b|function.?declarations|schema|keyword|regex|look-?around|grammar"
)
_ABOUT_SOMETHING_ELSE = (
    r"response_format|text\.format|tool.choice|\bmessages?\b|\brole\b|\binput.items?\b"
    r"|(?:function|tool).?(?:calls?|results?|outputs?)(?:\b|_)|tool_use"
)


def is_about_tools(error: ParsedError) -> bool:
    if error.position is not None:
        return "tools" in error.path
    if error.param.startswith("tools") or _PLACE.search(error.opening):
        return True
    is_elsewhere = error.param.startswith(("text", "input", "messages")) or error.says(_ABOUT_SOMETHING_ELSE)
    return error.says(_ABOUT_TOOLS) and not is_elsewhere


def blamed_tools(error: ParsedError, history: History) -> list[Json]:
    """The tools that the error points at: by their place, or else by their name, or else by their type."""
    is_about_something_else = error.says(_ABOUT_SOMETHING_ELSE) and not is_about_tools(error)
    if error.position is None and is_about_something_else:
        return []
    if at_place := _tool_at_place(error, history):
        return [at_place]
    declared = list(all_tools(history))
    others = [tool for tool in declared if tool.get("type") != "function"]
    words = set(re.findall(r"[\w-]+", ARGUMENT.sub(" ", error.opening)))
    of_named_type = [tool for tool in others if as_text(tool.get("type")) in words]
    if not is_about_tools(error):
        # "web_search is not supported" does not say "tool". A type with an underscore is no plain word.
        is_refusal = error.position is None and error.says(ABOUT_THE_TYPE)
        return [tool for tool in of_named_type if is_refusal and "_" in tool["type"]]
    if error.says(ONLY_FUNCTIONS):
        return others
    return [tool for tool in declared if _is_named(tool, error, words)] or of_named_type


def _tool_at_place(error: ParsedError, history: History) -> Json:
    if error.says("function.?declarations"):
        return {}  # a bridge to Gemini has put all the functions into one tool
    if error.position is None:
        indexes = _PLACE.findall(error.param) or _PLACE.findall(error.opening)[:1]
        tool = {"tools": history.get("tools")}
    else:
        indexes = _PLACE.findall(".".join(error.path))
        tool = history.at(error.position)
    for index in map(int, indexes):
        inner = tool.get("tools")
        tool = as_object(inner[index]) if isinstance(inner, list) and index < len(inner) else {}
    return tool if indexes else {}


def _is_named(tool: Json, error: ParsedError, words: set[str]) -> bool:
    """A name that is a plain word, such as `search`, counts only in quotes or as a label."""
    name = name_of(tool)
    if name not in words:
        return False
    singled_out = rf"""(?:['"`]|\b(?:tool|function) ){re.escape(name)}\b|\b{re.escape(name)}:"""
    return not name.isalpha() or re.search(singled_out, error.opening) is not None
