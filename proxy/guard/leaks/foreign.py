"""Whether a marker of another family starts a call, or is only talk of one."""

import re
import string
from collections.abc import Collection

from proxy.guard.leaks.families import HEADER, MARKERS
from proxy.guard.leaks.recipients import declared_tool

CALL_CHARS = 256
"""How much text is read on either side of a marker."""
UNFINISHED_BRACKETS = [rf"""\{bracket}[\s{{]{{0,16}}+["']?+\w{{0,9}}+""" for bracket in "[{"]
"""A bracket is a marker once enough of its first word has come to tell most brackets from a call."""
# A marker that is a word, such as `call:`, counts only if no space follows it.
PATTERNS = [re.escape(marker) + (r"\S" if marker[0].isalpha() else "") for marker in MARKERS]
PATTERNS += [rf"{bracket}[\s\S]" for bracket in UNFINISHED_BRACKETS]

_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
_AFTER_A_NAME = ("{", "[ARGS]", "[CALL_ID]", "<arg_key>", "<|tool", "<｜")
_FIRST_KEY = re.compile(r"""[\[{][\s{]{0,16}["'](?:name|type|id|function|tool|arguments|parameter)""")
_FIRST_WORD = re.compile(r"\[(\w{9}|\w{1,8}(?=\())")
# What may stand around a call's header: a tag, Mistral's token, a bracket, or a fence after a tag.
_WRAPPER = r"(?:[\w-]+\s*)?<[^<>\n]{1,40}>|\[TOOL_[A-Z]+\]|[\[{]|(?<=>\n)```\w*"
_CALL = re.compile(rf"(?:(?:{_WRAPPER})\s*){{0,8}}?(?:{HEADER})", re.ASCII)
# The start of a line, the end of a sentence, a colon that follows no key, or a tag.
_BREAK = re.compile(r"""(?:\A|\n|(?<!e\.g)(?<!i\.e)[.!?。！？：]|(?<!["']):|[^-=\s]>)\s*\Z""")
_CODE = r"[=(] ?"
_LIST_ITEM_OR_LABEL = r"\A\s*(?:(?:[-*]|\d+\.) (?:.*: )?|\S+:\** +)"
_START_OF_THE_CALL = r"[<\[]\S*|\w+[.:]"
_BEFORE_A_SAMPLE = re.compile(rf"(?:{_CODE}|{_LIST_ITEM_OR_LABEL})(?:{_START_OF_THE_CALL})?\Z")
_ABRIDGED = re.compile(r"[{>:,(] ?(?:\.\.\.|…) ?[}<)]")
# After the last bracket or tag of a line: punctuation, a word in lower case, or Chinese or Japanese.
_MORE_OF_A_SENTENCE = re.compile(
    r"(?:(?:[}\]]|<[^<>]+>)(?:[.,;)](?: |\Z)| [^\W\dA-Z_]| [(—–-])|(?:\}|call>)[\u3001-\u9fff，])[^<>{}]*\Z"
)


def name_before(before: str, text: str, tool_names: Collection[str]) -> str:
    """A server that deletes special tokens leaves `edit{…}`. This finds the tool's name at the end of `before`."""
    if not text.startswith(_AFTER_A_NAME):
        return ""
    unnumbered, _, number = before.rstrip().rpartition(":")
    stem = unnumbered if number.isdigit() else before.rstrip()
    start = len(stem.rstrip(_NAME_CHARACTERS))
    if stem[start:] not in tool_names:
        return ""
    is_glued = not before[-1:].isspace()
    return before[start:] if is_glued or _BREAK.search(before, 0, start) else ""


def is_a_marker(before: str, text: str, tool_names: Collection[str]) -> bool:
    """A bracket is a marker only before a call's first word, and outside a sentence. No later word is read."""
    if text.startswith(MARKERS):
        return True
    word = _FIRST_WORD.match(text)
    starts_with_a_tool = word is not None and any(name.startswith(word[1]) for name in tool_names)
    starts_a_call = starts_with_a_tool or _FIRST_KEY.match(text)
    return bool(starts_a_call and _BREAK.search(before))


def is_a_call(line_before: str, text: str, tool_names: Collection[str]) -> bool:
    """Whether the text starts with a call of a declared tool, which is meant as one."""
    call = _CALL.match(text)
    if not call or not declared_tool("".join(call.groups("")), tool_names):
        return False
    return not _is_a_sample(line_before, text.partition("\n")[0].rstrip())


def _is_a_sample(line_before: str, line: str) -> bool:
    """A call is talk if it is in code, in a list or after a label, if it is abridged, or if its sentence runs on."""
    if _BEFORE_A_SAMPLE.search(line_before):
        return True
    if line_before.strip() and _ABRIDGED.search(line):
        return True
    has_ended = line.count("{") == line.count("}")
    return has_ended and bool(_MORE_OF_A_SENTENCE.search(line))
