"""The tools of a request, wherever they are declared: in `tools`, in a namespace, or by an item."""

from collections.abc import Callable, Iterator

from proxy.repair.history import History
from proxy.wire.codec import Json, as_object, as_text, objects_in
from proxy.wire.tools import tools_in

Edit = Callable[[Json], bool]
"""It changes a tool in place, and says whether it did. A tool that it empties is removed."""


def name_of(tool: Json) -> str:
    return as_text(tool.get("name")) or as_text(tool.get("server_label"))


def identity(tool: Json) -> tuple[str, str]:
    return as_text(tool.get("type")), name_of(tool)


def all_tools(history: History) -> Iterator[Json]:
    for holder in ({"tools": history.get("tools")}, *(item for item in history if "tools" in item)):
        if holder.get("type") != "mcp_list_tools":  # that one reports what a server has, and declares nothing
            yield from with_members(tools_in(holder["tools"]))


def with_members(tools: list[Json]) -> list[Json]:
    return [each for tool in tools for each in (tool, *objects_in(tool.get("tools")))]


def edit_all(history: History, edit: Edit) -> int:
    def edit_within(holder: Json, edit_one: Edit) -> bool:
        if not sum(map(edit_one, tools_in(holder.get("tools")))):
            return False
        _remove_emptied(holder["tools"])
        return True

    def edit_with_members(tool: Json) -> bool:
        has_edited_members = edit_within(tool, edit)
        if has_edited_members and not tool["tools"]:
            tool.clear()
            return True
        return edit(tool) or has_edited_members

    def edit_item(item: Json) -> bool:
        return item.get("type") != "mcp_list_tools" and edit_within(item, edit_with_members)

    return history.edit_tools(edit_with_members) + history.edit_each(edit_item)


def _remove_emptied(tools: object) -> None:
    for entries in (tools, *as_object(tools).values()):
        if isinstance(entries, list):
            entries[:] = [entry for entry in entries if entry not in ({}, {"definition": {}})]
