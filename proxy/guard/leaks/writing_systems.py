"""The writing systems of a text. Junk beside a leak is seldom written in the same one as the answer."""

import re
import unicodedata

_NOT_LATIN = re.compile(r"[^\x00-\u036f\u1e00-\u218f\ufe00-\ufe0f]")
_WRITTEN_WITH_CJK = ("HIRAGANA", "KATAKANA", "IDEOGRAPHIC")


def writing_system_of(letter: str) -> str:
    name = unicodedata.name(letter, "UNKNOWN").partition(" ")[0]
    return "CJK" if name.startswith(_WRITTEN_WITH_CJK) else name


def non_latin_systems(text: str) -> set[str]:
    letters = (character for character in _NOT_LATIN.findall(text) if unicodedata.category(character)[0] in "LM")
    return set(map(writing_system_of, letters))
