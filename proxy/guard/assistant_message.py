"""An assistant message as it streams: how much of its text is clean, and what is left of it after a leak."""

from proxy.guard.items import LEAKED, NEVER_CLEARED, Item
from proxy.guard.leaks.recipients import leaked_tools
from proxy.guard.leaks.scanner import Scanner, find_leak
from proxy.guard.policy import Policy
from proxy.wire import events
from proxy.wire.codec import Json, as_object, as_text, objects_in
from proxy.wire.events import Event
from proxy.wire.items import text_part


class AssistantMessage(Item):
    def __init__(self, body: Json, policy: Policy, *, position: int, scanned: bool) -> None:
        super().__init__(body, policy, position=position, scanned=scanned)
        self.blank = True
        self.has_clean_head = False
        self.leaked_tools: list[str] = []
        self.part_index = 0
        self._part_start = 0
        self._clean_parts: dict[int, str] = {}
        self._head = max(policy.settings.leak_head_chars, 1)
        self._scanner = Scanner(policy.tool_names)

    @property
    def only_leads(self) -> bool:
        return self.blank

    @property
    def is_answer(self) -> bool:
        """Rather than a preamble. Without a `phase` it could be either."""
        return not self.blank and self.body.get("phase") != "commentary"

    @property
    def scanner(self) -> Scanner | None:
        """Of the open part."""
        return self._scanner if self.scanned else None

    def take(self, event: Event) -> None:
        kind = event.type
        if kind == events.TEXT_DELTA and not self.fault:
            self.part_index = event.content_index or 0
            self._add(event.delta or "")
            return
        if kind == events.TEXT_DONE:
            self._end_part(event.content_index or 0, as_text(event.text))
        elif kind == events.PART_DONE:
            self._end_part(event.content_index or 0, as_text(as_object(event.part).get("text")))
        elif kind == events.REFUSAL_DELTA:
            self._clear(0)
        elif kind in (events.ITEM_ADDED, events.PART_ADDED) and not self.fault:
            parts = [event.part] if event.item is None else event.item.get("content")
            self._add("".join(as_text(part.get("text")) for part in objects_in(parts)))
        super().take(event)
        if self.fault:
            self.text_end = NEVER_CLEARED

    def count_clean(self, text: str) -> None:
        """More of the open part, which has nothing held, and which `scanner` has taken if there is one."""
        self.text_end = self.cleared = self.text_end + len(text)

    def finish(self, body: Json) -> None:
        super().finish(body)
        self.confirm(body)

    def confirm(self, body: Json | None) -> None:
        for index, part in enumerate(objects_in(as_object(body).get("content"))):
            self._end_part(index, as_text(part.get("text")))
            if part.get("refusal"):
                self._clear(0)
        if self._scanner.length:
            self._end_part(max(self.part_index, len(self._clean_parts)), "")
        if not self.fault and not self.blank:
            self._clear(self._part_start)

    def clean_text(self, start: int = 0) -> str:
        """Of the open part, from this character of the message on."""
        start = min(max(0, start - self._part_start), self._scanner.clean)
        return self._scanner.text(start, self._scanner.clean)

    def clean_body(self) -> Json:
        texts = self._clean_parts | {self.part_index: self._clean_parts.get(self.part_index) or self.clean_text()}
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
            self.count_clean(text)
            self.has_clean_head = not self.blank
            return
        scanner = self._scanner
        scanner.feed(text, last=last)
        self.text_end, self.cleared = self._part_start + scanner.length, self._part_start + scanner.clean
        if scanner.leak is not None:
            self._note_leak(scanner.text(scanner.leak))
        if not self.has_clean_head:
            self.has_clean_head = not self.blank and self.cleared >= self._head

    def _end_part(self, index: int, text: str) -> None:
        """Most servers repeat here what they streamed, but the text may also be longer, or all new."""
        if self.fault or self._clean_parts.get(index) == text:
            return
        streamed = self._scanner.text()
        if index not in self._clean_parts:
            self.part_index = index
            self._add(text[len(streamed) :] if text.startswith(streamed) else "", last=True)
        if not self.scanned or self.fault:
            return
        unscanned = index in self._clean_parts or not text.startswith(streamed)
        if unscanned and (leak := find_leak(text, self.policy.tool_names)) is not None:
            self._note_leak(text[leak:])
        elif index not in self._clean_parts:
            self._clean_parts[index] = text or streamed
            self._part_start += self._scanner.length
            self._scanner = Scanner(self.policy.tool_names)

    def _note_leak(self, text: str) -> None:
        self.fault, self.leaked_tools = LEAKED, leaked_tools(text, self.policy.tool_names)
