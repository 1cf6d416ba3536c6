"""The one queue. An event leaves, as the bytes that arrived, when it and all ahead of it may.

    envelope, events of no item     with the first item
    reasoning, a blank message      with the item after it
    message                         as far as its text is cleared
    client-run call                 when it is whole and a later item has started
    anything else                   at once

An item with a fault blocks the queue. What is still here when the attempt ends is for the ending to decide.
"""

from collections import deque
from typing import NamedTuple

from proxy.guard.items import Call, Item, Reasoning
from proxy.guard.message import Message
from proxy.guard.outlet import Outlet
from proxy.guard.output import Output
from proxy.guard.policy import Policy
from proxy.wire.events import ERRORS, Event

# A tiny frame costs more to keep than its length.
_LEAST_FRAME_COST = 64


class Entry(NamedTuple):
    event: Event
    item: Item | None
    mark: int


class Queue:
    def __init__(self, output: Output, outlet: Outlet, policy: Policy) -> None:
        self.entries: deque[Entry] = deque()
        self.size = 0
        self._output = output
        self._outlet = outlet
        self._hold_all = policy.hold_all
        self._live_reasoning = policy.live_reasoning
        self._leader = 0

    def push(self, event: Event, item: Item | None, mark: int) -> None:
        if not self.entries and item and item.released and mark <= item.cleared and not item.fault:
            item.shown = mark
            self._outlet.send(event)  # the path of nearly every token
            return
        self.hold(event, item, mark)
        if not self._hold_all:
            self._drain(forced=False)

    def hold(self, event: Event, item: Item | None = None, mark: int = 0) -> None:
        self.entries.append(Entry(event, item, mark))
        self.size += max(len(event.frame), _LEAST_FRAME_COST)

    def overflow(self) -> None:
        """Give up holding: release all but unfinished calls, faults and text that could be a leak."""
        self._hold_all = False
        self._drain(forced=True)

    def release_envelope(self) -> None:
        while self.entries and self.entries[0].item is None and self.entries[0].event.type not in ERRORS:
            self._release()

    def _drain(self, *, forced: bool) -> None:
        items = self._output.items
        while self.entries:
            _, item, mark = self.entries[0]
            if item is None:
                if not forced and not (items and self._is_ready(items[0], forced)):
                    return
            elif mark > item.cleared or not self._is_ready(item, forced):
                return
            self._release()

    def _release(self) -> None:
        event, item, mark = self.entries.popleft()
        self.size -= max(len(event.frame), _LEAST_FRAME_COST)
        if item:
            item.released = self._outlet.has_items = True
            item.shown = mark
        self._outlet.send(event)

    def _is_ready(self, item: Item, forced: bool) -> bool:
        if item.fault:
            return False
        if item.released:
            return True
        if item.only_leads:
            if forced or (self._live_reasoning and isinstance(item, Reasoning)):
                return True
            led_to = self._first_that_stands_alone(item.position)
            return led_to is not item and self._is_ready(led_to, forced)
        if isinstance(item, Call):
            return item.whole and (forced or item is not self._output.last)
        return item.has_clean_head if isinstance(item, Message) else True

    def _first_that_stands_alone(self, start: int) -> Item:
        """Or else the last item. The search resumes where it stopped, to stay linear."""
        items = self._output.items
        self._leader = max(self._leader, start)
        while self._leader < len(items) - 1 and items[self._leader].only_leads:
            self._leader += 1
        return items[self._leader]
