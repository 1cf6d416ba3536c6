"""Constraints that a server does not take. They move into the description, where the model still reads them."""

import hashlib
import re
from typing import NamedTuple

from proxy.repair.errors import ParsedError
from proxy.repair.history import History
from proxy.repair.match import Match
from proxy.repair.tools import schemas
from proxy.repair.tools.blame import (
    ABOUT_A_SCHEMA,
    ARGUMENT,
    FIELD_IS_UNKNOWN,
    NAMED_ONE_BY_ONE,
    blamed_tools,
    is_about_tools,
)
from proxy.repair.tools.declared import all_tools, edit_all, with_members
from proxy.wire.codec import Json, as_text, encode

# How strict mode asks for more. Such an error also quotes keywords, and the names of arguments.
_DEMANDS_SOMETHING = r"required (?:to be|key)|must be (?:set|supplied|false|specified|present)|\bmissing\b"
_LOOKAROUND = re.compile(r"\(\?<?[=!]")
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
    """Hashes of the keyword's values that are refused. None stands for all."""


def find_lookarounds(match: Match) -> tuple[Constraint, ...] | None:
    """The error names no tool, but the patterns that it means can be told from the others."""
    if not is_about_tools(match.error) or not match.error.says("look-?(?:around|ahead|behind)"):
        return None
    found = (schema for tool in all_tools(match.history) for _, schema in schemas.walk(tool.get("parameters")))
    patterns = [pattern for schema in found if _LOOKAROUND.search(pattern := as_text(schema.get("pattern")))]
    return (Constraint("pattern", frozenset(map(_hash, patterns))),) if patterns else None


def find_constraints(match: Match) -> tuple[Constraint, ...] | None:
    error = match.error
    is_about_a_schema = error.says(ABOUT_A_SCHEMA) or "parameters" in (*error.path, *error.param.split("."))
    refuses_a_keyword = is_about_a_schema and not error.says(_DEMANDS_SOMETHING)
    if not (is_about_tools(error) and refuses_a_keyword):
        return None
    # A bridge that drops or adds tools counts them in its own way, so the tool at the named place may be innocent.
    for suspects in (blamed_tools(error, match.history), list(all_tools(match.history))):
        found = [each for tool in with_members(suspects) for each in schemas.walk(tool.get("parameters"))]
        present = {keyword for _, schema in found for keyword in schema if keyword in schemas.CONSTRAINTS}
        if named := sorted(keyword for keyword in present if _names_keyword(error, keyword)):
            return tuple(Constraint(keyword, _refused_values(match, keyword, found)) for keyword in named)
    return None


def _names_keyword(error: ParsedError, keyword: str) -> bool:
    words = ARGUMENT.sub(" ", " ".join((error.param, ".".join(error.path), error.opening)))
    if keyword == "additionalProperties":  # an error that only wants another value for it is strict mode's
        is_unknown = error.says(f"{FIELD_IS_UNKNOWN}|not supported")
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
    if keyword not in ("pattern", "format") or match.firings >= NAMED_ONE_BY_ONE:
        return None
    values = [(argument, as_text(schema[keyword])) for argument, schema in found if keyword in schema]
    arguments = ARGUMENT.findall(f"{error.param} {error.opening}")[-1:]
    words = ARGUMENT.sub(" ", error.opening)
    quoted = [value for _, value in values if any(f"{mark}{value}{mark}" in words for mark in "'\"`")]
    at_place = [value for argument, value in values if argument in arguments]
    takes_none = error.says(rf"{keyword}\W* is not (?:permitted|allowed)|(?:name|field|keyword)\W+{keyword}")
    if takes_none and not quoted:
        return None
    return frozenset(map(_hash, quoted or at_place)) or None


def move_constraints(history: History, constraints: tuple[Constraint, ...]) -> int:
    def move(tool: Json) -> bool:
        is_changed = False
        for _, schema in schemas.walk(tool.get("parameters")):
            for keyword, values in constraints:
                is_refused = keyword in schema and (values is None or _hash(schema[keyword]) in values)
                if is_refused:
                    schemas.move_into_description(schema, keyword)
                    is_changed = True
        return is_changed

    return edit_all(history, move)


def _hash(value: object) -> bytes:
    return hashlib.sha256(encode(value)).digest()
