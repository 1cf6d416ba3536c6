"""The patterns that find markers in text, and what may become one at its end.

Every branch of a pattern starts with a plain character, which lets `re` skip ahead.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from proxy.guard.leaks import families, foreign
from proxy.guard.leaks.marker import JUNK_SYMBOLS, OPENING_THOUGHTS, ROLES, STRIPPED_TOKENS, TOKEN

LONGEST_UNFINISHED = 27
"""No start of a marker is longer."""


class Search(NamedTuple):
    marker: re.Pattern[str]
    unfinished: re.Pattern[str]
    """The start of a marker, at the end of the text."""
    either: re.Pattern[str]
    hints: tuple[str, ...]
    """Every marker has one of these in it, and they are quicker to look for."""


class _Syntax(NamedTuple):
    """The branches that one syntax adds to a search."""

    markers: list[str]
    starts: list[str]
    hints: list[str]


@lru_cache(maxsize=64)
def search_for(with_harmony: bool, with_families: bool, own: tuple[str, ...] = ()) -> Search:
    syntaxes = []
    if with_harmony:
        syntaxes.append(_harmony())
    if with_families:
        syntaxes.append(_other_families())
    syntaxes += map(_own_opening, own)
    markers = [marker for syntax in syntaxes for marker in syntax.markers]
    unfinished = [rf"{start}\Z" for syntax in syntaxes for start in syntax.starts]
    hints = dict.fromkeys(hint for syntax in syntaxes for hint in syntax.hints)
    return Search(_any_of(markers), _any_of(unfinished), _any_of(markers + unfinished), tuple(hints))


def _harmony() -> _Syntax:
    words = (*STRIPPED_TOKENS, *OPENING_THOUGHTS)
    markers = ["to=[A-Za-z_]", TOKEN, r'\{\s{0,16}"tool_uses"']
    for role in ROLES:
        rests = [word.removeprefix(role) for word in words if word.startswith(role)]
        markers.append(f"{role}(?:{'|'.join(rests)})")
    starts = _starts_of(["to=", *words, *(f"{role} " for role in ROLES), *JUNK_SYMBOLS])
    starts.append(r"<(?:\|[a-z]{0,9}\|?)?")
    starts.append(r"\{\s{0,16}(?:" + _starts_of(['"tool_uses'])[0] + ")?")
    return _Syntax(markers, starts, ["to=", "<|", "tool_uses", *ROLES])


def _other_families() -> _Syntax:
    starts = [*_starts_of(families.MARKERS), *foreign.UNFINISHED_BRACKETS]
    words = [marker for marker in families.MARKERS if marker[0].isalpha()]
    return _Syntax(foreign.PATTERNS, starts, ["<", "[", "{", *words])


def _own_opening(spelling: str) -> _Syntax:
    """It is found in any letter case. Only the start of a long one is searched for, and its judge reads the rest."""
    firsts = sorted({spelling[0], spelling[0].upper()})
    rest = spelling[1:LONGEST_UNFINISHED]
    start_of_rest = "|".join([*_starts_of([rest]), ""])
    markers = [f"{re.escape(first)}(?ai:{re.escape(rest)})" for first in firsts]
    starts = [f"{re.escape(first)}(?ai:{start_of_rest})" for first in firsts]
    return _Syntax(markers, starts, firsts)


def _starts_of(words: Iterable[str]) -> list[str]:
    """Patterns for every beginning of these words, one for each first character: `to` gives `t(?:o(?:)|)`."""
    rests: dict[str, list[str]] = {}
    for word in filter(None, words):
        rests.setdefault(re.escape(word[0]), []).append(word[1:])
    return [f"{first}(?:{'|'.join([*_starts_of(rest), ''])})" for first, rest in rests.items()]


def _any_of(branches: list[str]) -> re.Pattern[str]:
    """With no branches, it matches nothing."""
    return re.compile("|".join(branches) or "(?!)")
