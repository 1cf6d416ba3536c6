"""An assistant message as it streams: how much of its text is clean, and what is left of it after a leak."""

import sys

from proxy.guard.items import Item
from proxy.guard.leaks.scanner import Scanner, find_leak
from proxy.guard.policy import Policy
from proxy.guard.verdict import LEAKED
from proxy.wire import events
from proxy.wire.codec import Json, as_object, as_text, objects_in
from proxy.wire.events import Event
from proxy.wire.items import text_part

_NEVER = sys.maxsize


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
        return _NEVER if self.fault else self.part_start + self._scanner.length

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
            self.fault = LEAKED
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
        unscanned = index in self.parts or not text.startswith(streamed)
        if unscanned and find_leak(text, self.policy.tool_names) is not None:
            self.fault = LEAKED
        elif index not in self.parts:
            self.parts[index] = text or streamed
            self.part_start += self._scanner.length
            self._scanner = Scanner(self.policy.tool_names)
