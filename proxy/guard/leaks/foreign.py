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
PATTERNS = [re.escape(marker) + (r"\S" if marker[0].isalpha() else "") for marker in MARKERS]
PATTERNS += [rf"{bracket}[\s\S]" for bracket in UNFINISHED_BRACKETS]

_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
_AFTER_A_NAME = ("{", "[ARGS]", "[CALL_ID]", "<arg_key>", "<|tool", "<｜")
_FIRST_KEY = re.compile(r"""[\[{][\s{]{0,16}["'](?:name|type|id|function|tool|arguments|parameter)""")
_FIRST_WORD = re.compile(r"\[(\w{9}|\w{1,8}(?=\())")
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
    """The end of `before` that names the tool of these arguments, as when a server has deleted the token before it."""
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
    """A bracket is one only before a call's first word, and outside a sentence. Nothing past that word is read."""
    if text.startswith(MARKERS):
        return True
    word = _FIRST_WORD.match(text)
    starts_a_call = _FIRST_KEY.match(text) or (word and any(name.startswith(word[1]) for name in tool_names))
    return bool(starts_a_call and _BREAK.search(before))


def is_a_call(line_before: str, text: str, tool_names: Collection[str]) -> bool:
    """Whether it names a declared tool, and is no sample in code, in a list, after a label or in a sentence."""
    call = _CALL.match(text)
    if not call or not declared_tool("".join(call.groups("")), tool_names):
        return False
    line = text.partition("\n")[0].rstrip()
    runs_on = line.count("{") == line.count("}") and _MORE_OF_A_SENTENCE.search(line)
    is_abridged = line_before.strip() and _ABRIDGED.search(line)
    return not (runs_on or is_abridged or _BEFORE_A_SAMPLE.search(line_before))
