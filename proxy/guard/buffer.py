"""The one queue. An event leaves, as the bytes that arrived, when it and all ahead of it may.

    envelope, events of no item                   with the first item
    reasoning, a blank message, a whole call      with the next item that is none of these
    message                                       as far as its text is cleared
    a call that the response may wait for         when it is whole
    anything else                                 at once

An item with a fault blocks the queue. What is still here when the attempt ends is for the finisher to decide.
"""

from collections import deque
from collections.abc import Container
from typing import NamedTuple

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import OVERGROWN, Call, Item, Reasoning
from proxy.guard.output_items import OutputItems
from proxy.guard.policy import Policy, read_limit
from proxy.guard.verdict import Verdict, of_excess, of_fault
from proxy.guard.writer import ResponseWriter
from proxy.wire.events import ERRORS, Event

# What Python needs to keep one frame in the queue, besides its bytes.
_FRAME_OVERHEAD = 144
_LEAST_FRAME_COST = 64


class Held(NamedTuple):
    frame: bytes
    """A parsed event would take five times as much, so it is parsed again when it leaves."""
    item: Item | None
    text_end: int
    """The item's `text_end` after this event."""
    is_error: bool

    @property
    def is_of_the_envelope(self) -> bool:
        return self.item is None and not self.is_error


class Buffer:
    def __init__(self, output: OutputItems, writer: ResponseWriter, policy: Policy) -> None:
        self.size = 0
        self._held: deque[Held] = deque()
        self._output = output
        self._writer = writer
        self._policy = policy
        self._settings = policy.settings
        self._hold_all = policy.hold_all
        self._holds_for_proof = policy.holds_for_proof
        self._searched_up_to = 0

    @property
    def memory(self) -> int:
        return self.size + len(self._held) * _FRAME_OVERHEAD

    def flows(self, item: Item) -> bool:
        """Whether the item's events leave as soon as they are cleared."""
        return not self._held and item in self._writer.items

    def push(self, event: Event, item: Item | None) -> Verdict | None:
        """A verdict if too much is held, and none of it can be released."""
        leaves_at_once = item and item.text_end <= item.cleared and self.flows(item)
        if item and leaves_at_once:
            self._writer.admit(event, item, item.text_end)
            return None
        self.hold(event, item)
        if isinstance(item, Call) and item.is_awaited:
            self._holds_for_proof = False  # upstream would wait for its output, and the response would never end
        self.release_cleared()
        return self._overflow() if self.size > self._settings.max_held_bytes else None

    def hold(self, event: Event, item: Item | None = None) -> None:
        needs_its_deltas = self._policy.keeps_deltas or isinstance(item, AssistantMessage)
        if event.delta and not needs_its_deltas:
            return
        frame = self._policy.transport.to_frame(event)
        self._held.append(Held(frame, item, item.text_end if item else 0, event.type in ERRORS))
        self.size += max(len(frame), _LEAST_FRAME_COST)

    def release_cleared(self) -> None:
        if not (self._hold_all or self._holds_for_proof):
            self._drain(forced=False)

    def release_envelope(self) -> None:
        while self._held and self._held[0].is_of_the_envelope:
            self._release()

    def admit(self, held: Held) -> None:
        """Gives the client an event that has been taken from the queue."""
        if held.item and held.item.is_omitted:
            self._writer.expect_gaps()
        else:
            self._writer.admit(self._policy.transport.from_frame(held.frame), held.item, held.text_end)

    def take_where(self, items: Container[Item | None] | None = None) -> list[Held]:
        """Hand over the events of these items, or all events, and hold them no longer."""
        taken = [held for held in self._held if items is None or held.item in items]
        self._held = deque(held for held in self._held if items is not None and held.item not in items)
        self.size -= sum(max(len(held.frame), _LEAST_FRAME_COST) for held in taken)
        return taken

    def _overflow(self) -> Verdict | None:
        """Give up holding: release all but unfinished calls, faults and text that could be a leak."""
        # A growing call has a limit of its own. Releasing the calls ahead of it would give up its retry.
        last = self._output.last
        growing = last.size if isinstance(last, Call) and last not in self._writer.items else 0
        limit = self._settings.max_held_bytes + growing
        if self.size <= limit:
            return None
        if not self._holds_for_proof:
            self._hold_all = False
            self._drain(forced=True)
        if self.size <= max(limit, read_limit(self._settings)):
            return None
        blocking = self._held[0].item
        if blocking and blocking.fault:
            return of_fault(blocking.fault)
        return of_fault(OVERGROWN) if isinstance(blocking, Call) else of_excess("text that could not be cleared")

    def _drain(self, *, forced: bool) -> None:
        items = self._output.items
        while self._held:
            _, item, text_end, _ = self._held[0]
            if item is None:
                may_leave = forced or (bool(items) and self._may_leave(items[0], forced))
            else:
                may_leave = item.is_omitted or (text_end <= item.cleared and self._may_leave(item, forced))
            if not may_leave:
                return
            self._release()

    def _release(self) -> None:
        held = self._held.popleft()
        self.size -= max(len(held.frame), _LEAST_FRAME_COST)
        self.admit(held)

    def _may_leave(self, item: Item, forced: bool) -> bool:
        if item in self._writer.items:
            return True
        if item.fault:
            return False
        if _waits_for_a_later_item(item):
            is_live_reasoning = self._settings.reasoning == "live" and isinstance(item, Reasoning)
            if forced or is_live_reasoning:
                return True
            later = self._first_that_does_not_wait(item.position)
            return later is not None and self._may_leave(later, forced)
        if isinstance(item, Call):
            return item.whole
        return item.has_clean_head if isinstance(item, AssistantMessage) else True

    def _first_that_does_not_wait(self, start: int) -> Item | None:
        """The search resumes where it stopped, to stay linear."""
        items = self._output.items
        position = max(self._searched_up_to, start)
        while position < len(items) - 1 and _waits_for_a_later_item(items[position]):
            position += 1
        self._searched_up_to = position
        return None if _waits_for_a_later_item(items[position]) else items[position]


def _waits_for_a_later_item(item: Item) -> bool:
    if item.is_omitted:
        return True
    if isinstance(item, Call) and item.whole:
        return not item.is_awaited
    return item.only_leads
