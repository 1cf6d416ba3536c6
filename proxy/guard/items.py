"""The output items of one attempt, each with what the guard has learnt of it so far."""

import re

from proxy.guard.leaks.arguments import is_suspect
from proxy.guard.policy import Policy
from proxy.guard.verdict import MALFORMED, Verdict, fault
from proxy.wire import events
from proxy.wire.codec import Json, as_text, encode
from proxy.wire.events import Event
from proxy.wire.items import is_whole

MAX_WHITESPACE = 16 * 1024

_RUNAWAY = re.compile(rf"\s(?<!\s\s)\s{{{MAX_WHITESPACE - 1}}}")
_WRAPPER_NAMES = ("multi_tool_use.parallel", "parallel")


class Item:
    """A hosted tool's item, or one of an unknown type: nothing about it can be wrong."""

    def __init__(self, body: Json, policy: Policy, *, scanned: bool) -> None:
        self.body = body
        self.policy = policy
        self.scanned = scanned
        self.position = 0
        self.output_index: int | None = None
        self.done = False
        self.released = False
        self.fault: Verdict | None = None
        self.runaway = False
        """Whether that fault is one of size, which fails the turn even after a whole call."""
        self.cleared = 0
        """An event may leave only if its mark is no higher than this."""
        self.shown = 0
        """The mark of the last event that left."""

    @property
    def only_leads(self) -> bool:
        """Whether the item is nothing on its own, and shares the fate of the one after it."""
        return False

    def take(self, event: Event) -> int:
        """Learn from one of the item's events, and return the event's mark."""
        if event.item is not None:
            self.body = event.item
            if event.type == events.ITEM_DONE:
                self.finish(event.item)
        return 0

    def finish(self, body: Json) -> None:
        self.body, self.done = body, True

    def confirm(self, body: Json | None) -> None:
        """The response has ended, and its `output` has the item like this, if at all."""


class Reasoning(Item):
    @property
    def only_leads(self) -> bool:
        return True


class Call(Item):
    """A call that the client is to run."""

    size = 0
    whole = False
    suspect = False
    _trailing_whitespace = 0

    def take(self, event: Event) -> int:
        self.size += len(event.frame)
        if isinstance(delta := event.delta, str):
            trailing = len(delta) - len(delta.rstrip())
            self._trailing_whitespace = trailing + (self._trailing_whitespace if trailing == len(delta) else 0)
        super().take(event)
        self.check_growth(self.size, self._trailing_whitespace >= MAX_WHITESPACE)
        return 0

    def finish(self, body: Json) -> None:
        super().finish(body)
        given = body.get("arguments", body.get("input", body))
        arguments = given if isinstance(given, str) else encode(given).decode()
        name = as_text(body.get("name"))
        if (name in _WRAPPER_NAMES or "<|" in name) and name not in self.policy.tool_names:
            self.fault = fault(MALFORMED, "the model wrote its internal call syntax as a tool's name")
        self.check_growth(len(arguments), len(arguments) >= MAX_WHITESPACE and bool(_RUNAWAY.search(arguments)))
        self.whole = is_whole(body) and not self.fault
        self.suspect = self.whole and self.scanned and is_suspect(arguments)

    def confirm(self, body: Json | None) -> None:
        if body and body.get("status") == "incomplete" and not self.released:
            self.whole = False

    def check_growth(self, size: int, endless_whitespace: bool = False) -> None:
        if endless_whitespace or size > self.policy.max_held_bytes:
            excess = "ran into endless whitespace" if endless_whitespace else "grew past MAX_HELD_BYTES"
            self.fault, self.runaway, self.whole = fault(MALFORMED, f"a tool call's arguments {excess}"), True, False
