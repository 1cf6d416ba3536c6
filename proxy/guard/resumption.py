"""Continues a cut answer from a second generation, once that is proved to be the same answer, and to go on with it.

None of the second message's own events leave. Its text is compared with what the client has, and what it adds is
written into the client's message. So the client ends up with one whole text that the model wrote, or with a failure.

A repeat alone is no proof, since weak models copy a cut text and stop. The proof is one of these:

    the client's text had ended     the same text, and nothing more
    the answer is JSON              the whole parses
    any other answer                the text adds a letter or a digit that is no echo of the note, or a call follows
"""

from collections import defaultdict, deque

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.echo import EchoFinder
from proxy.guard.items import Call, Hosted, Item
from proxy.guard.output_items import OutputItems
from proxy.guard.verdict import BrokeOff, Verdict, closes_cut_text
from proxy.guard.writer import ResponseWriter, SentItem
from proxy.wire import events
from proxy.wire.codec import Json, as_text, is_json, objects_in, with_whole_characters
from proxy.wire.events import Event
from proxy.wire.items import TAG
from proxy.wire.reasons import Reason
from proxy.wire.text import GrowingText

NOTE = "Your last reply was cut off. Write it again from its first character, exactly as it was, and then finish it."
DIFFERENT = BrokeOff(Reason.STREAM_CUT, "the answer was cut off, and the model did not write it again and finish it")

_ECHOES = EchoFinder(f"{TAG} {NOTE}")
_OFFSETS = ("start_index", "end_index", "index")


def can_be_resumed(answer: AssistantMessage, sent: SentItem, verdict: Verdict) -> bool:
    """Text that upstream ended before it was whole can take no more, and a repeat of it would prove nothing."""
    if answer.has_refusal:
        return False
    if sent.open_text and sent.open_text.growing_part:
        return True
    was_closed_as_cut = sent.done and sent.body.get("status") != "completed"
    return not (was_closed_as_cut or closes_cut_text(verdict))


def text_of(body: Json) -> str:
    return "".join(_texts_of(body))


class Resumption:
    def __init__(self, answer: AssistantMessage, writer: ResponseWriter) -> None:
        self.answer = answer
        """The message that the client has part of."""
        self.rewrite: AssistantMessage | None = None
        """The message in which the model writes the answer again."""
        self.is_proved = False
        self._writer = writer
        self._is_json = answer.policy.request.asks_for_json
        self._sent = writer.items[answer]
        self._known = text_of(self._sent.body_so_far)
        self._part = self._sent.open_text.growing_part if self._sent.open_text else None
        """Where the rest of the text goes. None if the client's text has ended, so that it can only be repeated."""
        self._texts: defaultdict[Item, GrowingText] = defaultdict(GrowingText)
        self._logprobs: deque[tuple[int, Json]] = deque()
        """The logprobs of new tokens that the client has not had yet, each with the place where its token ends."""
        self._compared = 0
        self._written = len(self._known)

    def absorbs(self, item: Item) -> bool:
        """Whether the item is the answer again, or only leads up to it."""
        if self.rewrite is None and not isinstance(item, Call):
            # The client must learn of a hosted tool that has acted.
            item.is_omitted = not isinstance(item, Hosted) or item.is_inert
            if isinstance(item, AssistantMessage) and item.is_answer:
                self.rewrite = item
        return item.is_omitted

    def take(self, event: Event, item: Item) -> Verdict | None:
        """Takes an event of an item that this `absorbs`, after the inspector has seen it."""
        if event.type == events.TEXT_DELTA:
            self._note_logprobs(event, len(self._texts[item]))
            self._texts[item].add(event.delta or "")
        rewrite = self.rewrite
        if item is not rewrite or rewrite.fault:
            return None
        if rewrite.has_refusal or self._differs(self._texts[rewrite]):
            return DIFFERENT
        if rewrite.done:
            return self._finish(rewrite, has_call=False)
        return self._pass_on(rewrite)

    def conclude(self, output: OutputItems) -> Verdict | None:
        """The response has ended. None if the answer is whole."""
        if self.rewrite is None or not self.rewrite.was_streamed:
            return DIFFERENT
        has_call = any(call.whole for call in output.calls)
        if self._finish(self.rewrite, has_call=has_call) or not self.is_proved:
            return DIFFERENT
        return None

    def _differs(self, text: GrowingText) -> bool:
        start = self._compared
        self._compared = len(text)
        unseen = text.slice(start, len(self._known))
        return bool(unseen) and not self._known.startswith(unseen, start)

    def _pass_on(self, rewrite: AssistantMessage) -> Verdict | None:
        """Gives the client as much of the growing text as is sure to stand."""
        if self._is_json or self._part is None:
            return None
        text = self._texts[rewrite]
        uncleared = rewrite.text_end - rewrite.cleared
        added = text.slice(self._written, len(text) - uncleared)
        if _ECHOES.has_echo(added):
            return DIFFERENT
        added = added[: _ECHOES.clear_length(added)]
        if self.is_proved or _says_something(added):
            self._write(added)
        return None

    def _finish(self, rewrite: AssistantMessage, *, has_call: bool) -> Verdict | None:
        """The message is done. If it has not proved itself, a call may still follow and do so."""
        whole = text_of(rewrite.body)
        sent = with_whole_characters(text_of(self._sent.body_so_far))
        added = whole[len(sent) :]
        if not whole.startswith(sent) or _ECHOES.has_echo(added):
            return DIFFERENT
        if self._part is None and added.strip():
            return DIFFERENT
        if self.is_proved or self._proves(whole, added, has_call=has_call):
            self._write(added)
            self._close(rewrite)
        return None

    def _proves(self, whole: str, added: str, *, has_call: bool) -> bool:
        if self._is_json:
            return is_json(whole)
        if self._part is None:
            return True
        return (has_call or _says_something(added)) and not _ECHOES.is_all_echo(added)

    def _write(self, text: str) -> None:
        self.is_proved = True
        if self._part is None:
            return
        self._written += len(text)
        logprobs = []
        while self._logprobs and self._logprobs[0][0] <= self._written:
            logprobs.append(self._logprobs.popleft()[1])
        self._writer.write_text(self.answer, text, self._part.index, logprobs)

    def _note_logprobs(self, delta: Event, start: int) -> None:
        if b'"logprob"' not in delta.data:
            return
        delta_end = start + len(delta.delta or "")
        end = start
        for scored in objects_in(delta.payload().get("logprobs")):
            # A token that is part of a character is spelled with escapes, and so looks longer than its text.
            end = min(end + len(as_text(scored.get("token"))), delta_end)
            if end > len(self._known):
                self._logprobs.append((end, scored))

    def _close(self, rewrite: AssistantMessage) -> None:
        part = self._part
        if part and not part.is_closed:
            part_start = sum(map(len, _texts_of(self._sent.body_so_far)[:-1]))
            for annotation in _annotations_from(part_start, rewrite.body):
                if annotation not in part.annotations:
                    fields = {"annotation_index": len(part.annotations), "annotation": annotation}
                    self._writer.write_in_part(self.answer, events.ANNOTATION_ADDED, part.index, fields)
            if part_start == 0:
                part.logprobs = _logprobs_of(rewrite.body)
        self._writer.close(self.answer, as_text(rewrite.body.get("status")) or "completed")


def _says_something(text: str) -> bool:
    return any(character.isalnum() for character in text)


def _texts_of(body: Json) -> list[str]:
    return [as_text(part.get("text")) for part in objects_in(body.get("content"))]


def _logprobs_of(body: Json) -> list[Json]:
    return [scored for part in objects_in(body.get("content")) for scored in objects_in(part.get("logprobs"))]


def _annotations_from(start: int, body: Json) -> list[Json]:
    """The annotations of the text from this character on, with their places counted from there."""
    found = []
    shift = -start
    for part in objects_in(body.get("content")):
        for annotation in objects_in(part.get("annotations")):
            moved = {name: annotation[name] + shift for name in _OFFSETS if type(annotation.get(name)) is int}
            if min(moved.values(), default=0) >= 0:
                found.append(annotation | moved)
        shift += len(as_text(part.get("text")))
    return found
