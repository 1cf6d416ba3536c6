"""Which parameter an error blames.

Servers word their errors as they like, but they nearly always spell out the field. So this looks for the names that the
request really has, in any letter case and with any punctuation: `reasoning.effort`, `reasoningEffort` and
`('body', 'reasoning', 'effort')` are all one.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from proxy.repair.errors import ParsedError
from proxy.repair.history import History, Path

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

# An image's `detail` has two of them.
_FEWEST_LISTED_EFFORTS = 3
# An error may name one of these though the request lacks it.
_WELL_KNOWN = (
    "include instructions max_output_tokens max_tool_calls parallel_tool_calls previous_response_id prompt_cache_key "
    "prompt_cache_options prompt_cache_retention reasoning.effort reasoning.summary safety_identifier service_tier "
    "store stream stream_options temperature text.format text.verbosity tool_choice top_logprobs top_p truncation"
)
# What bridges to other APIs call them, and their names for short.
_ALIASES = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "max_new_tokens": "max_output_tokens",
    "effort": "reasoning.effort",
    "thinking_level": "reasoning.effort",
    "reasoning_summaries": "reasoning.summary",
    "response_format": "text.format",
    "verbosity": "text.verbosity",
    "prewarm": "prompt_cache_options.prewarm",
}
# These have repairs or errors of their own. `type` is that of a socket's frame.
_NOT_PARAMETERS = ("input", "type", "model")
_HISTORY_IN_OTHER_APIS = ("messages", "contents")
# The members of these are the user's own words.
_OPAQUE = ("metadata", "client_metadata")
# Single words that hardly occur but as a parameter's name.
_DISTINCT_WORDS = ("temperature", "truncation", "verbosity", "effort", "prewarm", "seed")
# Single words that also name a field, a type or a role within `input`.
_WORDS_OF_ITEMS = ("text", "reasoning", "user", "metadata", "image", "prompt", "tools")
_MOST_WORDS_IN_A_NAME = 4

_WORD = re.compile(r"\w+", re.ASCII)
_JOINT = re.compile(r""" |[./-]| ?-> ?|['"`\]]{0,2}(?:, ?|\.|\[)['"`]?""")
_COMPLAINT = re.compile(
    r"not|n't|\bno\b|\bun\w{4}|invalid|illegal|extra|forbid|reject|refus|must|should|only|expected|exceed|\btoo\b"
    r"|require|missing|deprecated|disabled|range|at most|limit|maximum|greater|above|[<>]|不|无效|超|错误|非法",
    re.IGNORECASE,
)
_PLAIN_REFUSAL = re.compile(
    r"unsupported|not support|unrecogni|unknown (?:param|field|arg)|invalid|(?:must|should) be|too large|exceeds",
    re.IGNORECASE,
)

# What stands before a name, and what stands after it.
_BEFORE_A_LABELLED_NAME = re.compile(
    r"\b(?:param(?:eter)?|argument|field|propert(?:y|ie)|key|option|unknown name|body)s?(?: supplied)?\W{1,5}$"
)
_AFTER_A_LABELLED_NAME = re.compile(r"\W{1,2}(?:param|option\b|argument\b)")
_AFTER_A_REFUSED_NAME = re.compile(r"""['"`] (?:is |was )?(?:not (?:supported|allowed)|unsupported|unexpected)""")
_AFTER_A_SUBJECT = re.compile(r"""['"`:]| (?:is|are|must|cannot|not)\b""")
_BEFORE_AN_ITEMS_WORD = re.compile(r"(?:type|role|item|part|variant|missing(?: required)? \w+)s?\W{1,4}$")
_BEFORE_A_CIRCUMSTANCE = re.compile(
    r"""\b(?:when|while|if|unless|with(?:out)?|use|using|set|than|to) (?:the )?['"`]?$"""
)
_BEFORE_AN_ECHO = re.compile(r"""[{(,] ?['"]?$""")
_AFTER_AN_ECHO = re.compile(r"""['"]?[:=]""")


class _Mention(NamedTuple):
    path: Path
    spelling: str
    before: str
    after: str


def named_parameters(error: ParsedError, history: History) -> list[Path]:
    """The parameters that the error blames, the likeliest first. The request may lack some, and those come last."""
    if error.position is not None or _is_about_the_history(error.param):
        return []
    if error.status >= 500 and not _PLAIN_REFUSAL.search(error.start):
        return []
    names = _names_in(history)
    found = [mention.path for mention in _mentions(error.param, names)][:1]
    if found or _COMPLAINT.search(error.opening):
        found += [mention.path for mention in _mentions(error.opening, names) if _is_blamed(mention)]
    found += _named_by_value(error, history, found)
    # `param` may say `reasoning` where the words say which part of it.
    parents = {path[:1] for path in found if len(path) > 1 and history.has(*path)}
    found = [path for path in dict.fromkeys(found) if path not in parents]
    if error.param and found:
        return found
    return sorted(found, key=lambda path: not history.has(*path))


def _named_by_value(error: ParsedError, history: History, named: list[Path]) -> list[Path]:
    """Relays drop `param`, and OpenAI's words for a refused value do not always say whose value it is."""
    if named:
        members = [path for path, _ in history.parameters() if len(path) > 1 and path[:1] == named[0]]
        return [path for path in members if path[0] not in _OPAQUE and _is_quoted(history.get(*path), error.opening)]
    effort = history.get("reasoning", "effort")
    lists_efforts = sum(has_word(error.text, each) for each in EFFORTS) >= _FEWEST_LISTED_EFFORTS
    quotes_only_the_effort = _is_quoted(effort, error.opening) and effort != history.get("text", "verbosity")
    if lists_efforts and quotes_only_the_effort:
        return [("reasoning", "effort")]
    if error.says("encrypted content is not supported") and "reasoning.encrypted_content" in _included(history):
        return [("include",)]
    return []


def _is_quoted(value: object, words: str) -> bool:
    return isinstance(value, str) and any(f"{mark}{value}{mark}" in words for mark in "'\"`")


def has_word(words: str, word: str) -> bool:
    """Whether the word stands alone, and not within a name such as `max_tokens` or `o4-mini-high`."""
    return re.search(rf"(?<![\w-]){word}(?![\w-])", words) is not None


def _is_about_the_history(param: str) -> bool:
    first_step = re.split(r"[.\[]", param)[0]
    return first_step in ("input", *_HISTORY_IN_OTHER_APIS)


def _names_in(history: History) -> dict[str, Path]:
    """Each parameter by its squashed name. One that the request really has wins over any other of that spelling."""
    spellings = {name: name for name in _WELL_KNOWN.split()} | _ALIASES
    names = {_squashed(spelling): tuple(name.split(".")) for spelling, name in spellings.items()}
    present = [path for path, _ in history.parameters() if path[0] not in _NOT_PARAMETERS]
    for path in sorted(present, key=len, reverse=True):
        if len(path) == 1 or path[0] not in _OPAQUE:
            names[_squashed("".join(path))] = path
    for entry in _included(history):
        names[_squashed(entry)] = ("include",)
    return names


def _included(history: History) -> list[str]:
    entries = history.get("include")
    return [entry for entry in entries if isinstance(entry, str)] if isinstance(entries, list) else []


def _squashed(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()


def _mentions(words: str, names: dict[str, Path]) -> Iterator[_Mention]:
    """Gives, at each word, the longest run of words that spells a name."""
    tokens = list(_WORD.finditer(words))
    read_up_to = 0
    for index, first in enumerate(tokens):
        if first.start() < read_up_to:
            continue
        for last in reversed(tokens[index : index + _MOST_WORDS_IN_A_NAME]):
            spelling = words[first.start() : last.end()]
            path = names.get(_squashed(spelling))
            if path and _is_one_name(spelling, path):
                yield _Mention(path, spelling.lower(), words[: first.start()].lower(), words[last.end() :].lower())
                read_up_to = last.end()
                break


def _is_one_name(spelling: str, path: Path) -> bool:
    joints = _WORD.split(spelling)[1:-1]
    if path == ("include",):
        # "Reasoning encrypted content" speaks of an item. Only the spelling with dots is an entry of `include`.
        return all(joint == "." for joint in joints)
    return all(_JOINT.fullmatch(joint) for joint in joints)


def _is_blamed(mention: _Mention) -> bool:
    path, spelling, before, after = mention
    is_echo = _BEFORE_AN_ECHO.search(before) and _AFTER_AN_ECHO.match(after)
    if is_echo or _BEFORE_A_CIRCUMSTANCE.search(before):
        return False
    is_labelled = bool(_BEFORE_A_LABELLED_NAME.search(before) or _AFTER_A_LABELLED_NAME.match(after))
    if spelling in _WORDS_OF_ITEMS:
        is_singled_out = is_labelled or bool(_AFTER_A_REFUSED_NAME.match(after))
        return is_singled_out and not _BEFORE_AN_ITEMS_WORD.search(before)
    is_plain_word = path == (spelling,) and spelling.isalpha() and spelling not in _DISTINCT_WORDS
    return not is_plain_word or is_labelled or bool(_AFTER_A_SUBJECT.match(after))
