"""Finds a leak in text that arrives in pieces, and says how much of the text is clean so far."""

import re
import string
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from proxy.guard.leaks import foreign
from proxy.guard.leaks import own as own_syntax
from proxy.guard.leaks.evidence import is_leak
from proxy.guard.leaks.marker import AFTER_CHARS, BEFORE_CHARS, ROLES, TOKEN, Marker, lead_in_of
from proxy.guard.leaks.quoting import Quoted, Quoting
from proxy.guard.leaks.search import LONGEST_UNFINISHED, search_for
from proxy.wire.text import GrowingText

# A leak often has several headers in a row, and the first may look harmless. One this near counts as its start.
_CASCADE_CHARS = AFTER_CHARS - LONGEST_UNFINISHED
_HARMONY_MARKER = search_for(with_harmony=True, with_families=False).marker
_EARLIER_TOKEN = re.compile(TOKEN)
_PART_OF_A_NAME = re.compile(r"(?:[A-Za-z0-9][-_&]| --)\Z")
_LETTERS = frozenset(string.ascii_letters)
_LONGEST_WORD_ENDING = 3


class _Doubtful(NamedTuple):
    """An unquoted marker of Harmony that had too little evidence."""

    position: int
    start_of_lead_in: int


class Scanner:
    """`own` has the openings of the proxy's own syntax that the model was shown, such as `[turnguard]`.

    Each `_judge` method returns the position from which text must be held, because a leak starts there or because more
    text is needed. It returns None if the marker is harmless.
    """

    def __init__(
        self,
        tool_names: Collection[str] = (),
        *,
        harmony: bool = True,
        families: bool = False,
        own: tuple[str, ...] = (),
    ) -> None:
        self.length = 0
        self.clean = 0
        """How many characters may be shown."""
        self.leak: int | None = None
        """Where the leak starts, once one is found."""
        self.leak_is_foreign = False
        """Whether the leak is in another family's syntax, and not in Harmony or the proxy's own."""
        self._tool_names = tool_names
        self._harmony = harmony
        self._families = families and bool(tool_names)
        self._own = own_syntax.spellings_of(own) if own else ()
        self._search = search_for(harmony, self._families, self._own)
        self._text = GrowingText()
        self._has_ended = False
        self._undecided = ""
        """The end of the text, from a marker that awaits its verdict or from what may become a marker."""
        self._quoting = Quoting()
        self._read_for_quoting = 0
        self._doubtful: deque[_Doubtful] = deque(maxlen=AFTER_CHARS)

    def text(self, start: int = 0, end: int | None = None) -> str:
        return self._text.slice(start, end)

    def feed(self, piece: str, *, last: bool = False) -> None:
        """Once there is a leak, more text is ignored."""
        self._has_ended = last
        if self.leak is None and not self.feed_if_clean(piece):
            self._text.add(piece)
            self.length += len(piece)
            self._scan(self._undecided + piece)

    def feed_if_clean(self, piece: str) -> bool:
        """Takes the piece only if it is plain that all the text may then be shown, as it is for nearly every token."""
        window = self._undecided + piece
        if len(window) > LONGEST_UNFINISHED and not any(map(window.__contains__, self._search.hints)):
            window = window[-LONGEST_UNFINISHED:]
        found = self._search.either.search(window)
        if found is None:
            self._undecided = ""
        elif _is_the_end_of_a_word(found):
            self._undecided = window[found.start() - 1 :]
        else:
            return False
        self._text.add(piece)
        self.length += len(piece)
        self.clean = self.length
        return True

    def let_pass(self) -> None:
        """Clears a foreign leak that is to be delivered after all. Other families are no longer looked for."""
        self.leak = None
        self.leak_is_foreign = False
        self._families = False
        self._search = search_for(self._harmony, self._families, self._own)
        self._scan(self._undecided)

    def _scan(self, window: str) -> None:
        """Judges each marker in the window, which is the end of the text, up to the first that holds text back."""
        offset = self.length - len(window)
        start = 0
        while found := self._search.marker.search(window, start):
            is_harmony = self._harmony and _HARMONY_MARKER.match(window, found.start())
            judge = self._judge_harmony if is_harmony else self._judge_other
            held_from = judge(offset + found.start())
            if held_from is not None:
                self._hold(held_from, window[found.start() :])
                return
            start = found.start() + 1
        unfinished = self._search.unfinished.search(window, max(start, len(window) - LONGEST_UNFINISHED))
        if unfinished and not self._has_ended:
            self._hold(self._start_of_leak_at(offset + unfinished.start()), window[unfinished.start() :])
        else:
            self._hold(self.length, "")

    def _hold(self, position: int, undecided: str) -> None:
        self.clean = max(self.clean, position)  # what has been cleared may have been shown
        self._undecided = undecided

    def _start_of_leak_at(self, position: int) -> int:
        """Where a leak with this marker would start: at its lead-in, or at a doubtful marker shortly before it."""
        if not self._harmony:
            return position
        while self._doubtful and self._doubtful[0].position <= position - _CASCADE_CHARS:
            self._doubtful.popleft()
        if self._doubtful:
            return self._doubtful[0].start_of_lead_in
        return position - len(lead_in_of(self._text_before(position, BEFORE_CHARS)))

    def _judge_harmony(self, position: int) -> int | None:
        before = self._text_before(position, BEFORE_CHARS)
        text = self.text(position, position + AFTER_CHARS)
        if self._is_surely_quoted(position, text) or _PART_OF_A_NAME.search(before[-3:]):
            return None
        if self._awaits_more(text, AFTER_CHARS):
            return self._start_of_leak_at(position)
        lead_in = lead_in_of(before)
        line_before = _last_line(before.removesuffix(lead_in))
        quoted = self._how_quoted(line_before, text, AFTER_CHARS)
        # A row of control tokens is judged once, at the first of them.
        if quoted is Quoted.YES or _EARLIER_TOKEN.search(line_before):
            return None
        if is_leak(Marker(before, text, quoted, self._tool_names)):
            self.leak = self._start_of_leak_at(position)
        else:
            self._doubtful.append(_Doubtful(position, position - len(lead_in)))
        return self.leak

    def _judge_other(self, position: int) -> int | None:
        """A bracket can start both the proxy's own syntax and another family's."""
        held_from = self._judge_own(position) if self._own else None
        if held_from is None and self._families:
            return self._judge_foreign(position)
        return held_from

    def _judge_foreign(self, position: int) -> int | None:
        before = self._text_before(position, foreign.CALL_CHARS)
        text = self.text(position, position + foreign.CALL_CHARS)
        name = foreign.name_before(before, text, self._tool_names)
        if not name and not foreign.is_a_marker(before, text, self._tool_names):
            return None
        if self._is_surely_quoted(position, text):
            return None
        if self._awaits_more(text, foreign.CALL_CHARS):
            return min(position - len(name), self._start_of_leak_at(position))
        line_before = _last_line(before.removesuffix(name))
        quoted = self._how_quoted(line_before, text, foreign.CALL_CHARS)
        if quoted is Quoted.NO and foreign.is_a_call(line_before, name + text, self._tool_names):
            self.leak = position - len(name)
            self.leak_is_foreign = True
        return self.leak

    def _judge_own(self, position: int) -> int | None:
        before = self._text_before(position, BEFORE_CHARS)
        text = self.text(position, position + own_syntax.IMITATION_CHARS)
        if not (own_syntax.stands_alone(before) or own_syntax.is_introduced(before)):
            return None
        if not text.lower().startswith(self._own):
            is_unfinished = not self._has_ended and own_syntax.may_become_an_opening(text, self._own)
            return self._start_of_leak_at(position) if is_unfinished else None
        if self._is_surely_quoted(position, text):
            return None
        if self._awaits_more(text, own_syntax.IMITATION_CHARS):
            return self._start_of_leak_at(position)
        quoted = self._how_quoted(_last_line(before), text, own_syntax.IMITATION_CHARS)
        if quoted is Quoted.NO and own_syntax.is_an_imitation(before, text):
            self.leak = position
        return self.leak

    def _text_before(self, position: int, length: int) -> str:
        return self.text(max(0, position - length), position)

    def _awaits_more(self, text: str, full_length: int) -> bool:
        return len(text) < full_length and not self._has_ended

    def _is_surely_quoted(self, position: int, text: str) -> bool:
        """Quoting is followed only up to each marker, so that text with none costs nothing."""
        self._quoting.read(self.text(self._read_for_quoting, position))
        self._read_for_quoting = position
        return self._quoting.is_surely_quoted(text.partition("\n")[0])

    def _how_quoted(self, line_before: str, text: str, full_length: int) -> Quoted:
        line, newline, _ = text.partition("\n")
        return self._quoting.how_quoted(line_before, line, line_ends=bool(newline) or len(text) < full_length)


def _last_line(text: str) -> str:
    return text.rpartition("\n")[2]


def _is_the_end_of_a_word(found: re.Match[str]) -> bool:
    """Every tenth word ends in the `t` of `to=`. That is watched, but is no reason to delay the word."""
    if len(found[0]) > _LONGEST_WORD_ENDING or not found[0].isalpha():
        return False
    start = found.start()
    return found.string[start - 1 : start] in _LETTERS and not found.string.endswith(ROLES, 0, start)


def find_leak(
    text: str,
    tool_names: Collection[str] = (),
    *,
    harmony: bool = True,
    families: bool = False,
    own: tuple[str, ...] = (),
) -> int | None:
    """Where the first leak in a whole text starts."""
    scanner = Scanner(tool_names, harmony=harmony, families=families, own=own)
    scanner.feed(text, last=True)
    return scanner.leak
