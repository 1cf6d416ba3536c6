"""What may be done about a parameter that upstream refuses. `TABLE` has a row for each that is ever changed unasked."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import Raw

from proxy.repair.errors import ParsedError
from proxy.repair.history import History, Path
from proxy.repair.match import Match
from proxy.repair.parameter_names import EFFORTS, has_word, named_parameters
from proxy.wire.codec import encode

NEVER_DROPPED = frozenset(
    {"store", "previous_response_id", "conversation", "model", "input", "stream", "text.format", "tool_choice", "tools"}
)
NEUTRAL_INSTRUCTIONS = "You are a helpful assistant."

_SUMMARIES = ("auto", "concise", "detailed")
_INCLUDABLE = (
    "code_interpreter_call.outputs",
    "computer_call_output.output.image_url",
    "file_search_call.results",
    "message.input_image.image_url",
    "message.output_text.logprobs",
    "reasoning.encrypted_content",
    "web_search_call.action.sources",
    "web_search_call.results",
)
_USUAL_LONGEST_KEY = 64
_SHORTEST_HASHED_KEY = 16
_LEAST_OUTPUT_TOKENS = 16

_TAKES_NO_VALUE = (
    r"(?:unsupported|unknown|unrecogni[sz]ed|unexpected|extra)[ _](?:request )?(?:param|field|arg|key|name|input|prop)"
    r"|extra_forbidden|(?:not|n't) (?:a )?(?:support|allow|permit|accept)|unsupported(?![ _]value)|不支持"
)
_SPEAKS_OF_THE_INPUT = (
    r"context|(?<!invalid )\binputs?\b(?! should|':)|input.tokens|\bprompt|\bmessages\b|total|model.len"
)
# A whole number on its own: not a part of an id, a date, a version or a model's name.
_NUMBER = re.compile(r"(?<![\w.-])(?:\d{1,3}(?:,\d{3}){1,2}|\d{2,9})(?![\w-]|\.0*[1-9])", re.ASCII)
_BEFORE_A_LIMIT = re.compile(r"[<>≤]|most|max(?!\w*tokens)|limit|exceed|less|lower|between|range|up to|than|范围|超")
_BEFORE_AN_EXCLUDED_LIMIT = re.compile(r"(?:less than|<(?!=))\W{0,2}$")
_LIMIT_WORDS_CHARACTERS = 80
_ENTRY_INDEX = re.compile(r"""include['"]?(?:\[|\.|, ?)(\d{1,3})\b""")


class Change(NamedTuple):
    """It is cached, so its value is never one of the user's."""

    path: Path
    value: object
    """None leaves the parameter out."""


class Refused(NamedTuple):
    path: Path
    value: Any
    error: ParsedError

    @property
    def name(self) -> str:
        return ".".join(self.path)


# The values that may stand in for a refused one.


def _hashed_key(refused: Refused) -> Change | None:
    if not isinstance(refused.value, str) or not refused.error.says(r"long|length|characters|bytes|exceed|at most"):
        return None
    stated = [limit for limit in _stated_limits(refused.error) if limit < len(refused.value)]
    limit = min(max(stated, default=_USUAL_LONGEST_KEY), _USUAL_LONGEST_KEY)
    if not _SHORTEST_HASHED_KEY <= limit < len(refused.value):
        return None
    return Change(refused.path, hashlib.sha256(encode(refused.value)).hexdigest()[:limit])


def _models_own_limit(refused: Refused) -> Change | None:
    """A limit that the context sets is another on every turn, and its error tells the client to compact."""
    if type(refused.value) is not int or refused.error.says(_SPEAKS_OF_THE_INPUT):
        return None
    limits = [limit for limit in _stated_limits(refused.error) if _LEAST_OUTPUT_TOKENS <= limit < refused.value]
    return Change(refused.path, max(limits)) if limits else None


def _stated_limits(error: ParsedError) -> list[int]:
    words = error.opening.lower()
    limits = []
    for found in _NUMBER.finditer(words):
        number = int(found[0].replace(",", ""))
        before = words[: found.start()][-_LIMIT_WORDS_CHARACTERS:]
        if number == error.status or not _BEFORE_A_LIMIT.search(before):
            continue
        is_excluded = _BEFORE_AN_EXCLUDED_LIMIT.search(before) or words[found.end() :].startswith(" (exclusive")
        limits.append(number - 1 if is_excluded else number)
    return limits


def _nearest_effort(refused: Refused) -> Change | None:
    effort, error = refused.value, refused.error
    if effort not in EFFORTS:
        return None
    listed = [other for other in EFFORTS if other != effort and has_word(error.text, other)]
    lower = [other for other in listed if EFFORTS.index(other) < EFFORTS.index(effort)]
    if lower:
        return Change(refused.path, lower[-1])
    if listed:
        return Change(refused.path, "low") if "low" in listed else None
    takes_none = error.says(_TAKES_NO_VALUE) and not has_word(error.opening, effort)
    return Change(refused.path, None if takes_none or effort == "low" else "low")


def _some_instructions(refused: Refused) -> Change | None:
    """No message is moved there, since a chain does not carry `instructions` along."""
    if not refused.error.says(r"requir|missing|empty|must (?:be (?:set|provided|given)|provide)|at least"):
        return None
    if refused.value is None:
        return Change(refused.path, "")
    return Change(refused.path, NEUTRAL_INSTRUCTIONS) if refused.value == "" else None


# The values that are only hints. A misspelt one is not among them, since its sender needs to see the error.


def _anything(_: object) -> bool:
    return True


def _one_of(*values: object) -> Callable[[object], bool]:
    return lambda value: value in values


def _number_up_to(most: float) -> Callable[[object], bool]:
    # The reader leaves a number with a fraction as its JSON.
    return lambda value: isinstance(value, int | Raw) and 0 <= _as_number(value) <= most


def _as_number(value: int | Raw) -> float:
    try:
        return float(encode(value))
    except ValueError:
        return -1


def _are_includable(entries: object) -> bool:
    return isinstance(entries, list) and all(entry in _INCLUDABLE for entry in entries)


@dataclass(frozen=True)
class Row:
    is_hint: Callable[[object], bool] = lambda _: False
    """Whether this value may be left out. It then bears on neither spending, privacy nor the form of the answer."""
    substitute: Callable[[Refused], Change | None] = lambda _: None


TABLE = {
    "include": Row(is_hint=_are_includable),
    "instructions": Row(substitute=_some_instructions),
    "max_output_tokens": Row(substitute=_models_own_limit),
    "parallel_tool_calls": Row(is_hint=_one_of(True)),
    "prompt_cache_key": Row(is_hint=_anything, substitute=_hashed_key),
    "prompt_cache_retention": Row(is_hint=_one_of("24h")),
    "reasoning.effort": Row(substitute=_nearest_effort),
    "reasoning.summary": Row(is_hint=_one_of(*_SUMMARIES)),
    "safety_identifier": Row(substitute=_hashed_key),
    "stream_options": Row(is_hint=_anything),
    "temperature": Row(is_hint=_number_up_to(2)),
    "text.verbosity": Row(is_hint=_one_of("low", "medium", "high")),
    "top_p": Row(is_hint=_number_up_to(1)),
    "truncation": Row(is_hint=_one_of("disabled")),
}


# The three repairs, in the order in which they are tried.


def substitute(match: Match) -> Change | None:
    refused = _refused(match)
    return _row_of(refused.path).substitute(refused) if refused else None


def drop_hint(match: Match) -> Change | None:
    refused = _refused(match)
    if not refused or not match.history.has(*refused.path):
        return None
    if entries := _refused_entries(refused):
        kept = [entry for entry in refused.value if entry not in entries]
        return Change(refused.path, kept or None) if _are_includable(entries) else None
    return Change(refused.path, None) if _is_hint(refused.path, refused.value) else None


def drop_by_leave(match: Match) -> Change | None:
    """MAY_DROP may name the parameter, the object that holds it, or a member of it by that member's own name."""
    refused = _refused(match)
    if not refused or not match.history.has(*refused.path):
        return None
    if _is_never_dropped(refused.path, refused.value):
        return None
    is_allowed = match.is_allowed(refused.name, *refused.path)
    if not is_allowed and isinstance(refused.value, dict):
        members = [(*refused.path, name) for name in refused.value]
        needing_leave = [path for path in members if not _is_hint(path, refused.value[path[-1]])]
        is_allowed = all(match.is_allowed(".".join(path), path[-1]) for path in needing_leave)
    return Change(refused.path, None) if is_allowed else None


def apply(history: History, change: Change) -> int:
    if history.get(*change.path) == change.value and history.has(*change.path) == (change.value is not None):
        return 0
    history.set(change.path, change.value)
    return 1


def names_for_may_drop(error: ParsedError, history: History) -> list[str]:
    """What MAY_DROP would have to name, for the parameters that this error blames."""
    present = [path for path in named_parameters(error, history) if history.has(*path)]
    if not present or _is_never_dropped(present[0], history.get(*present[0])):
        return []
    return [".".join(path) for path in present if not _is_never_dropped(path, history.get(*path))]


def _refused(match: Match) -> Refused | None:
    """Only the likeliest parameter is changed. If another is at fault too, upstream will say so."""
    named = named_parameters(match.error, match.history)
    if not named or named[0][0] == "tools":
        return None
    return Refused(named[0], match.history.get(*named[0]), match.error)


def _row_of(path: Path) -> Row:
    return TABLE.get(".".join(path)) or TABLE.get(path[0]) or Row()


def _is_hint(path: Path, value: object) -> bool:
    if _is_never_dropped(path, value):
        return False
    if value is None or _row_of(path).is_hint(value):
        return True
    if path == ("reasoning",) and isinstance(value, dict):  # a model that takes no reasoning takes no effort
        others = {name: inner for name, inner in value.items() if name != "effort" or inner not in EFFORTS}
        return all(_is_hint(("reasoning", name), inner) for name, inner in others.items())
    if path == ("text",) and isinstance(value, dict):
        return all(_is_hint(("text", name), inner) for name, inner in value.items())
    return False


def _is_never_dropped(path: Path, value: object) -> bool:
    holds_the_format = path == ("text",) and isinstance(value, dict) and "format" in value
    return holds_the_format or path[0] in NEVER_DROPPED or ".".join(path) in NEVER_DROPPED


def _refused_entries(refused: Refused) -> list[object]:
    """The entries of `include` that the error singles out, by their index or in its words."""
    if refused.path != ("include",) or not isinstance(refused.value, list):
        return []
    error = refused.error
    if index := _ENTRY_INDEX.search(f"{error.param} {error.opening}"):
        return refused.value[int(index[1]) : int(index[1]) + 1]
    entries = [entry for entry in refused.value if isinstance(entry, str)]
    spelt_out: list[object] = [entry for entry in entries if entry in error.opening]
    words = error.opening.lower().replace(" ", "_")
    return spelt_out or [entry for entry in entries if entry.rpartition(".")[2] in words]
