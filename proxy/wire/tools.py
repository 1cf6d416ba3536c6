"""The tools that a request declares, and which of them upstream runs itself."""

from typing import Any

import msgspec

from proxy.wire.codec import Json, as_object, as_text, objects_in

_CLIENT_RUN_TOOLS = {
    "function",
    "custom",
    "namespace",
    "local_shell",
    "apply_patch",
    "computer",
    "computer_use_preview",
}
# A program of `programmatic_tool_calling` acts only through other tools, and those are judged for themselves.
_READING_TOOLS = {"file_search", "tool_search", "x_search", "clock", "video_read", "programmatic_tool_calling"}


class ToolOutline(msgspec.Struct, gc=False):
    """A tool, without its description and its schema."""

    type: Any = None
    name: Any = None
    tools: Any = None
    environment: Any = None


def declared_tools(top_level: list[Any], in_items: list[object]) -> list[Json]:
    """The `type`, `name` and `environment` of every tool. `in_items` has the `tools` fields of the items of `input`."""
    declared: list[Json] = []
    nested = list(in_items)
    for outline in top_level:
        if isinstance(outline, ToolOutline):
            declared.append({"type": outline.type, "name": outline.name, "environment": outline.environment})
            if outline.tools:
                nested.append(outline.tools)
    while nested:
        for tool in tools_in(nested.pop()):
            declared.append({field: tool.get(field) for field in ("type", "name", "environment")})
            if tool.get("tools"):
                nested.append(tool["tools"])
    return declared


def tools_in(tools: object) -> list[Json]:
    """The tools that a `tools` field defines. It is a list of them or, in a `configuration_update`, changes to one."""
    definitions = [entry.get("definition", entry) for entry in _update_entries(tools) if "reference" not in entry]
    return objects_in(tools) + objects_in(definitions)


def referenced_tools(in_items: list[object]) -> set[str]:
    """The names that a `configuration_update` enables without defining them."""
    entries = [entry for tools in in_items for entry in _update_entries(tools)]
    return {as_text(as_object(entry["reference"]).get("name")) for entry in entries if "reference" in entry}


def has_hosted_mcp(tools: list[Json]) -> bool:
    return "mcp" in [tool["type"] for tool in tools]


def is_acting_hosted_tool(tool: Json) -> bool:
    """A type that is not known here may do anything."""
    kind = as_text(tool.get("type"))
    if not kind or kind in _CLIENT_RUN_TOOLS:
        return False
    if kind == "shell":
        return as_text(as_object(tool.get("environment")).get("type")).startswith("container")
    return kind not in _READING_TOOLS and "web_search" not in kind


def _update_entries(tools: object) -> list[Json]:
    changes = as_object(tools)
    return objects_in(changes.get("add")) + objects_in(changes.get("replace"))
