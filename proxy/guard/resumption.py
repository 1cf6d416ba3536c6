"""Continues a cut answer from a second generation, once that is proved to start with the same text.

None of the second message's own events leave. Its text is compared with what the client has, and the rest is written
into the client's message. So the client ends up with one whole text that the model wrote, or with a failure.
"""

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import Call, Hosted, Item
from proxy.guard.output_items import OutputItems
from proxy.guard.verdict import Verdict
from proxy.guard.writer import ResponseWriter, SentItem
from proxy.wire import events
from proxy.wire.codec import Json, as_text, objects_in, with_whole_characters
from proxy.wire.events import Event
from proxy.wire.items import INERT_TYPES, type_of
from proxy.wire.text import GrowingText

DIFFERENT = Verdict.of_cut("the answer was cut off, and the model did not write the same text again")

_OFFSETS = ("start_index", "end_index", "index")


def can_be_resumed(answer: AssistantMessage, sent: SentItem) -> bool:
    """A message that was closed before it was whole can take no more text."""
    return not answer.has_refusal and not (sent.done and sent.body.get("status", "completed") != "completed")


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
        self._text = GrowingText()
        self._written = len(self._known)

    def absorbs(self, item: Item) -> bool:
        """Whether the item is the answer again, or only leads up to it."""
        if self.rewrite is None and not isinstance(item, Call):
            item.is_omitted = not isinstance(item, Hosted) or type_of(item.body) in INERT_TYPES
            if isinstance(item, AssistantMessage) and not item.blank:
                self.rewrite = item
        return item.is_omitted

    def take(self, event: Event, item: Item) -> Verdict | None:
        """For an event of an item that this absorbs, after the inspector has seen it."""
        if not isinstance(item, AssistantMessage) or item.fault:
            return None
        if event.type == events.TEXT_DELTA:
            delta, start = event.delta or "", len(self._text)
            self._text.add(delta)
            if not self._known.startswith(delta[: max(0, len(self._known) - start)], min(start, len(self._known))):
                return DIFFERENT
        if item.has_refusal:
            return DIFFERENT
        if item is not self.rewrite:
            return None
        if item.done:
            return self._finish(item)
        uncleared = item.text_end - item.cleared
        return self._write(self._text.slice(self._written, max(self._written, len(self._text) - uncleared)))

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
        if not (text if self.is_proved else text.strip()):
            return None
        if self._content_index is None:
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
