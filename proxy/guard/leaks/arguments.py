"""A leak inside a call's arguments. It is only ever a suspicion: the agent may be writing a test about leaks."""

import re

from proxy.guard.leaks.evidence import follows_debris, follows_junk, has_a_glued_role, has_junk_after, is_leak, repeats
from proxy.guard.leaks.marker import AFTER_CHARS, BEFORE_CHARS, Marker
from proxy.guard.leaks.quoting import Quoted
from proxy.wire.codec import encode, read_object

_HEADER = re.compile(r"to=(?:functions\.|multi_tool_use\.|(?<=assistant to=))[A-Za-z_]")
_QUOTE_OR_ESCAPE = re.compile(r'"|\\.')
_AS_TEXT = {'"': "\n", "\\n": "\n", '\\"': '"'}
_SIGNS_OF_JUNK = (follows_junk, follows_debris, has_a_glued_role, has_junk_after, repeats)


def is_suspect(arguments: str) -> bool:
    """Whether the arguments hold a header that would be a leak in an answer, and that has junk beside it."""
    if "to=" not in arguments:
        return False
    if (fields := read_object(arguments.encode())) is not None:
        # Each string is read as text on lines of its own, without the escapes that hide its writing system.
        arguments = _QUOTE_OR_ESCAPE.sub(lambda mark: _AS_TEXT.get(mark[0], mark[0]), encode(fields).decode())
    for header in _HEADER.finditer(arguments):
        start = header.start()
        before = arguments[max(0, start - BEFORE_CHARS) : start]
        text = arguments[start : start + AFTER_CHARS]
        marker = Marker(before, text, Quoted.NO, ())
        if any(sign(marker) for sign in _SIGNS_OF_JUNK) and is_leak(marker):
            return True
    return False
