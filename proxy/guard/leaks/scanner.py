"""Finds a leak in text that arrives in pieces, and says how much of the text is clean so far.

A marker is judged on a fixed stretch of the text around it, once all of that has come or the text has ended.
So the verdict does not depend on how the text was split, and each character costs a bounded amount of work.
"""

import re
import string
from collections import deque
from collections.abc import Collection

from proxy.guard.leaks import own as own_syntax
from proxy.guard.leaks.evidence import is_leak
from proxy.guard.leaks.foreign import CALL_CHARS, is_a_call, is_a_marker, name_before
from proxy.guard.leaks.marker import AFTER_CHARS, BEFORE_CHARS, ROLES, TOKEN, Marker, lead_in_of
from proxy.guard.leaks.quoting import Quoted, Quoting
from proxy.guard.leaks.search import LONGEST_UNFINISHED, search_for
from proxy.wire.text import GrowingText

_CASCADE_CHARS = AFTER_CHARS - LONGEST_UNFINISHED
_HARMONY_MARKER = search_for(True, False).marker
_EARLIER_TOKEN = re.compile(TOKEN)
_PART_OF_A_NAME = re.compile(r"(?:[A-Za-z0-9][-_&]| --)\Z")
_LETTERS = frozenset(string.ascii_letters)


class Scanner:
    """`own` has the openings of the proxy's own syntax that the model was shown, such as `[turnguard]`."""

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
        self._ended = False
        self._undecided = ""
        self._quoting = Quoting()
        self._read_for_quoting = 0
        self._doubtful: deque[tuple[int, int]] = deque(maxlen=AFTER_CHARS)
        """Unquoted markers with too little evidence: where each stands, and where its lead-in starts."""

    def text(self, start: int = 0, end: int | None = None) -> str:
        return self._text.slice(start, end)

    def feed(self, piece: str, *, last: bool = False) -> None:
        self._ended = last
        if self.leak is None and not self.feed_if_clean(piece):
            self._text.add(piece)
            self.length += len(piece)
            self._scan(self._undecided + piece)

    def let_pass(self) -> None:
        """Clears a foreign leak that is to be delivered after all. Other families are no longer looked for."""
        self.leak, self.leak_is_foreign = None, False
        self._families = False
        self._search = search_for(self._harmony, False, self._own)
        self._scan(self._undecided)

    def feed_if_clean(self, piece: str) -> bool:
        """Takes the piece only if it is plain that all the text may then be shown, as it is for nearly every token."""
        window = self._undecided + piece
        if len(window) > LONGEST_UNFINISHED and not any(map(window.__contains__, self._search.in_every_marker)):
            window = window[-LONGEST_UNFINISHED:]
        found = self._search.either.search(window)
        # Every tenth word ends in the `t` of `to=`. That is watched, but is no reason to delay the word.
        if found and not (len(found[0]) < 4 and found[0].isalpha() and _ends_a_word(window, found.start())):
            return False
        self._undecided = window[found.start() - 1 :] if found else ""
        self._text.add(piece)
        self.length = self.clean = self.length + len(piece)
        return True

    def _scan(self, window: str) -> None:
        offset, start, held = self.length - len(window), 0, None
        while held is None and (found := self._search.marker.search(window, start)):
            position = offset + found.start()
            if self._harmony and _HARMONY_MARKER.match(window, found.start()):
                held = self._judge_harmony(position)
            elif self._own:
                held = self._judge_own(position)
                if held is None and self._families:
                    held = self._judge_foreign(position)
            else:
                held = self._judge_foreign(position)
            start = found.start() + 1
        if not found and not self._ended:
            found = self._search.unfinished.search(window, max(start, len(window) - LONGEST_UNFINISHED))
            held = self._start_of_leak_at(offset + found.start()) if found else None
        self._undecided = window[found.start() :] if found else ""
        self.clean = self.length if held is None else max(self.clean, held)

    def _start_of_leak_at(self, position: int) -> int:
        """At the lead-in, or at a doubtful marker shortly before: a cascade's first header may look harmless."""
        while self._doubtful and self._doubtful[0][0] <= position - _CASCADE_CHARS:
            self._doubtful.popleft()
        if not self._harmony:
            return position
        if self._doubtful:
            return self._doubtful[0][1]
        return position - len(lead_in_of(self.text(max(0, position - BEFORE_CHARS), position)))

    def _judge_harmony(self, position: int) -> int | None:
        """Where text must be held for this marker, as a leak or until more has come. None if it is harmless."""
        before, text = self.text(max(0, position - BEFORE_CHARS), position), self.text(position, position + AFTER_CHARS)
        if self._is_surely_quoted(position, text) or _PART_OF_A_NAME.search(before[-3:]):
            return None
        if len(text) < AFTER_CHARS and not self._ended:
            return self._start_of_leak_at(position)
        lead_in = lead_in_of(before)
        line_before = before.removesuffix(lead_in).rpartition("\n")[2]
        quoted = self._how_quoted(line_before, text, AFTER_CHARS)
        # A row of control tokens is judged once, at the first of them.
        if quoted is Quoted.YES or _EARLIER_TOKEN.search(line_before):
            return None
        if is_leak(Marker(before, text, quoted, self._tool_names)):
            self.leak = self._start_of_leak_at(position)
        else:
            self._doubtful.append((position, position - len(lead_in)))
        return self.leak

    def _judge_foreign(self, position: int) -> int | None:
        """The same, for a marker of another family."""
        before, text = self.text(max(0, position - CALL_CHARS), position), self.text(position, position + CALL_CHARS)
        name = name_before(before, text, self._tool_names)
        if not (name or is_a_marker(before, text, self._tool_names)) or self._is_surely_quoted(position, text):
            return None
        if len(text) < CALL_CHARS and not self._ended:
            return min(position - len(name), self._start_of_leak_at(position))
        line_before = before.removesuffix(name).rpartition("\n")[2]
        is_unquoted = self._how_quoted(line_before, text, CALL_CHARS) is Quoted.NO
        if is_unquoted and is_a_call(line_before, name + text, self._tool_names):
            self.leak, self.leak_is_foreign = position - len(name), True
        return self.leak

    def _judge_own(self, position: int) -> int | None:
        """The same, for what may be an opening of the proxy's own syntax."""
        before = self.text(max(0, position - BEFORE_CHARS), position)
        text = self.text(position, position + own_syntax.IMITATION_CHARS)
        if not (own_syntax.stands_alone(before) or own_syntax.is_introduced(before)):
            return None
        if not text.lower().startswith(self._own):
            is_unfinished = not self._ended and own_syntax.may_become_an_opening(text, self._own)
            return self._start_of_leak_at(position) if is_unfinished else None
        if self._is_surely_quoted(position, text):
            return None
        if len(text) < own_syntax.IMITATION_CHARS and not self._ended:
            return self._start_of_leak_at(position)
        quoted = self._how_quoted(before.rpartition("\n")[2], text, own_syntax.IMITATION_CHARS)
        if quoted is Quoted.NO and own_syntax.is_an_imitation(before, text):
            self.leak = position
        return self.leak

    def _is_surely_quoted(self, position: int, text: str) -> bool:
        self._quoting.read(self.text(self._read_for_quoting, position))
        self._read_for_quoting = position
        return self._quoting.is_surely_quoted(text.partition("\n")[0])

    def _how_quoted(self, line_before: str, text: str, full_length: int) -> Quoted:
        line, newline, _ = text.partition("\n")
        return self._quoting.how_quoted(line_before, line, line_ends=bool(newline) or len(text) < full_length)


def _ends_a_word(text: str, start: int) -> bool:
    return text[start - 1 : start] in _LETTERS and not text.endswith(ROLES, 0, start)


def find_leak(
    text: str,
    tool_names: Collection[str] = (),
    *,
    harmony: bool = True,
    families: bool = False,
    own: tuple[str, ...] = (),
) -> int | None:
    scanner = Scanner(tool_names, harmony=harmony, families=families, own=own)
    scanner.feed(text, last=True)
    return scanner.leak
