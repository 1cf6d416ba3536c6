"""Which item an event belongs to, when its index or its id may be missing, shared or new each time."""

import re
from dataclasses import dataclass

from proxy.wire import events
from proxy.wire.codec import Json, as_object, as_text
from proxy.wire.events import Event
from proxy.wire.items import type_of
from proxy.wire.shape.kinds import KNOWN_TYPES, PART_EVENTS, SUMMARY, TEXT_EVENTS

# The built-in tools whose events start with the type of their item.
_TOOL_EVENT = re.compile(
    r"response\.(shell_call_output|mcp_list_tools|"
    r"(?:web_search|file_search|code_interpreter|image_generation|mcp|shell|apply_patch)_call)"
)


@dataclass(eq=False, slots=True)
class UpstreamItem:
    """What upstream has said of an item so far."""

    type: str
    index: int | None = None
    id: str = ""
    """The first that an event gave it."""
    id_is_steady: bool = False
    """Whether a second event has given it the same id."""
    opening: Json | None = None
    final: Json | None = None
    """From its `output_item.done`, or else from the response's final `output`."""
    has_deltas: bool = False
    displaced: "UpstreamItem | None" = None
    """The message that had this item's index, and was still open when this one began."""


class Router:
    def __init__(self) -> None:
        self.items: list[UpstreamItem] = []
        self.latest: UpstreamItem | None = None
        """The item of the last event that had one."""
        # Each item is filed under its type, and under None for the events that do not imply a type.
        self._by_index: dict[tuple[int | None, str | None], UpstreamItem] = {}
        self._by_id: dict[tuple[str, str | None], UpstreamItem] = {}

    def route(self, event: Event) -> UpstreamItem | None:
        """Notes what the event says of its item. None if it belongs to no item."""
        body = event.item if event.type in (events.ITEM_ADDED, events.ITEM_DONE) else None
        if body is None:
            given_id = event.item_id or ""
            item = self._item_of_inner_event(event, given_id)
        else:
            given_id = as_text(body.get("id"))
            item = self._item_of_body(event, body, given_id)
        if item is None:
            return None
        if item.id:
            item.id_is_steady |= given_id == item.id
        elif given_id:
            item.id = given_id
            self._file_under_id(item, given_id)
        item.has_deltas |= bool(event.delta)
        self.latest = item
        return item

    def _item_of_body(self, event: Event, body: Json, given_id: str) -> UpstreamItem:
        item_type = type_of(body)
        call_id = as_text(body.get("call_id"))
        if event.type == events.ITEM_ADDED:
            item = self._by_id.get((call_id or given_id, item_type)) or self._by_id.get((given_id, item_type))
            if item is None or not _is_opened_by(item, event, call_id):
                item = self._begin(item_type, event.output_index)
            item.opening = item.opening or body
        else:
            item = self._find(event, item_type, call_id if (call_id, item_type) in self._by_id else given_id)
            if item is None or _is_another_end(item, event, body):
                item = self._begin(item_type, event.output_index)
            item.final = item.final or body
        if call_id:
            self._file_under_id(item, call_id)
        return item

    def _item_of_inner_event(self, event: Event, given_id: str) -> UpstreamItem | None:
        if kind := TEXT_EVENTS.get(event.type):
            return self._find(event, kind.item_type, given_id) or self._begin(kind.item_type, event.output_index)
        item_type = _likely_type(event)
        names_an_item = bool(given_id) or event.output_index is not None
        # A part's type is only a hint, since servers put text parts in reasoning, and reasoning parts in messages.
        item = self._find(event, item_type, given_id) if item_type else None
        if item is None:
            item = self._by_id.get((given_id, None))
        if item is None and event.output_index is not None:
            at_index = self._by_index.get((event.output_index, None))
            may_be_meant = at_index and (item_type is None or not KNOWN_TYPES & {item_type, at_index.type})
            if may_be_meant:
                item = at_index
        begins_an_item = item is None and (names_an_item or event.type in PART_EVENTS)
        if item_type and begins_an_item:
            item = self._begin(item_type, event.output_index)
        return item

    def _find(self, event: Event, item_type: str, given_id: str) -> UpstreamItem | None:
        at_index = self._by_index.get((event.output_index, item_type))
        has_index_and_id = at_index and event.output_index is not None and at_index.id == given_id
        if has_index_and_id:
            return at_index
        if named := self._by_id.get((given_id, item_type)):
            return named
        if event.output_index is None and event.type == events.ITEM_DONE:
            # Servers that close all their items at the end do so in order.
            at_index = next((item for item in self.items if item.type == item_type and item.final is None), None)
        if at_index is None or at_index.final is not None:
            is_late = not given_id and event.item is None and event.type.endswith(".done")
            return at_index if is_late else None
        # Where items come unannounced and ids are steady, a new id is the only sign of a new item.
        is_another = bool(given_id) and at_index.id_is_steady and at_index.opening is None
        return None if is_another else at_index

    def _begin(self, item_type: str, index: int | None) -> UpstreamItem:
        item = UpstreamItem(item_type, index)
        earlier = self._by_index.get((index, None))
        is_open_message = earlier and earlier.type == "message" and earlier.final is None
        if index is not None and is_open_message:
            item.displaced = earlier
        self.items.append(item)
        for key in ((index, item_type), (index, None), (None, item_type)):
            self._by_index[key] = item
        return item

    def _file_under_id(self, item: UpstreamItem, any_id: str) -> None:
        self._by_id[any_id, item.type] = self._by_id[any_id, None] = item


def _likely_type(event: Event) -> str | None:
    if part_list := PART_EVENTS.get(event.type):
        is_reasoning = part_list is SUMMARY or as_object(event.part).get("type") == "reasoning_text"
        return "reasoning" if is_reasoning else "message"
    if event.type == events.ANNOTATION_ADDED:
        return None if event.item_id or event.output_index is not None else "message"
    tool = _TOOL_EVENT.match(event.type)
    return tool[1] if tool else None


def _is_opened_by(item: UpstreamItem, event: Event, call_id: str) -> bool:
    """Whether an `output_item.added` with this item's id is its own, late or repeated, and not another item's."""
    if item.final is not None or event.output_index != item.index:
        return False
    return item.opening is None or as_text(item.opening.get("call_id")) == call_id


def _is_another_end(item: UpstreamItem, event: Event, body: Json) -> bool:
    """Whether an `output_item.done` for an item that has ended is a new item under the same id, and no repeat."""
    if item.final is None:
        return False
    return event.output_index != item.index or body.get("call_id") != item.final.get("call_id")
