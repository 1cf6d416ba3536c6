"""Which tools a leak was meant to call. They are only named in the record: no call is rebuilt from text."""

import re
from collections.abc import Collection

from proxy.guard.leaks.families import HEADER

_HARMONY = r'(?:to=|recipient_name\\?"\s*:\s*\\?")([\w.-]+)'
_QUOTED_CALL = r"(?i:\[earlier call to (?:the )?tool) [`'\"]?([\w.-]+)"
_RECIPIENT = re.compile(f"{_HARMONY}|{_QUOTED_CALL}|{HEADER}", re.ASCII)
_ENDS_A_HEADER = re.compile(r"[{\n]")


def leaked_tools(text: str, tool_names: Collection[str]) -> list[str]:
    """The declared tool of each call in leaked text, in order."""
    tools: list[str] = []
    previous_end = 0
    for found in _RECIPIENT.finditer(text):
        tool = declared_tool("".join(found.groups("")), tool_names)
        if tool is None:
            continue
        # GPT-5 often writes one call's header several times before its arguments.
        is_in_same_header = found[0].startswith("to=") and not _ENDS_A_HEADER.search(text, previous_end, found.start())
        if not (is_in_same_header and tools[-1:] == [tool]):
            tools.append(tool)
        previous_end = found.end()
    return tools


def declared_tool(recipient: str, tool_names: Collection[str]) -> str | None:
    """The tool that a recipient names, with or without its namespaces: `functions.files.read` may be `read`."""
    parts = recipient.rstrip(".").split(".", maxsplit=3)
    names = (".".join(parts[first:]) for first in range(len(parts)))
    return next((name for name in names if name in tool_names), None)
