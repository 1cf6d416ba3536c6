"""Tools that upstream refuses, wherever they are declared: in `tools`, in a namespace, or by an item."""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from proxy.repair import schemas
from proxy.repair.errors import ParsedError
from proxy.repair.history import History
from proxy.repair.match import Match
from proxy.wire.codec import Json, as_object, as_text, encode, objects_in
from proxy.wire.request import tools_in

Edit = Callable[[Json], bool]
"""It changes a tool in place, and says whether it did. A tool that it empties is removed."""

# Upstream names one tool or value at a time. After so many, the rest of their kind are taken together.
_NAMED_ONE_BY_ONE = 3

_PLACE = re.compile(r"""\btools['"]?(?:\[|\.|/|, ?| -> )(\d{1,5})\b""")
_ABOUT_TOOLS = (
    r"\btools?\b(?!.?(?:calls?|results?|outputs?|use|messages?|choice|role)\b)(?<!role .tool)|tool_type|input_schema"
    r"|function.?declarations|function.parameters|(?:schema|parameters) (?:for|of) function|json.?schema|keyword"
)
_ABOUT_SOMETHING_ELSE = (
    r"response_format|text\.format|tool.choice|\bmessages?\b|\brole\b|\binput.items?\b"
    r"|(?:function|tool).?(?:calls?|results?|outputs?)(?:\b|_)|tool_use"
)
_ABOUT_A_SCHEMA = r"schema|parameters|propert|keyword|regex|constraint"
_ABOUT_THE_ROOT = r"object|\broot\b|top.level|(?:parameters|schema)\W+type"
_ABOUT_NO_ARGUMENTS = (
    r"missing\W+(?:\w+\W+){0,4}?(?:properties|parameters)\b"
    r"|(?:properties|parameters)\W+(?:is |field )?(?:required|missing)"
)
_ABOUT_A_ROOT_UNION = (
    r"(?:any|one|all)_?of.{0,80}(?:\broot\b|top.level)|(?:\broot\b|top.level).{0,80}(?:any|one|all)_?of"
)
_ABOUT_MISSING_ITEMS = r"missing\W+items|items\W+(?:missing|is required)|must have\W+items"
_ABOUT_STRICT_MODE = r"strict|additionalProperties|required to be supplied|\Wrequired\W is"
_ABOUT_THE_TYPE = r"\btype\b|tool_type|variant|not supported|unsupported|unknown tool|not (?:available|enabled|allowed)"
_ONLY_FUNCTIONS = r"""only\W+(?:type\W+)?function|(?:must be|should be|expected)\W+function\b"""
_FIELD_IS_UNKNOWN = r"(?:unknown|unrecogni[sz]ed|unsupported) (?:name|field|param|key|prop)|extra|not permitted"
_DEMANDS_A_KEYWORD = r"required to be|must be (?:set|supplied|false|specified|present)|\bmissing\b"
_LOOKAROUND = re.compile(r"\(\?<?[=!]")
_ARGUMENT = re.compile(r"""properties(?:['"], ['"]|[./]|\[['"]?|['"]\]\[['"])([\w-]+)""")
# These keywords are also plain words, so they count only where the error singles them out.
_PLAIN_WORDS = {"format", "minimum", "maximum", "contains", "enum", "const", "not", "default", "title", "deprecated"}
_PLAIN_WORDS |= {"example", "examples", "dependencies"}
_SINGLED_OUT = (
    r"""(?:['"`./]|(?:keyword|property|field|valid|unsupported|unknown)s?:? ){0}(?![\w ]*(?:length|value|size))\b"""
    r"""|\b{0}(?: ['"`]|(?:(?:,| and) \w+)* (?:is |are )?(?:not (?:supported|permitted|allowed)|unsupported))"""
)


class Constraint(NamedTuple):
    """It is cached, so it holds hashes of values, and no value."""

    keyword: str
    values: frozenset[bytes] | None
    """Those that are refused. None stands for all."""


class Selection(NamedTuple):
    """Some tools, each by its type and name."""

    tools: frozenset[tuple[str, str]]

    @classmethod
    def of(cls, tools: list[Json]) -> "Selection | None":
        return cls(frozenset(map(_identity, tools))) if tools else None

    def has(self, tool: Json) -> bool:
        return _identity(tool) in self.tools


# Reading the error.


def is_about_tools(error: ParsedError) -> bool:
    if error.position is not None:
        return "tools" in error.path
    if error.param.startswith("tools") or _PLACE.search(error.opening):
        return True
    is_elsewhere = error.param.startswith(("text", "input", "messages")) or error.says(_ABOUT_SOMETHING_ELSE)
    return error.says(_ABOUT_TOOLS) and not is_elsewhere


def blamed_tools(error: ParsedError, history: History) -> list[Json]:
    """Those that the error points at: by their place, or else by their name, or else by their type."""
    if error.position is None and error.says(_ABOUT_SOMETHING_ELSE) and not is_about_tools(error):
        return []
    if at_place := _tool_at_place(error, history):
        return [at_place]
    declared = list(_declared(history))
    others = [tool for tool in declared if tool.get("type") != "function"]
    words = set(re.findall(r"[\w-]+", _ARGUMENT.sub(" ", error.opening)))
    of_named_type = [tool for tool in others if as_text(tool.get("type")) in words]
    if not is_about_tools(error):
        # "web_search is not supported" does not say "tool". A type with an underscore is no plain word.
        is_refusal = error.position is None and error.says(_ABOUT_THE_TYPE)
        return [tool for tool in of_named_type if is_refusal and "_" in tool["type"]]
    if error.says(_ONLY_FUNCTIONS):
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
    name = _name_of(tool)
    if name not in words:
        return False
    singled_out = rf"""(?:['"`]|\b(?:tool|function) ){re.escape(name)}\b|\b{re.escape(name)}:"""
    return not name.isalpha() or re.search(singled_out, error.opening) is not None


def _name_of(tool: Json) -> str:
    return as_text(tool.get("name")) or as_text(tool.get("server_label"))


def _identity(tool: Json) -> tuple[str, str]:
    return as_text(tool.get("type")), _name_of(tool)


# Finding and changing tools.


def _declared(history: History) -> Iterator[Json]:
    for holder in ({"tools": history.get("tools")}, *(item for item in history if "tools" in item)):
        if holder.get("type") != "mcp_list_tools":  # that one reports what a server has, and declares nothing
            yield from _with_members(tools_in(holder["tools"]))


def _with_members(tools: list[Json]) -> list[Json]:
    return [each for tool in tools for each in (tool, *objects_in(tool.get("tools")))]


def _edit_all(history: History, edit: Edit) -> int:
    def edit_within(holder: Json, edit_one: Edit) -> bool:
        if not sum(map(edit_one, tools_in(holder.get("tools")))):
            return False
        _remove_emptied(holder["tools"])
        return True

    def edit_with_members(tool: Json) -> bool:
        has_edited_members = edit_within(tool, edit)
        if has_edited_members and not tool["tools"]:
            tool.clear()
            return True
        return edit(tool) or has_edited_members

    def edit_item(item: Json) -> bool:
        return item.get("type") != "mcp_list_tools" and edit_within(item, edit_with_members)

    return history.edit_tools(edit_with_members) + history.edit_each(edit_item)


def _remove_emptied(tools: object) -> None:
    for entries in (tools, *as_object(tools).values()):
        if isinstance(entries, list):
            entries[:] = [entry for entry in entries if entry not in ({}, {"definition": {}})]


# Respelling.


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
    if error.says(_ABOUT_NO_ARGUMENTS):
        fitting.append(schemas.add_missing_properties)
    return next((edit for edit in fitting if _changes_a_suspect(match, edit)), None)


def _changes_a_suspect(match: Match, edit: Edit) -> bool:
    """The tools are copies, so this changes nothing in the request."""
    suspects = blamed_tools(match.error, match.history) or list(_declared(match.history))
    return any(map(edit, _with_members(suspects)))


def respell(history: History, edit: Edit) -> int:
    return _edit_all(history, edit)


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


# Constraints.


def find_constraints(match: Match) -> tuple[Constraint, ...] | None:
    error = match.error
    is_about_a_schema = error.says(_ABOUT_A_SCHEMA) or "parameters" in (*error.path, *error.param.split("."))
    if not is_about_tools(error) or not is_about_a_schema:
        return None
    # A bridge that drops or adds tools counts them in its own way, so the tool at the named place may be innocent.
    for suspects in (blamed_tools(error, match.history), list(_declared(match.history))):
        found = [each for tool in _with_members(suspects) for each in schemas.walk(tool.get("parameters"))]
        present = {keyword for _, schema in found for keyword in schema if keyword in schemas.CONSTRAINTS}
        if named := sorted(keyword for keyword in present if _names_keyword(error, keyword)):
            return tuple(Constraint(keyword, _refused_values(match, keyword, found)) for keyword in named)
    return None


def _names_keyword(error: ParsedError, keyword: str) -> bool:
    words = _ARGUMENT.sub(" ", " ".join((error.param, ".".join(error.path), error.opening)))
    if keyword == "additionalProperties":  # strict mode demands this one, in much the same words
        is_unknown = error.says(f"{_FIELD_IS_UNKNOWN}|not supported") and not error.says(_DEMANDS_A_KEYWORD)
        return is_unknown and re.search("additional_?properties", words, re.IGNORECASE) is not None
    if keyword == "pattern":
        is_about_a_name = error.says("match(?:es)? (?:the )?pattern")
        spelling = r"\bpattern\b|regex|regular expression|look-?(?:around|ahead|behind)"
        return not is_about_a_name and re.search(spelling, words, re.IGNORECASE) is not None
    if keyword in _PLAIN_WORDS:
        return re.search(_SINGLED_OUT.format(keyword), words, re.IGNORECASE) is not None
    spelling = re.sub("([A-Z])", r"_?\1", re.escape(keyword))
    return re.search(rf"(?<!\w){spelling}\b", words, re.IGNORECASE) is not None


def _refused_values(match: Match, keyword: str, found: list[tuple[str, Json]]) -> frozenset[bytes] | None:
    """A server that refuses one `format` takes others, and those keep their force."""
    error = match.error
    if keyword not in ("pattern", "format") or match.firings >= _NAMED_ONE_BY_ONE:
        return None
    values = [(argument, as_text(schema[keyword])) for argument, schema in found if keyword in schema]
    arguments = _ARGUMENT.findall(f"{error.param} {error.opening}")[-1:]
    words = _ARGUMENT.sub(" ", error.opening)
    quoted = [value for _, value in values if any(f"{mark}{value}{mark}" in words for mark in "'\"`")]
    at_place = [value for argument, value in values if argument in arguments]
    takes_none = error.says(rf"{keyword}\W* is not (?:permitted|allowed)|(?:name|field|keyword)\W+{keyword}")
    refused = quoted or ([] if takes_none else at_place)
    return frozenset(map(_hash, refused)) or None


def move_constraints(history: History, constraints: tuple[Constraint, ...]) -> int:
    def move(tool: Json) -> bool:
        is_changed = False
        for _, schema in schemas.walk(tool.get("parameters")):
            for keyword, values in constraints:
                if keyword in schema and (values is None or _hash(schema[keyword]) in values):
                    schemas.move_into_description(schema, keyword)
                    is_changed = True
        return is_changed

    return _edit_all(history, move)


def _hash(value: object) -> bytes:
    return hashlib.sha256(encode(value)).digest()


def find_lookarounds(match: Match) -> tuple[Constraint, ...] | None:
    """The error names no tool, but the patterns that it means can be told from the others."""
    if not is_about_tools(match.error) or not match.error.says("look-?(?:around|ahead|behind)"):
        return None
    found = (schema for tool in _declared(match.history) for _, schema in schemas.walk(tool.get("parameters")))
    patterns = [pattern for schema in found if _LOOKAROUND.search(pattern := as_text(schema.get("pattern")))]
    return (Constraint("pattern", frozenset(map(_hash, patterns))),) if patterns else None


# What only MAY_DROP allows.


def _refused_as_strict(error: ParsedError, history: History, *, takes_all: bool = False) -> list[Json]:
    if not is_about_tools(error) or not error.says(_ABOUT_STRICT_MODE):
        return []
    declared = list(_declared(history))
    if error.says("strict") and error.says(_FIELD_IS_UNKNOWN):
        return [tool for tool in declared if "strict" in tool]
    strict = [tool for tool in declared if tool.get("strict")]
    unfit = [tool for tool in strict if not schemas.is_fit_for_strict(tool)]
    blamed = [tool for tool in blamed_tools(error, history) if tool.get("strict")]
    if error.says(r"strict.{0,60}not supported|not support.{0,60}strict"):
        return strict
    if blamed and not takes_all:
        return blamed
    return blamed + unfit or strict


def find_strict_tools(match: Match) -> tuple[Selection, bool] | None:
    """The tools, and whether the server does not even know the field."""
    if not match.is_allowed("strict"):
        return None
    refused = _refused_as_strict(match.error, match.history, takes_all=match.firings >= _NAMED_ONE_BY_ONE)
    selection = Selection.of(refused)
    return (selection, match.error.says(_FIELD_IS_UNKNOWN)) if selection else None


def drop_strict(history: History, detail: tuple[Selection, bool]) -> int:
    selection, is_unknown = detail

    def drop(tool: Json) -> bool:
        if not selection.has(tool) or "strict" not in tool:
            return False
        was_strict = tool.pop("strict")
        if not is_unknown:
            tool["strict"] = False  # a function that does not say is strict at OpenAI
        return is_unknown or bool(was_strict)

    return _edit_all(history, drop)


def find_droppable_tools(match: Match) -> Selection | None:
    refused = _refused_whole(match.error, match.history) if match.may_drop else []
    return Selection.of([tool for tool in refused if match.is_allowed(*_identity(tool))])


def _refused_whole(error: ParsedError, history: History) -> list[Json]:
    """A server that refuses one tool for its type refuses all of that type."""
    blamed = blamed_tools(error, history)
    if error.says(_ABOUT_A_SCHEMA) or not error.says(f"{_ABOUT_THE_TYPE}|{_ONLY_FUNCTIONS}"):
        return blamed
    types = {as_text(tool.get("type")) for tool in blamed} - {"function"}
    return blamed + [tool for tool in _declared(history) if as_text(tool.get("type")) in types]


def drop_tools(history: History, selection: Selection) -> int:
    def drop(tool: Json) -> bool:
        if is_selected := selection.has(tool):
            tool.clear()
        return is_selected

    return _edit_all(history, drop)


def names_for_may_drop(error: ParsedError, history: History) -> list[str]:
    """What MAY_DROP would have to name, for the tools that this error blames."""
    if _refused_as_strict(error, history):
        return ["strict"]
    identities = map(_identity, _refused_whole(error, history))
    return [name or kind for kind, name in identities if name or kind != "function"]
