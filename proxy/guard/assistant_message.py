"""An assistant message as it streams: how much of its text is clean, and what is left of it after a leak.

Each part of the message has a scanner of its own. `text_end` and `cleared` count through all the parts, and a
scanner's figures count from `_part_start`. A message may begin to leave once it has a *clean head*: it starts as prose
does, or enough of it has been cleared.
"""

import re

from proxy.guard.items import FOREIGN_LEAK, LEAKED, NEVER_CLEARED, Fault, Item
from proxy.guard.leaks.recipients import leaked_tools
from proxy.guard.leaks.scanner import Scanner, find_leak
from proxy.guard.policy import Policy
from proxy.wire import events
from proxy.wire.codec import Json, as_object, as_text, objects_in
from proxy.wire.events import Event
from proxy.wire.items import text_part

# Enough of a leak to name the tools that it addresses.
_MOST_LEAKED_CHARS = 64 * 1024
_FIRST_WORD = re.compile(r"\s*([^\W\d_]+)(?:\Z|[\s,.!?:;'’])")
_ROLES_AND_CHANNELS = ("assistant", "analysis", "commentary", "final", "functions", "developer", "system", "user")


class AssistantMessage(Item):
    def __init__(self, body: Json, policy: Policy, *, position: int, scanned: bool) -> None:
        super().__init__(body, policy, position=position, scanned=scanned)
        self.blank = True
        """Whether it has nothing but whitespace so far."""
        self.has_clean_head = False
        self.has_refusal = False
        self.leaked_text = ""
        """The start of the text from its leak on, if it has one."""
        self.part_index = 0
        self._looks_for_other_families = policy.scans_other_families
        self._part_start = 0
        self._clean_parts: dict[int, str] = {}
        """The text of each part that has ended with no leak."""
        self._head_length = max(policy.settings.leak_head_chars, 1) if scanned else 1
        self._scanner = self._new_scanner()

    @property
    def only_leads(self) -> bool:
        return self.blank

    @property
    def is_answer(self) -> bool:
        """Whether it has text and is not marked as a preamble. One with no `phase` counts as an answer."""
        return not self.blank and self.body.get("phase") != "commentary"

    @property
    def has_passed_a_leak(self) -> bool:
        return bool(self.leaked_text) and not self.fault

    @property
    def leaked_tools(self) -> list[str]:
        return leaked_tools(self.leaked_text, self.policy.tool_names) if self.leaked_text else []

    def take(self, event: Event) -> None:
        match event.type:
            case events.TEXT_DELTA:
                self._take_delta(event)
                return
            case events.TEXT_DONE:
                self._end_part(event.content_index or 0, as_text(event.text))
            case events.PART_DONE:
                self._end_part(event.content_index or 0, as_text(as_object(event.part).get("text")))
            case events.REFUSAL_DELTA:
                self._note_refusal()
        super().take(event)
        if self.fault is LEAKED:
            self.text_end = NEVER_CLEARED

    def take_if_clean(self, text: str) -> bool:
        """Takes more text of the open part, but only if all of it may be shown at once."""
        is_all_cleared = not self.fault and self.text_end <= self.cleared
        if not (is_all_cleared and self._scanner.feed_if_clean(text)):
            return False
        self.text_end += len(text)
        self.cleared = self.text_end
        return True

    def let_leak_pass(self) -> None:
        """Another family's syntax is delivered when it cannot be retried, since some clients parse it."""
        self.fault = None
        self._looks_for_other_families = False
        self._scanner.let_pass()
        self._add("")
        if self.done:
            self.confirm(self.body)

    def excuse_leak(self) -> None:
        """The client lives with this syntax, so to it the text is no leak."""
        self.leaked_text = ""

    def finish(self, body: Json) -> None:
        super().finish(body)
        self.confirm(body)

    def confirm(self, body: Json | None) -> None:
        for index, part in enumerate(objects_in(as_object(body).get("content"))):
            self._end_part(index, as_text(part.get("text")))
            if part.get("refusal"):
                self._note_refusal()
        # Text may have been streamed in a part that the finished message does not have.
        if self._scanner.length:
            self._end_part(max(self.part_index, len(self._clean_parts)), "")
        if not self.fault and not self.blank:
            self._clear(self._part_start)

    def clean_text(self, start: int = 0) -> str:
        """The open part's text that may be shown, from this character of the message on."""
        scanner = self._scanner
        end = scanner.clean if scanner.leak is None else min(scanner.clean, scanner.leak)
        start_in_part = max(0, start - self._part_start)
        return scanner.text(min(start_in_part, end), end)

    def clean_body(self) -> Json:
        """The finished message, with the text that came before its leak."""
        texts = dict(self._clean_parts)
        texts[self.part_index] = texts.get(self.part_index) or self.clean_text()
        return self.body | {"status": "completed", "content": [text_part(text) for _, text in sorted(texts.items())]}

    def _new_scanner(self) -> Scanner:
        policy = self.policy
        families = self._looks_for_other_families
        return Scanner(policy.tool_names, harmony=self.scanned, families=families, own=policy.own_syntax)

    def _take_delta(self, delta: Event) -> None:
        text = delta.delta or ""
        if self.leaked_text and len(self.leaked_text) < _MOST_LEAKED_CHARS:
            self.leaked_text += text
        if not self.fault:
            self.part_index = delta.content_index or 0
            self._add(text)
        elif self.fault is LEAKED:
            self.text_end = NEVER_CLEARED

    def _clear(self, characters: int) -> None:
        self.blank = False
        self.has_clean_head = True
        self.cleared = max(self.cleared, characters)

    def _note_refusal(self) -> None:
        self.has_refusal = True
        self._clear(0)

    def _add(self, text: str, *, last: bool = False) -> None:
        if self.blank:
            # Leading whitespace proves nothing, so it does not count towards the head.
            leading_whitespace = len(text) - len(text.lstrip())
            self._head_length += leading_whitespace
            self.blank = leading_whitespace == len(text)
        scanner = self._scanner
        scanner.feed(text, last=last)
        self.text_end = self._part_start + scanner.length
        self.cleared = self._part_start + scanner.clean
        if scanner.leak is not None:
            self._note_leak(FOREIGN_LEAK if scanner.leak_is_foreign else LEAKED, scanner.text(scanner.leak))
        if not self.has_clean_head and not self.blank:
            self.has_clean_head = self.cleared >= self._head_length or self._starts_as_prose()

    def _starts_as_prose(self) -> bool:
        """A leak starts with a role, a channel or junk. So text that starts with a capitalised word need not wait."""
        if self.fault or not self.policy.may_retry_after_text:
            return False
        found = _FIRST_WORD.match(self.clean_text())
        if found is None or not found[1].istitle():
            return False
        word = found[1].lower()
        may_grow = found.end(1) == found.end()
        may_become_a_role = may_grow and any(role.startswith(word) for role in _ROLES_AND_CHANNELS)
        return not (word.startswith(_ROLES_AND_CHANNELS) or may_become_a_role)

    def _end_part(self, index: int, text: str) -> None:
        """Takes a part's whole text. It comes several times, and nearly always repeats what was streamed."""
        if self.fault or self._clean_parts.get(index) == text:
            return
        if index in self._clean_parts:
            self._scan_whole(text)
            return
        streamed = self._scanner.text()
        continues = text.startswith(streamed)
        self.part_index = index
        self._add(text[len(streamed) :] if continues else "", last=True)
        if not (self.fault or continues):
            self._scan_whole(text)
        if not self.fault:
            self._clean_parts[index] = text or streamed
            self._part_start += self._scanner.length
            self._scanner = self._new_scanner()

    def _scan_whole(self, text: str) -> None:
        """Looks for a leak in a finished text that differs from what was streamed."""
        leak = find_leak(text, self.policy.tool_names, harmony=self.scanned, own=self.policy.own_syntax)
        if leak is not None:
            self._note_leak(LEAKED, text[leak:])

    def _note_leak(self, fault: Fault, text: str) -> None:
        self.fault = fault
        self.leaked_text = text[:_MOST_LEAKED_CHARS]
