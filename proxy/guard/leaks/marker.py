"""A piece of call syntax, and a bounded stretch of the text on either side of it."""

import re
from collections.abc import Collection

from proxy.guard.leaks.quoting import Quoted
from proxy.wire.items import CONTROL_TOKEN_NAMES

BEFORE_CHARS = 64
AFTER_CHARS = 128
ROLES = ("assistant", "analysis", "commentary")
STRIPPED_TOKENS = ("assistantfinal", "assistantanalysis", "assistantcommentary")
"""What is left of Harmony when a server deletes its control tokens."""
OPENING_THOUGHTS = tuple(
    channel + word
    for channel in ("analysis", "commentary")
    for word in ("The ", "This ", "They ", "We ", "I ", "User ", "Need ", "Okay, ", "Let's ", "Let me ")
)
"""How reasoning begins when its tokens were deleted. gpt-oss reasons in English, whatever it answers in."""
JUNK_SYMBOLS = "+#【】♀♂"
ROLE = "|".join(ROLES)
TOKEN = rf"<\|(?:{CONTROL_TOKEN_NAMES})\|>"

_HEADER = r"to=([A-Za-z_][\w-]*(?:\.[A-Za-z_][\w-]*)*)"
_FIELD = rf"{TOKEN}|{_HEADER}|{ROLE}|in commentary|final|json|code"
_WRAPPER = r'(?=\{\s*"tool_uses"\s*:\s*\[\s*\{\s*"(?:recipient|parameters"))'
_THOUGHT = rf"(?=(?:{'|'.join(OPENING_THOUGHTS)})(?!(?:is|and|or) )[a-z])[a-z]+"
_SYNTAX = re.compile(
    rf"(?:{_HEADER}|{TOKEN}|{'|'.join(STRIPPED_TOKENS)})(?: {{0,2}}(?:{_FIELD}))*|{_WRAPPER}|{_THOUGHT}", re.ASCII
)
_LEAD_IN = re.compile(rf"[{JUNK_SYMBOLS}]{{0,24}}(?:numerusform)?(?:<[|/])?(?:(?:{ROLE}) {{0,2}}){{0,2}}\Z")
_LEAD_IN_ENDS = (*JUNK_SYMBOLS, "numerusform", "<|", *ROLES)
_GAP_CHARS = 80
_START_OF_AN_OBJECT = r"""\{(?:\s*\\?["'}.…]|\s*\Z|\r?\n)"""
_ARGUMENTS = re.compile(
    rf'(?P<gap>[^\n{{]{{0,{_GAP_CHARS}}}?)\s*(?P<arguments>{_START_OF_AN_OBJECT}.*|\*\*\* Begin|"tool_uses")'
)
# The start of a line, or punctuation, an emoji or a fence with any closing marks after it.
_SENTENCE_END = re.compile(
    r"""(?:\A|\n|(?:(?<!e\.g)(?<!i\.e)(?<!\.\.)[.!?。！？।؟}\u2600-\u27bf\U0001f300-\U0001faff]|```)["'”)*]{0,2})\s*\Z"""
)
_LIST_NUMBER = re.compile(r"(?:\A|\n)\s*\d+\.\s\Z")


def lead_in_of(before: str) -> str:
    """The role words and junk at the end of this text, which belong to a marker that follows."""
    found = _LEAD_IN.search(before) if before.rstrip(" ").endswith(_LEAD_IN_ENDS) else None
    return found[0] if found else ""


def is_at_a_break(before: str) -> bool:
    """Whether what follows this text starts a line or follows a sentence, and so is no part of one."""
    return bool(_SENTENCE_END.search(before)) and not _LIST_NUMBER.search(before)


class Marker:
    """A marker of Harmony, with the text around it taken apart:

    Saved.   +#+#assistant   to=functions.edit code   竹林   {"path":"a"}
    before   lead_in         syntax                   gap    arguments
    """

    def __init__(self, before: str, text: str, quoted: Quoted, tool_names: Collection[str]) -> None:
        self.quoted = quoted
        self.tool_names = tool_names

        self.lead_in = lead_in_of(before)
        self.before = before.removesuffix(self.lead_in)
        self.line_before = self.before.rpartition("\n")[2]
        self.line_up_to_syntax = self.line_before + self.lead_in
        self.at_a_break = is_at_a_break(self.before)

        syntax = _SYNTAX.match(text)
        self.is_syntax = syntax is not None
        self.syntax = syntax[0] if syntax else ""
        self.recipient = syntax.groups("")[0] if syntax else ""
        self.is_header = bool(self.recipient)
        """Whether the syntax starts with `to=`, and not with a token or the like."""

        self.after = text[len(self.syntax) :]
        self.line_after = self.after.partition("\n")[0]
        arguments = _ARGUMENTS.match(self.after)
        self.gap = arguments["gap"] if arguments else self.line_after[:_GAP_CHARS]
        self.arguments = arguments["arguments"] if arguments else ""
        """The call's arguments, with the rest of their first line."""
