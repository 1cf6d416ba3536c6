"""Whether a place in a text is quoted: in a fence, a code span, a block quote or quotation marks."""

import re
from enum import Enum, auto

_LINE_START_CHARS = 80
_FENCE = re.compile(r"[ \t]*(?:(?:[-*+]|\d{1,3}[.)])[ \t]+)?(`{3,}|~{3,})(.*)")
_BLOCK_QUOTE = re.compile(r"\s*>{1,3}(?!>)")
_CLOSERS = {'"': '"', "'": "'", "“": "”", "‘": "’", "„": "“", "«": "»", "「": "」", "『": "』", "<code>": "</code>"}
_MARK = re.compile(r"""\\[\\"]|`+|</?code>|["'“”‘’„«»「」『』]""")
# A straight quote opens only at the start of a word: not as an apostrophe, as inches, or amid junk.
_BEFORE_OPENING_QUOTE = re.compile(r"(?:^|[\s(\[{:,=*_—，：\u3040-\u9fff])[rbfu]{0,2}\Z")


class Quoted(Enum):
    NO = auto()
    AS_DATA = auto()
    """In an indented line or in a string of a JSON answer. Models do leak there, but never without junk."""
    YES = auto()


class Quoting:
    """Reads a text piece by piece, and tells how its end is quoted."""

    def __init__(self) -> None:
        self._first_character = ""
        self._has_earlier_lines = False
        self._fence = ""
        self._line_start = ""
        self._closer = ""

    def read(self, text: str) -> Quoted:
        self._first_character = self._first_character or text.lstrip()[:1]
        *ended, current = text.split("\n")
        for line in ended:
            self._end_line(self._line_start + line)
        self._line_start = (self._line_start + current)[:_LINE_START_CHARS]
        for mark in _MARK.finditer(current):
            start, end = mark.span()
            self._read_mark(mark[0], current[max(0, start - 4) : start], current[end : end + 1])
        return self._state()

    def _end_line(self, line: str) -> None:
        if fence := _FENCE.match(line):
            marks, rest = fence.groups()
            if not self._fence and "`" not in rest:
                self._fence = marks
            elif marks.startswith(self._fence) and not rest.strip():
                self._fence = ""
        self._has_earlier_lines = self._has_earlier_lines or bool(line.strip())
        self._line_start = self._closer = ""

    def _read_mark(self, mark: str, before: str, after: str) -> None:
        if self._closer:
            is_apostrophe = mark in "'’" and after.isalpha()
            if mark == self._closer and not is_apostrophe:
                self._closer = ""
        elif mark.startswith("`"):
            self._closer = mark
        elif before.endswith(("【", "】")) or after in ("}", "]", "】"):
            return  # junk
        elif mark not in "\"'" or _BEFORE_OPENING_QUOTE.search(before):
            self._closer = _CLOSERS.get(mark, "")

    def _state(self) -> Quoted:
        if self._fence:
            # A leak can be glued to the marks that close a fence.
            return Quoted.NO if self._line_start.startswith(self._fence) else Quoted.YES
        if self._closer:
            return Quoted.AS_DATA if self._closer == '"' and self._first_character in "{[" else Quoted.YES
        if _BLOCK_QUOTE.match(self._line_start):
            return Quoted.YES
        if self._line_start.startswith(("    ", "\t")) and self._has_earlier_lines:
            return Quoted.AS_DATA
        return Quoted.NO
