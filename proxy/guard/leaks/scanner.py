"""Finds a leak in text that arrives in pieces, and says how much of the text is clean so far.

A marker is judged on a fixed stretch of the text around it, once all of that has come or the text has ended.
So the verdict does not depend on how the text was split, and each character costs a bounded amount of work.
"""

import io
import re
import string
from collections.abc import Collection

from proxy.guard.leaks.quoting import Quoted, Quoting
from proxy.guard.leaks.rules import RULES
from proxy.guard.leaks.site import AFTER_CHARS, BEFORE_CHARS, ROLES, Site, lead_in_of


def _any_start_of(word: str) -> str:
    first, rest = re.escape(word[0]), word[1:]
    return f"{first}(?:{_any_start_of(rest)})?" if rest else first


_STRIPPED_TOKENS = ["assistantfinal", "assistantanalysis", "assistantcommentary"]
_MARKERS = [
    r"to=[A-Za-z_]",
    r"<\|[a-z]{3,9}\|>",
    r'\{\s{0,16}"tool_uses"',
    "analysis[A-Z]",
    "commentary[A-Z]",
    *_STRIPPED_TOKENS,
]
# Every beginning of a marker, and of what leads into one.
_UNFINISHED = [
    *map(_any_start_of, ["to=", *_STRIPPED_TOKENS, *(f"{role} " for role in ROLES)]),
    r"<(?:\|[a-z]{0,9}\|?)?",
    r"\{\s{0,16}(?:" + _any_start_of('"tool_uses') + ")?",
    *map(re.escape, "+#【】"),
]
_LONGEST_UNFINISHED = 27
# Every branch starts with a plain character, which lets `re` skip ahead.
_MARKER = re.compile("|".join(_MARKERS))
_UNFINISHED_END = re.compile("|".join(rf"{start}\Z" for start in _UNFINISHED))
_EITHER = re.compile(f"{_MARKER.pattern}|{_UNFINISHED_END.pattern}")
_LETTERS = frozenset(string.ascii_letters)


class Scanner:
    def __init__(self, tool_names: Collection[str] = ()) -> None:
        self.length = 0
        self.clean = 0
        """How many characters may be shown."""
        self.leak: int | None = None
        """Where the leak starts, once one is found."""
        self._tool_names = tool_names
        self._text = io.StringIO(newline="")
        self._text.read()  # else it keeps every piece as an object of its own
        self._undecided = ""
        self._quoting = Quoting()
        self._read_for_quoting = 0

    def text(self, start: int = 0, end: int | None = None) -> str:
        self._text.seek(start)
        text = self._text.read(None if end is None else end - start)
        self._text.seek(self.length)
        return text

    def feed(self, piece: str, *, last: bool = False) -> None:
        if self.leak is not None:
            return
        self.length += self._text.write(piece)
        window = self._undecided + piece
        if len(window) < _LONGEST_UNFINISHED and not _EITHER.search(window):  # nearly every token
            self._undecided, self.clean = "", self.length
            return
        offset, start = self.length - len(window), 0
        while (found := _MARKER.search(window, start)) and self._passes(offset + found.start(), last):
            start = found.start() + 1
        if not found and not last:
            found = _UNFINISHED_END.search(window, max(start, len(window) - _LONGEST_UNFINISHED))
        if found:
            self._undecided = window[found.start() :]
            self._hold(offset + found.start())
        else:
            self._undecided, self.clean = "", self.length

    def _hold(self, position: int) -> None:
        before = self.text(max(0, position - BEFORE_CHARS), position)
        lead_in = lead_in_of(before)
        # Every tenth word ends in the `t` of `to=`. That is watched, but is no reason to delay the word.
        if before[-1:] in _LETTERS and not lead_in and len(self._undecided) < 4 and self._undecided.isalpha():
            self.clean = self.length
        else:
            self.clean = max(self.clean, position - len(lead_in))

    def _passes(self, position: int, last: bool) -> bool:
        """Whether the marker here is harmless. False also while there is too little text to tell."""
        quoted = self._quoting.read(self.text(self._read_for_quoting, position))
        self._read_for_quoting = position
        if quoted is Quoted.YES:
            return True
        start = max(0, position - BEFORE_CHARS)
        site = Site(self.text(start, position), self.text(position, position + AFTER_CHARS), self._tool_names)
        if site.is_mentioned or (quoted is Quoted.AS_DATA and not site.breaks_into_a_line):
            return True
        if len(site.marker) < AFTER_CHARS and not last:
            return False
        if any(rule(site) for rule in RULES):
            self.leak = position - len(site.lead_in)
        return self.leak is None


def find_leak(text: str, tool_names: Collection[str] = ()) -> int | None:
    scanner = Scanner(tool_names)
    scanner.feed(text, last=True)
    return scanner.leak
