"""Characters that upstream refuses wherever they stand. They are repaired in the JSON, which need not be read."""

import re
from collections.abc import Callable

from proxy.repair.history import History, Piece
from proxy.repair.match import Defect
from proxy.wire.codec import Bytes
from proxy.wire.items import CONTROL_TOKEN_NAMES

# Go and .NET write `<` and `>` as escapes. An escaped backslash is matched only to be stepped over.
_CONTROL_TOKEN = re.compile(
    rb"(?:<|\\u003[cC])(?:\||\\u007[cC])(%s|startoftext|endoftext)(?:\||\\u007[cC])(?:>|\\u003[eE])|\\\\"
    % CONTROL_TOKEN_NAMES.encode()
)
# Half a character: as `wire/codec.py` masks it, or as raw bytes, which are not valid UTF-8.
_LONE_SURROGATE = re.compile(rb"(\xef\xb7\x90\xf4\x8d..|\xed[\xa0-\xbf][\x80-\xbf])")


def escape_control_tokens(history: History, _: Defect) -> int:
    def escape(piece: Piece) -> tuple[Bytes, int]:
        return _substitute(_CONTROL_TOKEN, lambda name: "<¦".encode() + name + "¦>".encode(), piece)

    return history.rewrite_json(escape, ("input", "instructions", "tools"))


def replace_lone_surrogates(history: History, _: Defect) -> int:
    def replace(piece: Piece) -> tuple[Bytes, int]:
        return _substitute(_LONE_SURROGATE, lambda _: "\ufffd".encode(), piece)

    fields = {path[0] for path, _ in history.parameters()}
    return history.rewrite_json(replace, sorted(fields - {"tools"}))


def _substitute(pattern: re.Pattern[bytes], new: Callable[[bytes], bytes], piece: Piece) -> tuple[Bytes, int]:
    """Replace each match that has a group. `re.sub` would hold every stretch between matches as well as the result."""
    data = memoryview(piece)
    rewritten = bytearray()
    done = 0
    changes = 0
    for found in pattern.finditer(data):
        if found[1]:
            rewritten += data[done : found.start()]
            rewritten += new(found[1])
            done = found.end()
            changes += 1
    if changes:
        rewritten += data[done:]
    return rewritten, changes
