"""The patterns that find markers in text, and what may become one at its end."""

import re
from functools import lru_cache
from typing import NamedTuple

from proxy.guard.leaks import families, foreign
from proxy.guard.leaks.marker import JUNK_SYMBOLS, OPENING_THOUGHTS, ROLES, STRIPPED_TOKENS, TOKEN

LONGEST_UNFINISHED = 27
_WORDS = (*STRIPPED_TOKENS, *OPENING_THOUGHTS)


class Search(NamedTuple):
    marker: re.Pattern[str]
    unfinished: re.Pattern[str]
    either: re.Pattern[str]
    in_every_marker: tuple[str, ...]


def _any_start_of(*words: str) -> list[str]:
    """Patterns for every beginning of these words: one for each first character."""
    rests: dict[str, list[str]] = {}
    for word in filter(None, words):
        rests.setdefault(re.escape(word[0]), []).append(word[1:])
    return [f"{first}(?:{'|'.join([*_any_start_of(*rest), ''])})" for first, rest in rests.items()]


@lru_cache(maxsize=64)
def search_for(with_harmony: bool, with_families: bool, own: tuple[str, ...] = ()) -> Search:
    """Every branch starts with a plain character, which lets `re` skip ahead."""
    markers: list[str] = []
    unfinished: list[str] = []
    in_every_marker: list[str] = []
    if with_harmony:
        markers += ["to=[A-Za-z_]", TOKEN, r'\{\s{0,16}"tool_uses"']
        for role in ROLES:
            markers.append(f"{role}(?:{'|'.join(w.removeprefix(role) for w in _WORDS if w.startswith(role))})")
        unfinished += _any_start_of("to=", *_WORDS, *(f"{role} " for role in ROLES), *JUNK_SYMBOLS)
        unfinished += [r"<(?:\|[a-z]{0,9}\|?)?", r"\{\s{0,16}(?:" + _any_start_of('"tool_uses')[0] + ")?"]
        in_every_marker += ["to=", "<|", "tool_uses", *ROLES]
    if with_families:
        markers += foreign.PATTERNS
        unfinished += [*_any_start_of(*families.MARKERS), *foreign.UNFINISHED_BRACKETS]
        in_every_marker += ["<", "[", "{", *(marker for marker in families.MARKERS if marker[0].isalpha())]
    for spelling in own:
        start = spelling[:LONGEST_UNFINISHED]
        for first in {start[0], start[0].upper()}:
            markers.append(f"{re.escape(first)}(?ai:{re.escape(start[1:])})")
            unfinished.append(f"{re.escape(first)}(?ai:{'|'.join([*_any_start_of(start[1:]), ''])})")
            in_every_marker.append(first)
    ends = [rf"{start}\Z" for start in unfinished]
    marker, end, either = (re.compile("|".join(branches) or "(?!)") for branches in (markers, ends, markers + ends))
    return Search(marker, end, either, tuple(dict.fromkeys(in_every_marker)))
