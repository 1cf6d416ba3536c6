"""`strict`, and whole tools. Without them the agent can do less, so they go only if MAY_DROP names them."""

from typing import NamedTuple

from proxy.repair.errors import ParsedError
from proxy.repair.history import History
from proxy.repair.match import Match
from proxy.repair.tools import schemas
from proxy.repair.tools.blame import (
    ABOUT_A_SCHEMA,
    ABOUT_THE_TYPE,
    FIELD_IS_UNKNOWN,
    NAMED_ONE_BY_ONE,
    ONLY_FUNCTIONS,
    blamed_tools,
    is_about_tools,
)
from proxy.repair.tools.declared import all_tools, edit_all, identity
from proxy.wire.codec import Json, as_text

_ABOUT_STRICT_MODE = r"strict|additionalProperties|required to be supplied|\Wrequired\W is"


class Selection(NamedTuple):
    """Some tools, each by its type and name."""

    tools: frozenset[tuple[str, str]]

    @classmethod
    def of(cls, tools: list[Json]) -> "Selection | None":
        return cls(frozenset(map(identity, tools))) if tools else None

    def has(self, tool: Json) -> bool:
        return identity(tool) in self.tools


def _refused_as_strict(error: ParsedError, history: History, *, takes_all: bool = False) -> list[Json]:
    if not is_about_tools(error) or not error.says(_ABOUT_STRICT_MODE):
        return []
    declared = list(all_tools(history))
    if error.says("strict") and error.says(FIELD_IS_UNKNOWN):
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
    refused = _refused_as_strict(match.error, match.history, takes_all=match.firings >= NAMED_ONE_BY_ONE)
    selection = Selection.of(refused)
    return (selection, match.error.says(FIELD_IS_UNKNOWN)) if selection else None


def drop_strict(history: History, detail: tuple[Selection, bool]) -> int:
    selection, is_unknown = detail

    def drop(tool: Json) -> bool:
        if not selection.has(tool) or "strict" not in tool:
            return False
        was_strict = tool.pop("strict")
        if not is_unknown:
            tool["strict"] = False  # a function that does not say is strict at OpenAI
        return is_unknown or bool(was_strict)

    return edit_all(history, drop)


def find_droppable_tools(match: Match) -> Selection | None:
    refused = _refused_whole(match.error, match.history) if match.may_drop else []
    return Selection.of([tool for tool in refused if match.is_allowed(*identity(tool))])


def _refused_whole(error: ParsedError, history: History) -> list[Json]:
    """A server that refuses one tool for its type refuses all of that type."""
    blamed = blamed_tools(error, history)
    if error.says(ABOUT_A_SCHEMA) or not error.says(f"{ABOUT_THE_TYPE}|{ONLY_FUNCTIONS}"):
        return blamed
    types = {as_text(tool.get("type")) for tool in blamed} - {"function"}
    return blamed + [tool for tool in all_tools(history) if as_text(tool.get("type")) in types]


def drop_tools(history: History, selection: Selection) -> int:
    def drop(tool: Json) -> bool:
        if is_selected := selection.has(tool):
            tool.clear()
        return is_selected

    return edit_all(history, drop)


def names_for_may_drop(error: ParsedError, history: History) -> list[str]:
    """What MAY_DROP would have to name, for the tools that this error blames."""
    if _refused_as_strict(error, history):
        return ["strict"]
    identities = map(identity, _refused_whole(error, history))
    return [name or kind for kind, name in identities if name or kind != "function"]
