"""Whether text imitates the proxy's own syntax: a quoted call or result, or a note.

A model that is shown `[Earlier call to the tool …]` may write the same in place of a call. An *opening* is the literal
start of such a text. An imitation stands where a sentence could start, and talk of one is part of a sentence.
"""

import re
from functools import lru_cache

from proxy.guard.leaks.marker import is_at_a_break

IMITATION_CHARS = 256
"""How much text is read, from the opening on."""

_ARTICLE = re.compile(r"(?<= )(?:the|an?) ")
_EMPHASIS = "*_"
_AFTER_A_TAG = re.compile(r"</?\w+>\s*\Z")
_AFTER_A_COLON_OR_BULLET = re.compile(r"(?:[:：]\**|(?:\A|\n)\s*(?:[-*+]|\d+[.)]))\s*\Z")
# A quote has its arguments on the line after its bracket. A model may also put them inside it.
_ARGUMENTS = re.compile(r"""[^\]\n]*(?:\]\s*)?(?:\{\s*["'}]|\*\*\* Begin)""")
# An echo of a note may have lost its capital. These words start a note, and never go on from a sentence's subject.
_STARTS_A_NOTE = r"(?:the|an?|this|that|there|your?|i|it|no|write|make)\b"
_LINK = r"\([^\s)]*[/.#]"
_SENTENCE_RUNS_ON = re.compile(rf"[^\]\n]*\][*_]*(?:{_LINK}|[,;]| (?!{_STARTS_A_NOTE})([^\W\d_])|[\u3040-\u9fff])")


@lru_cache(maxsize=64)
def spellings_of(openings: tuple[str, ...]) -> tuple[str, ...]:
    """The openings in lower case, and also without their articles, which is how a model shortens them."""
    exact = [opening.strip().lower() for opening in openings if opening.strip()]
    return tuple(dict.fromkeys([*exact, *(_ARTICLE.sub("", opening) for opening in exact)]))


def may_become_an_opening(text: str, spellings: tuple[str, ...]) -> bool:
    return any(spelling.startswith(text.lower()) for spelling in spellings)


def stands_alone(before: str) -> bool:
    """Whether an opening after this text is no part of a sentence."""
    return is_at_a_break(before.rstrip(_EMPHASIS)) or bool(_AFTER_A_TAG.search(before))


def is_introduced(before: str) -> bool:
    """Both a sample and a call can follow a colon or a bullet."""
    return _AFTER_A_COLON_OR_BULLET.search(before.rstrip(_EMPHASIS)) is not None


def is_an_imitation(before: str, text: str) -> bool:
    """Judges an unquoted opening that stands alone or is introduced."""
    has_arguments = _ARGUMENTS.match(text) is not None
    if stands_alone(before):
        return has_arguments or not _sentence_runs_on(text)
    _, end_of_call, rest_of_line = text.partition("\n")[0].rpartition("}]")
    is_a_sample = bool(end_of_call) and _sentence_runs_on(end_of_call + rest_of_line)
    return has_arguments and not is_a_sample


def _sentence_runs_on(text: str) -> bool:
    """Whether a tag is only a word in a sentence, as in `[turnguard] marks a note`."""
    found = _SENTENCE_RUNS_ON.match(text)
    if not found:
        return False
    next_letter = found[1] or ""
    return not next_letter.isupper()
