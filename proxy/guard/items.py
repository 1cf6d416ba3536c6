"""The output items of one attempt, each with what the guard has learnt of it so far."""

import re
import sys

from proxy.guard.leaks.arguments import is_suspect
from proxy.guard.leaks.scanner import Scanner, find_leak
from proxy.guard.policy import Policy
from proxy.guard.verdict import LEAK, MALFORMED, Verdict, fault
from proxy.wire import events
from proxy.wire.codec import Json, as_object, as_text, encode, objects_in
from proxy.wire.events import Event
from proxy.wire.items import is_whole, text_part

MAX_WHITESPACE = 16 * 1024
NEVER = sys.maxsize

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
    runaway = False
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


class Message(Item):
    """Assistant text. Marks count its characters, and `cleared` is how many of them may be shown."""

    def __init__(self, body: Json, policy: Policy, *, scanned: bool) -> None:
        super().__init__(body, policy, scanned=scanned)
        self.blank = True
        self.has_clean_head = False
        self.parts: dict[int, str] = {}
        """The parts that have ended clean, by content index."""
        self.part_index = 0
        self.part_start = 0
        self._head = max(policy.head_chars, 1)
        self._scanner = Scanner(policy.tool_names)

    @property
    def only_leads(self) -> bool:
        return self.blank

    def take(self, event: Event) -> int:
        kind = event.type
        if kind == events.TEXT_DELTA:
            self.part_index = event.content_index or 0
            self._add(as_text(event.delta))
        elif kind == events.TEXT_DONE:
            self._end_part(event.content_index or 0, as_text(event.text))
        elif kind == events.PART_DONE:
            self._end_part(event.content_index or 0, as_text(as_object(event.part).get("text")))
        elif kind == events.REFUSAL_DELTA:
            self._clear(0)
        else:
            super().take(event)
        return NEVER if self.fault else self.part_start + self._scanner.length

    def finish(self, body: Json) -> None:
        super().finish(body)
        self.confirm(body)

    def confirm(self, body: Json | None) -> None:
        for index, part in enumerate(objects_in(as_object(body).get("content"))):
            self._end_part(index, as_text(part.get("text")))
            if part.get("refusal"):
                self._clear(0)
        if self._scanner.length:
            self._end_part(max(self.part_index, len(self.parts)), "")
        if not self.fault and not self.blank:
            self._clear(self.part_start)

    def clean_text(self) -> str:
        """Of the part that leaked."""
        return self._scanner.text(0, self._scanner.clean)

    def clean_body(self) -> Json:
        texts = self.parts | {self.part_index: self.parts.get(self.part_index, "") or self.clean_text()}
        return self.body | {"status": "completed", "content": [text_part(text) for _, text in sorted(texts.items())]}

    def _clear(self, characters: int) -> None:
        self.blank, self.has_clean_head = False, True
        self.cleared = max(self.cleared, characters)

    def _add(self, text: str, *, last: bool = False) -> None:
        if self.blank:
            leading_whitespace = len(text) - len(text.lstrip())
            self._head += leading_whitespace
            self.blank = leading_whitespace == len(text)
        if not self.scanned:
            self.has_clean_head = not self.blank
            return
        scanner = self._scanner
        scanner.feed(text, last=last)
        self.cleared = self.part_start + scanner.clean
        if scanner.leak is not None:
            self.fault = _LEAKED
        if not self.has_clean_head:
            self.has_clean_head = not self.blank and self.cleared >= self._head

    def _end_part(self, index: int, text: str) -> None:
        """Most servers repeat here what they streamed, but the text may also be longer, or all new."""
        if self.fault or self.parts.get(index) == text:
            return
        streamed = self._scanner.text()
        if index not in self.parts:
            self.part_index = index
            self._add(text[len(streamed) :] if text.startswith(streamed) else "", last=True)
        if not self.scanned or self.fault:
            return
        if (index in self.parts or not text.startswith(streamed)) and find_leak(
            text, self.policy.tool_names
        ) is not None:
            self.fault = _LEAKED
        elif index not in self.parts:
            self.parts[index] = text or streamed
            self.part_start += self._scanner.length
            self._scanner = Scanner(self.policy.tool_names)


_LEAKED = fault(LEAK, "the model wrote its internal call syntax as text")
