"""Finds the proxy's note in the model's text. Asked to write its answer again, a weak model copies the note too."""

import re

_WORD = re.compile(r"[^\W_]+")
# Fewer words in a row could be the model's own.
_WORDS_IN_AN_ECHO = 5


class EchoFinder:
    """It compares words alone, so neither letter case nor punctuation hides an echo."""

    def __init__(self, note: str) -> None:
        words = _WORD.findall(note)
        self._note = _spaced(words) + " "
        self._tag = _spaced(words[:1])

    def has_echo(self, text: str) -> bool:
        words = _WORD.findall(text)
        starts = range(len(words) - _WORDS_IN_AN_ECHO + 1)
        return any(self._has_words(words[start : start + _WORDS_IN_AN_ECHO]) for start in starts)

    def is_all_echo(self, text: str) -> bool:
        """Stands in for `has_echo` when a text has ended and is too short. It may stop in the middle of a word."""
        words = _WORD.findall(text)
        if len(words) > 1:
            return _spaced(words) in self._note
        return _spaced(words) == self._tag  # any other single word could be the model's own

    def clear_length(self, text: str) -> int:
        """How much of a growing text is sure to be no part of an echo. Its last word may be unfinished."""
        tail = list(_WORD.finditer(text))[-_WORDS_IN_AN_ECHO:]
        for start, first in enumerate(tail):
            if _spaced([word[0] for word in tail[start:]]) in self._note:
                return first.start()
        return len(text)

    def _has_words(self, words: list[str]) -> bool:
        return _spaced(words) + " " in self._note


def _spaced(words: list[str]) -> str:
    return "".join(f" {word.casefold()}" for word in words)
