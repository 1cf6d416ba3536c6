"""Whether a place in a text is quoted: in a fence, a code span, a block quote or quotation marks."""

import re
from enum import Enum, auto

_LINE_START_CHARS = 80
_FENCE = re.compile(r"[ \t]*(?:(?:[-*+]|\d{1,3}[.)])[ \t]+)?(`{3,}|~{3,})(.*)")
_BLOCK_QUOTE = re.compile(r"\s*(?:> *){1,3}")
_INDENTED = re.compile(r"(?:    |\t)(?!\s*(?:-|\d+\.) )")  # but not an item of a nested list
_COMMENT_QUOTE_OR_TABLE = re.compile(r"\s*(?:>{1,3}(?!>)|#+ |//|/\*| \* |-- |\| )|.*\s(?:#|//) ")
_CLOSERS = {'"': '"', "'": "'", "“": "”", "‘": "’", "„": "“", "«": "»", "「": "」", "『": "』"}
_CLOSERS |= {"<code>": "</code>", "<c>": "</c>", "<pre>": "</pre>"}
_MARK = re.compile(r"""\\[\\"']|`+|</?(?:code|c|pre)>|["'“”‘’„«»「」『』]""")
# A straight mark opens only at the start of a word: not as an apostrophe, as inches, or amid junk.
_BEFORE_OPENING_MARK = re.compile(r"(?:^|[\s(\[{<>:,=*_/|\\#+—（，、。：\u3040-\u9fff])[rbfu@$]{0,2}\Z")


class Quoted(Enum):
    NO = auto()
    PERHAPS = auto()
    """Set apart as samples are, but where models also leak: in a comment, a table, an indented line, a JSON answer's
    string or the middle of a block quote, or after a quotation mark that is never closed."""
    YES = auto()


class Quoting:
    """Reads a text piece by piece, and tells how its end is quoted."""

    def __init__(self) -> None:
        self._first_character = ""
        self._previous_line: str | None = None
        """None until a line that is not blank has ended."""
        self._fence = ""
        """The marks that opened the fence that the text is in."""
        self._in_docstring = False
        self._line_start = ""
        self._closer = ""
        """The mark that would close the quotation that is open on this line."""

    def read(self, text: str) -> None:
        self._first_character = self._first_character or text.lstrip()[:1]
        self._in_docstring ^= text.count('"""') % 2 == 1
        *ended, current = text.split("\n")
        for line in ended:
            self._end_line(self._line_start + line)
        self._line_start = (self._line_start + current)[:_LINE_START_CHARS]
        for mark in _MARK.finditer(current):
            start, end = mark.span()
            self._read_mark(mark[0], current[max(0, start - 4) : start], current[end : end + 1])

    def is_surely_quoted(self, line_so_far: str) -> bool:
        """Whether this place is quoted whatever is still to come: in a fence or in a closed code span."""
        if self._fence:
            return not self._line_start.startswith(self._fence)  # a leak can be glued to the marks that close it
        return "`" in self._closer and self._is_closed_in(line_so_far.rstrip("`"))

    def how_quoted(self, line_before: str, line_after: str, *, line_ends: bool) -> Quoted:
        """How a marker at this place is quoted, if it is not surely so. Its line may go on past `line_after`."""
        if self._fence:
            return Quoted.NO  # the marker is glued to the marks that close the fence
        if _BLOCK_QUOTE.fullmatch(line_before):
            return Quoted.YES
        is_in_a_json_answer = self._closer == '"' and self._first_character in "{["
        if is_in_a_json_answer:
            return Quoted.YES if line_before.endswith('"') else Quoted.PERHAPS
        if self._closer:
            return self._how_quoted_after_a_mark(line_before, line_after, line_ends=line_ends)
        if _INDENTED.match(self._line_start) and self._previous_line is not None:
            starts_a_code_block = not self._previous_line and not line_before.strip()
            return Quoted.YES if starts_a_code_block else Quoted.PERHAPS
        is_set_apart = self._in_docstring or _COMMENT_QUOTE_OR_TABLE.match(self._line_start)
        return Quoted.PERHAPS if is_set_apart else Quoted.NO

    def _how_quoted_after_a_mark(self, line_before: str, line_after: str, *, line_ends: bool) -> Quoted:
        # A string may be long. A backtick that stays open that long is a stray one, unless the marker follows it.
        may_be_long = "`" not in self._closer or line_before[-2:].strip() == "`"
        may_close_later = may_be_long and not line_ends
        if may_close_later or self._is_closed_in(line_after):
            return Quoted.YES
        return Quoted.NO if self._closer.startswith("```") else Quoted.PERHAPS

    def _is_closed_in(self, text: str) -> bool:
        closers = _MARK.findall(text).count(self._closer)
        if self._closer == '"':
            return closers % 2 == 1  # the marks of a call's own arguments come in pairs
        return closers > 0

    def _end_line(self, line: str) -> None:
        if fence := _FENCE.match(line):
            marks, rest = fence.groups()
            if not self._fence and "`" not in rest:
                self._fence = marks
            elif marks.startswith(self._fence) and not rest.strip():
                self._fence = ""
        if self._previous_line is not None or line.strip():
            self._previous_line = line.strip()
        self._line_start = ""
        self._closer = ""

    def _read_mark(self, mark: str, before: str, after: str) -> None:
        if self._closer:
            is_apostrophe = mark in "'’" and after.isalpha()
            if mark == self._closer and not is_apostrophe:
                self._closer = ""
        elif _opens_a_quotation(mark, before, after):
            self._closer = mark if mark.startswith("`") else _CLOSERS.get(mark, "")


def _opens_a_quotation(mark: str, before: str, after: str) -> bool:
    is_amid_junk = before.endswith(("【", "】")) or after in ("}", "]", "】")
    if is_amid_junk:
        return False
    could_also_close = mark[0] in "\"'`" and mark != "`"
    return not could_also_close or bool(_BEFORE_OPENING_MARK.search(before))
