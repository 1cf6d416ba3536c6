"""A marker with a bounded stretch of text on either side, and the questions that the rules ask of it."""

import re
from collections.abc import Collection
from functools import cached_property

BEFORE_CHARS = 64
AFTER_CHARS = 96
ROLES = ("assistant", "analysis", "commentary")
ROLE = "|".join(ROLES)
FOREIGN = r"[^\x00-\u036f\u2000-\u206f]"  # neither Latin nor typographic punctuation
SYMBOL_RUN = r"(?:\+#|#\+){2}|】【|numerusform|[\u2600-\u27bf]{3}"

# Before the marker.
_LEAD_IN = re.compile(rf"[+#【】♀♂]{{0,24}}(?:numerusform)?(?:<\|)?(?:(?:{ROLE}) {{0,2}}){{0,2}}\Z")
_LEAD_IN_ENDS = (*"+#【】♀♂", "numerusform", "<|", *ROLES)
_ANY_SYMBOL = re.compile(r"[^A-Za-z0-9 .,=]|[.,=]{5}|numerusform")  # a quick way to rule junk out
_JUNK = re.compile(rf"{SYMBOL_RUN}|(?:[}}\]]{{2}}|[^\w\s]{{5}}|_{{5}})\s?[a-z]*\s?\Z|{FOREIGN}(?:{ROLE}) \Z")
_LIST_NUMBER = re.compile(r"(?:\A|\n)\s*\d+\.\s\Z")
_END_OF_SOMETHING = re.compile(rf"""(?:(?<!e\.g)(?<!i\.e)[.!?…}}]|```|{FOREIGN})["')]?\Z""")
_CODE_ENDS = tuple("-_=/$@%")
_QUERY_BEFORE = re.compile(r"(?:[/=]\S*[?&;]|[\w\"'],)\Z")
_SETTING_BEFORE = re.compile(r"\w(?<!\bto)=[\w./-]*\w\s+\Z")
_INTRODUCTION = re.compile(
    r"like|as|with|for|\(?e\.g\.,?|example:?|string|header|marker|prefix|pattern|wrapper|says?|printed|emitted|wrote|saw|"
    r"(?:print|emit|show|write|output|contain|see)s?"
)

# After it.
_HEADER = re.compile(r"to=([A-Za-z_][\w-]*(?:\.[A-Za-z_][\w-]*)*)(.*)", re.ASCII | re.DOTALL)
CODE_AFTER = re.compile(rf"""(?:[,;)@&/=`'"*]|\((?!\{{")|\s+[\w.-]+=(?<! to=)|\s*\))(?!\s*{FOREIGN}+\s*json)""")
TALK_AFTER = re.compile(
    r"[,:]? (?:is|are|was|means|and|or|in|which|that|when|should|would|can|may|will|has|does|followed|then|"
    r"marks|tells|shows|appears|indicates|names|routes|[a-z]+s (?:the|an?)|"
    r"headers?|tokens?|markers?|prefix|syntax|strings?|lines?)\b(?! (?:commentary )?json\b)"
)


def lead_in_of(before: str) -> str:
    """The role words and debris at the end of this text, which belong to a marker that follows."""
    found = _LEAD_IN.search(before) if before.rstrip(" ").endswith(_LEAD_IN_ENDS) else None
    return found[0] if found else ""


class Site:
    def __init__(self, before: str, marker: str, tool_names: Collection[str]) -> None:
        self.lead_in = lead_in_of(before)
        self.before = before.removesuffix(self.lead_in)
        self.marker = marker
        """The marker and the text after it."""
        self.tool_names = tool_names
        header = _HEADER.match(marker)
        if header and (CODE_AFTER.match(header[2]) or TALK_AFTER.match(header[2])):
            header = None
        self.recipient, self.rest = header.groups() if header else ("", "")
        """Of a `to=` header, unless the text goes on as code or as talk about it."""

    @property
    def has_role(self) -> bool:
        return self.lead_in.rstrip().endswith(ROLES)

    @property
    def glued(self) -> bool:
        return bool(self.before) and not self.before[-1].isspace()

    @property
    def starts_a_line(self) -> bool:
        return not self.before.rpartition("\n")[2].strip()

    @cached_property
    def at_a_break(self) -> bool:
        """Whether it starts a line or follows a sentence, rather than being part of one."""
        after_an_end = _END_OF_SOMETHING.search(self.before.rstrip()[-5:]) and not _LIST_NUMBER.search(self.before)
        return bool(self.starts_a_line or after_an_end or self.after_junk)

    @cached_property
    def after_junk(self) -> bool:
        line = (self.before + self.lead_in).rpartition("\n")[2][-40:]
        return bool(_ANY_SYMBOL.search(line) and _JUNK.search(line))

    @property
    def breaks_into_a_line(self) -> bool:
        """Text, junk, marker: unlike a sample of a leak, which is quoted from its start."""
        debris = self.after_junk or self.before.rstrip().endswith("}")
        return debris and not self.starts_a_line and not self.before.endswith((':"', ': "'))

    @property
    def among_settings(self) -> bool:
        """`from=draft` stands before it."""
        return _SETTING_BEFORE.search(self.before) is not None

    @property
    def is_mentioned(self) -> bool:
        """A keyword argument, part of a URL or a flag, or something that a sentence is about to show."""
        before = self.before
        in_code = before.endswith(_CODE_ENDS) or before.rstrip().endswith("(")
        in_a_query = self.glued and not self.lead_in and self.marker.startswith("to=") and _QUERY_BEFORE.search(before)
        introduced = not self.glued and _INTRODUCTION.fullmatch(before.rstrip(" ").rpartition(" ")[2].lower())
        return bool(in_code or in_a_query or introduced) and not self.after_junk
