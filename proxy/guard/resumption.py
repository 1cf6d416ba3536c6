"""Continues a cut answer from a second generation, once that is proved to start with the same text.

None of the second message's own events leave. Its text is compared with what the client has, and the rest is written
into the client's message. So the client ends up with one whole text that the model wrote, or with a failure.
"""

from collections import defaultdict

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import Call, Hosted, Item
from proxy.guard.output_items import OutputItems
from proxy.guard.verdict import Verdict
from proxy.guard.writer import ResponseWriter, SentItem
from proxy.wire import events
from proxy.wire.codec import Json, as_text, objects_in, with_whole_characters
from proxy.wire.events import Event
from proxy.wire.items import TAG
from proxy.wire.text import GrowingText

DIFFERENT = Verdict.of_cut("the answer was cut off, and the model did not write the same text again")

_OFFSETS = ("start_index", "end_index", "index")


def can_be_resumed(answer: AssistantMessage, sent: SentItem, verdict: Verdict) -> bool:
    """Text that was ended before it was whole can take no more, and a repeat of it would prove nothing."""
    has_ended = sent.open_text is None or sent.open_text.content_index is None
    is_cut = verdict.closes_cut_text or (sent.done and sent.body.get("status", "completed") != "completed")
    return not answer.has_refusal and not (has_ended and is_cut)


def text_of(body: Json) -> str:
    return "".join(_texts_of(body))


class Resumption:
    def __init__(self, answer: AssistantMessage, writer: ResponseWriter) -> None:
        self.answer = answer
        self.rewrite: AssistantMessage | None = None
        """The message in which the model writes the answer again."""
        self.is_proved = False
        self._writer = writer
        self._sent = writer.items[answer]
        self._known = text_of(self._sent.body_so_far)
        self._content_index = self._sent.open_text.content_index if self._sent.open_text else None
        """None if the client's text has ended, so that it can only be repeated."""
        self._texts: defaultdict[Item, GrowingText] = defaultdict(GrowingText)
        self._compared = 0
        self._written = len(self._known)

    @property
    def has_added_text(self) -> bool:
        return self._written > len(self._known)

    def absorbs(self, item: Item) -> bool:
        """Whether the item is the answer again, or only leads up to it."""
        if self.rewrite is None and not isinstance(item, Call):
            item.is_omitted = not isinstance(item, Hosted) or item.is_inert
            if isinstance(item, AssistantMessage) and item.is_answer:
                self.rewrite = item
        return item.is_omitted

    def take(self, event: Event, item: Item) -> Verdict | None:
        """For an event of an item that this absorbs, after the inspector has seen it."""
        if event.type == events.TEXT_DELTA:
            self._texts[item].add(event.delta or "")
        if not isinstance(item, AssistantMessage) or item is not self.rewrite or item.fault:
            return None
        text = self._texts[item]
        start, self._compared = self._compared, len(text)
        unseen = text.slice(start, len(self._known))
        if item.has_refusal or (unseen and not self._known.startswith(unseen, start)):
            return DIFFERENT
        if item.done:
            return self._finish(item)
        uncleared = item.text_end - item.cleared
        return self._write(text.slice(self._written, len(text) - uncleared))

    def conclude(self, output: OutputItems) -> Verdict | None:
        """The response has ended. Weak models copy a cut text and stop, so a mere repeat needs a call behind it."""
        if self.rewrite is None or not self.rewrite.was_streamed or self._finish(self.rewrite):
            return DIFFERENT
        if not self.is_proved and not any(call.whole for call in output.calls):
            return DIFFERENT
        self.is_proved = True
        self._close(self.rewrite)
        return None

    def _finish(self, rewrite: AssistantMessage) -> Verdict | None:
        whole, sent = text_of(rewrite.body), with_whole_characters(text_of(self._sent.body_so_far))
        if not whole.startswith(sent):
            return DIFFERENT
        if verdict := self._write(whole[len(sent) :]):
            return verdict
        self.is_proved |= self._content_index is None
        if self.is_proved:
            self._close(rewrite)
        return None

    def _write(self, text: str) -> Verdict | None:
        # Neither whitespace proves anything, nor the start of the proxy's own note, which a weak model copies too.
        if not text or (not self.is_proved and TAG.startswith(text.strip())):
            return None
        if self._content_index is None or (not self.is_proved and text.lstrip().startswith(TAG)):
            return DIFFERENT
        self.is_proved = True
        self._written += len(text)
        self._writer.write_text(self.answer, text, self._content_index)
        return None

    def _close(self, rewrite: AssistantMessage) -> None:
        open_text = self._sent.open_text
        if open_text and self._content_index is not None:
            part_start = sum(map(len, _texts_of(self._sent.body_so_far)[:-1]))
            for annotation in _annotations_from(part_start, rewrite.body):
                if annotation not in open_text.annotations:
                    fields = {"annotation_index": len(open_text.annotations), "annotation": annotation}
                    self._writer.write_in_part(self.answer, events.ANNOTATION_ADDED, self._content_index, fields)
        self._writer.close(self.answer, as_text(rewrite.body.get("status")) or "completed")


def _texts_of(body: Json) -> list[str]:
    return [as_text(part.get("text")) for part in objects_in(body.get("content"))]


def _annotations_from(start: int, body: Json) -> list[Json]:
    """Those of the text from this character on, with their places counted from there."""
    found, shift = [], -start
    for part in objects_in(body.get("content")):
        for annotation in objects_in(part.get("annotations")):
            moved = {name: annotation[name] + shift for name in _OFFSETS if type(annotation.get(name)) is int}
            if min(moved.values(), default=0) >= 0:
                found.append(annotation | moved)
        shift += len(as_text(part.get("text")))
    return found
