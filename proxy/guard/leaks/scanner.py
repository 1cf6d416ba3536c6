"""Finds a leak in text that arrives in pieces, and says how much of the text is clean so far.

A marker is judged on a fixed stretch of the text around it, once all of that has come or the text has ended.
So the verdict does not depend on how the text was split, and each character costs a bounded amount of work.
"""

import re
import string
from collections import deque
from collections.abc import Collection

from proxy.guard.leaks.evidence import is_leak
from proxy.guard.leaks.marker import (
    AFTER_CHARS,
    BEFORE_CHARS,
    JUNK_SYMBOLS,
    OPENING_THOUGHTS,
    ROLES,
    STRIPPED_TOKENS,
    TOKEN,
    Marker,
    lead_in_of,
)
from proxy.guard.leaks.quoting import Quoted, Quoting
from proxy.wire.text import GrowingText


def _any_start_of(*words: str) -> list[str]:
    """Patterns for every beginning of these words: one for each first character."""
    rests: dict[str, list[str]] = {}
    for word in filter(None, words):
        rests.setdefault(re.escape(word[0]), []).append(word[1:])
    return [f"{first}(?:{'|'.join([*_any_start_of(*rest), ''])})" for first, rest in rests.items()]


_WORDS = (*STRIPPED_TOKENS, *OPENING_THOUGHTS)
_MARKERS = ["to=[A-Za-z_]", TOKEN, r'\{\s{0,16}"tool_uses"']
_MARKERS += [
    f"{role}(?:{'|'.join(word.removeprefix(role) for word in _WORDS if word.startswith(role))})" for role in ROLES
]
_IN_EVERY_MARKER = ("to=", "<|", "tool_uses", *ROLES)
# Every beginning of a marker, and of what leads into one.
_UNFINISHED = [
    *_any_start_of("to=", *_WORDS, *(f"{role} " for role in ROLES), *JUNK_SYMBOLS),
    r"<(?:\|[a-z]{0,9}\|?)?",
    r"\{\s{0,16}(?:" + _any_start_of('"tool_uses')[0] + ")?",
]
_LONGEST_UNFINISHED = 27
_CASCADE_CHARS = AFTER_CHARS - _LONGEST_UNFINISHED
# Every branch starts with a plain character, which lets `re` skip ahead.
_MARKER = re.compile("|".join(_MARKERS))
_UNFINISHED_END = re.compile("|".join(rf"{start}\Z" for start in _UNFINISHED))
_EITHER = re.compile(f"{_MARKER.pattern}|{_UNFINISHED_END.pattern}")
_EARLIER_TOKEN = re.compile(TOKEN)
_PART_OF_A_NAME = re.compile(r"(?:[A-Za-z0-9][-_&]| --)\Z")
_LETTERS = frozenset(string.ascii_letters)


class Scanner:
    def __init__(self, tool_names: Collection[str] = (), *, harmony: bool = True, families: bool = False) -> None:
        self.length = 0
        self.clean = 0
        """How many characters may be shown."""
        self.leak: int | None = None
        """Where the leak starts, once one is found."""
        self.leak_is_foreign = False
        """Whether the leak is in another family's syntax, and not in Harmony."""
        self._tool_names = tool_names
        self._harmony, self._families = harmony, families
        self._text = GrowingText()
        self._ended = False
        self._undecided = ""
        self._quoting = Quoting()
        self._read_for_quoting = 0
        self._doubtful: deque[tuple[int, int]] = deque(maxlen=AFTER_CHARS)
        """Unquoted markers with too little evidence: where each stands, and where its lead-in starts."""

    def text(self, start: int = 0, end: int | None = None) -> str:
        return self._text.slice(start, end)

    def feed(self, piece: str, *, last: bool = False) -> None:
        if self.leak is None and not self.feed_if_clean(piece):
            self._text.add(piece)
            self.length += len(piece)
            self._ended = last
            self._scan(self._undecided + piece, last)

    def let_pass(self) -> None:
        """Clears a foreign leak that is to be delivered after all. From here on, only Harmony is looked for."""
        self.leak, self.leak_is_foreign, self._families = None, False, False
        self._scan(self._undecided, self._ended)

    def feed_if_clean(self, piece: str) -> bool:
        """Takes the piece only if it is plain that all the text may then be shown, as it is for nearly every token."""
        window = self._undecided + piece
        if len(window) > _LONGEST_UNFINISHED and not any(map(window.__contains__, _IN_EVERY_MARKER)):
            window = window[-_LONGEST_UNFINISHED:]
        found = _EITHER.search(window)
        # Every tenth word ends in the `t` of `to=`. That is watched, but is no reason to delay the word.
        if found and not (len(found[0]) < 4 and found[0].isalpha() and _ends_a_word(window, found.start())):
            return False
        self._undecided = window[found.start() - 1 :] if found else ""
        self._text.add(piece)
        self.length = self.clean = self.length + len(piece)
        return True

    def _scan(self, window: str, last: bool) -> None:
        offset, start = self.length - len(window), 0
        while (found := _MARKER.search(window, start)) and self._passes(offset + found.start(), last):
            start = found.start() + 1
        if not found and not last:
            found = _UNFINISHED_END.search(window, max(start, len(window) - _LONGEST_UNFINISHED))
        if found:
            self._undecided = window[found.start() :]
            self.clean = max(self.clean, self._start_of_leak_at(offset + found.start()))
        else:
            self._undecided, self.clean = "", self.length

    def _start_of_leak_at(self, position: int) -> int:
        """At the lead-in, or at a doubtful marker shortly before: a cascade's first header may look harmless."""
        while self._doubtful and self._doubtful[0][0] <= position - _CASCADE_CHARS:
            self._doubtful.popleft()
        if self._doubtful:
            return self._doubtful[0][1]
        return position - len(lead_in_of(self.text(max(0, position - BEFORE_CHARS), position)))

    def _passes(self, position: int, last: bool) -> bool:
        """Whether the marker here is harmless. False also while there is too little text to tell."""
        if not self._harmony:
            return True
        self._quoting.read(self.text(self._read_for_quoting, position))
        self._read_for_quoting = position
        before, text = self.text(max(0, position - BEFORE_CHARS), position), self.text(position, position + AFTER_CHARS)
        line, newline, _ = text.partition("\n")
        if self._quoting.is_surely_quoted(line) or _PART_OF_A_NAME.search(before[-3:]):
            return True
        if len(text) < AFTER_CHARS and not last:
            return False
        lead_in = lead_in_of(before)
        line_before = before.removesuffix(lead_in).rpartition("\n")[2]
        quoted = self._quoting.how_quoted(line_before, line, line_ends=bool(newline) or len(text) < AFTER_CHARS)
        # A row of control tokens is judged once, at the first of them.
        if quoted is Quoted.YES or _EARLIER_TOKEN.search(line_before):
            return True
        if is_leak(Marker(before, text, quoted, self._tool_names)):
            self.leak = self._start_of_leak_at(position)
            return False
        self._doubtful.append((position, position - len(lead_in)))
        return True


def _ends_a_word(text: str, start: int) -> bool:
    return text[start - 1 : start] in _LETTERS and not text.endswith(ROLES, 0, start)


def find_leak(
    text: str, tool_names: Collection[str] = (), *, harmony: bool = True, families: bool = False
) -> int | None:
    scanner = Scanner(tool_names, harmony=harmony, families=families)
    scanner.feed(text, last=True)
    return scanner.leak
