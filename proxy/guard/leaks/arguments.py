"""A leak inside a call's arguments. It is only ever a suspicion: the agent may be writing a test about leaks."""

import re

from proxy.guard.leaks.site import CODE_AFTER, FOREIGN, ROLE, SYMBOL_RUN
from proxy.wire.codec import encode, read_object

_HEADER = re.compile(r"to=(?:(?:functions|multi_tool_use)\.|(?<=assistant to=))[A-Za-z_][\w.-]{0,128}", re.ASCII)
_NEAR_CHARS = 40
_SYMBOL_RUN = re.compile(SYMBOL_RUN)
_FOREIGN = re.compile(FOREIGN)
_FOREIGN_BEFORE_ROLE = re.compile(rf"{FOREIGN}\s?(?:{ROLE}) \Z")


def is_suspect(arguments: str) -> bool:
    """Whether they hold a header beside junk: a symbol run, a sudden change of script, or the header again."""
    if "to=" not in arguments:
        return False
    if (fields := read_object(arguments.encode())) is not None:
        arguments = encode(fields).decode()  # without `\u` escapes, which hide the script
    for header in _HEADER.finditer(arguments):
        before = arguments[max(0, header.start() - _NEAR_CHARS) : header.start()]
        after = arguments[header.end() : header.end() + _NEAR_CHARS]
        if _SYMBOL_RUN.search(before) or _FOREIGN_BEFORE_ROLE.search(before):
            return True
        changes_script = _FOREIGN.search(after) and not _FOREIGN.search(before)
        repeats = header[0] in arguments[header.end() : header.end() + _NEAR_CHARS + len(header[0])]
        if (changes_script or repeats or _SYMBOL_RUN.search(after)) and not CODE_AFTER.match(after.removeprefix("\\")):
            return True
    return False
