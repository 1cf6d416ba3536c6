"""What changed between two JSON values, as lines such as `+ input[2]: {…}`."""

import os
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from proxy.wire.codec import Json, as_object, encode

_LONGEST_VALUE = 200
_CONTEXT_CHARS = 30


def differences(old: object, new: object, path: str = "") -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and old.get("type") == new.get("type"):
        yield from _between_objects(old, new, path)
    elif isinstance(old, list) and isinstance(new, list):
        yield from _between_lists(old, new, path)
    else:
        before, after = _as_json(old), _as_json(new)
        start = _start_of_excerpt(before, after)
        yield _line("-", path, before, start)
        yield _line("+", path, after, start)


def _between_objects(old: Json, new: Json, path: str) -> Iterator[str]:
    for name in old | new:
        inner = f"{path}.{name}" if path else name
        if name not in new:
            yield _line("-", inner, _as_json(old[name]))
        elif name not in old:
            yield _line("+", inner, _as_json(new[name]))
        else:
            yield from differences(old[name], new[name], inner)


def _between_lists(old: list[Any], new: list[Any], path: str) -> Iterator[str]:
    old_texts, new_texts = list(map(_as_json, old)), list(map(_as_json, new))
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old_texts, new_texts).get_opcodes():
        if kind == "equal":
            continue
        removed, added = range(old_start, old_end), range(new_start, new_end)
        if [_type_of(old[at]) for at in removed] == [_type_of(new[at]) for at in added]:
            for old_at, new_at in zip(removed, added, strict=True):
                yield from differences(old[old_at], new[new_at], f"{path}[{new_at}]")
        else:
            yield from (_line("-", f"{path}[{at}]", old_texts[at]) for at in removed)
            yield from (_line("+", f"{path}[{at}]", new_texts[at]) for at in added)


def _start_of_excerpt(before: str, after: str) -> int:
    """Long values are shown from just before their first difference."""
    if max(len(before), len(after)) <= _LONGEST_VALUE:
        return 0
    shared = os.path.commonprefix([before, after])  # noqa: RUF071
    return max(0, len(shared) - _CONTEXT_CHARS)


def _type_of(value: object) -> object:
    return as_object(value).get("type")


def _as_json(value: object) -> str:
    """An object's type comes first, so that it is never cut off."""
    if isinstance(value, dict) and "type" in value:
        value = {"type": value["type"]} | value
    return encode(value).decode()


def _line(sign: str, path: str, text: str, start: int = 0) -> str:
    shown = text[start : start + _LONGEST_VALUE]
    if start:
        shown = f"…{shown}"
    if start + _LONGEST_VALUE < len(text):
        shown += f"… ({len(text):,} characters)"
    return f"{sign} {path[:_LONGEST_VALUE]}: {shown}"
