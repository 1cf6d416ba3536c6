"""Which tools a leak was meant to call. They are only named in the record: no call is rebuilt from text."""

import re
from collections.abc import Collection

from proxy.guard.leaks.families import HEADER

_RECIPIENT = re.compile(rf'(?:to=|recipient_name\\?"\s*:\s*\\?")([\w.-]+)|{HEADER}', re.ASCII)


def leaked_tools(text: str, tool_names: Collection[str]) -> list[str]:
    """The declared tools that leaked text addresses, each once, in order."""
    tools = (declared_tool("".join(groups), tool_names) for groups in _RECIPIENT.findall(text))
    return list(dict.fromkeys(filter(None, tools)))


def declared_tool(recipient: str, tool_names: Collection[str]) -> str | None:
    """The tool that a recipient names, with or without its namespaces: `functions.files.read` may be `read`."""
    parts = recipient.rstrip(".").split(".", maxsplit=3)
    names = (".".join(parts[first:]) for first in range(len(parts)))
    return next((name for name in names if name in tool_names), None)
