"""What the client has been given, across all the attempts of a turn. Nothing else owns any of it.

Events pass untouched until the proxy has written one, left an item out, or begun another attempt behind
something that the client has. From then on they are fitted into one response: one id, and indexes and sequence
numbers that rise.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import Item, Reasoning
from proxy.guard.open_text import OpenText
from proxy.wire import events, sse
from proxy.wire.codec import Json, as_object, as_text
from proxy.wire.events import Event
from proxy.wire.items import text_part

_KEEP_ALIVE_COMMENT = Event(events.COMMENT, frame=sse.comment(b"keep-alive"))


@dataclass(slots=True)
class SentItem:
    """An item as the client knows it."""

    body: Json
    output_index: int | None
    open_text: OpenText | None
    text_end: int = 0
    done: bool = False
    closed_by_proxy: bool = False


class ResponseWriter:
    def __init__(self) -> None:
        self.items: dict[Item, SentItem] = {}
        self.envelope: Event | None = None
        self.has_begun = False
        """Whether anything at all has been taken for the client, if only a comment."""
        self.event_count = 0
        """Of those that have gone through `take`, or are waiting for it."""
        self.is_spliced = False
        self.is_edited = False
        self._outbox: list[Event] = []
        self._sequence_number = -1
        self._next_index = 0

    @property
    def response_id(self) -> str:
        return as_text(self.envelope.response.id) if self.envelope and self.envelope.response else ""

    def take(self) -> list[Event]:
        """The events admitted since the last call, for the driver to send."""
        taken, self._outbox = self._outbox, []
        if taken:
            self.has_begun = True
        return taken

    def begin_attempt(self) -> None:
        if self.envelope or self.items:
            self.is_spliced = self.is_edited = True

    def expect_gaps(self) -> None:
        """Some of this attempt's items will be left out."""
        self.is_edited = True

    def admit(self, event: Event, item: Item | None = None, text_end: int = 0) -> None:
        copy = None
        if item:
            copy = self.items.get(item) or self._begin_copy(event, item)
            copy.text_end = text_end
        elif self.is_spliced and event.type in events.ENVELOPE:
            return
        self._send(self._fitted(event, copy) if self.is_edited else event, copy)

    def queue(self, deltas: Sequence[Event]) -> None:
        """Those that a `Flow` has taken, if no driver has sent them."""
        self.event_count += len(deltas)
        self._outbox += deltas

    def note_deltas(self, item: Item, text: str, last: Event) -> None:
        """A `Flow` has taken these, as they came."""
        copy = self.items[item]
        copy.text_end = item.text_end
        if copy.open_text:
            copy.open_text.add(last, text)
        if last.sequence_number is not None:
            self._sequence_number = last.sequence_number

    def write(self, kind: str, fields: Json, item: Item | None = None) -> None:
        """Give the client an event of the proxy's own."""
        self.is_edited = True
        copy = self.items[item] if item else None
        self._send(events.write(kind, sequence_number=self._sequence_number + 1, **fields), copy)

    def write_message(self, item: Item, body: Json) -> None:
        """Give the client a whole message that upstream did not stream like this."""
        opening = body | {"status": "in_progress", "content": []}
        copy = self._begin_copy(Event(output_index=self._next_index), item)
        copy.open_text = OpenText()
        self.write(events.ITEM_ADDED, {"output_index": copy.output_index, "item": opening}, item)
        place = {"item_id": body.get("id"), "output_index": copy.output_index, "content_index": 0}
        self.write(events.PART_ADDED, place | {"part": text_part("")}, item)
        self.write_text(item, "".join(part["text"] for part in body["content"]))
        self.close(item)

    def write_text(self, item: Item, text: str, content_index: int = 0) -> None:
        """Add to a message that the client has open."""
        copy = self.items[item]
        if text and copy.open_text:
            index = {} if copy.output_index is None else {"output_index": copy.output_index}
            place = {"item_id": copy.body.get("id"), **index, "content_index": content_index}
            self.write(events.TEXT_DELTA, place | {"delta": text, "logprobs": []}, item)
            copy.text_end += len(text)

    def close(self, item: Item) -> None:
        """End an open message, or open reasoning, with the text that the client has."""
        copy = self.items[item]
        if copy.open_text is None:
            return
        for kind, fields in copy.open_text.closing_events(copy.body, copy.output_index):
            self.write(kind, fields, item)
        copy.closed_by_proxy = True

    def send_heartbeat(self, *, on_socket: bool) -> None:
        """A real event where there can be one, since comments reset neither Codex's timer nor LangChain's."""
        number = max(self._sequence_number, 0)
        # openai-node before 6.46 crashes on `keepalive`. Later versions go on from the snapshot, so it must be exact.
        if on_socket or not all(copy.done or copy.open_text for copy in self.items.values()):
            beat = events.write(events.KEEPALIVE, sequence_number=number)
        elif self.envelope:
            output = [
                copy.open_text.body_so_far(copy.body) if copy.open_text else copy.body for copy in self.items.values()
            ]
            response = self.snapshot("in_progress") | {"output": output}
            beat = events.write(events.IN_PROGRESS, sequence_number=number, response=response)
        else:
            beat = _KEEP_ALIVE_COMMENT  # the SDKs' helpers raise on any event before `response.created`
        self.event_count += beat is not _KEEP_ALIVE_COMMENT
        self._outbox.append(beat)

    def send_comment(self) -> None:
        self._outbox.append(_KEEP_ALIVE_COMMENT)

    def snapshot(self, status: str) -> Json:
        known = as_object(self.envelope.payload().get("response")) if self.envelope else {"object": "response"}
        return known | {"status": status, "output": [copy.body for copy in self.items.values() if copy.done]}

    def _begin_copy(self, event: Event, item: Item) -> SentItem:
        index = self._next_index if self.is_edited and event.output_index is not None else event.output_index
        self._next_index = max(self._next_index, self._next_index + 1 if index is None else index + 1)
        has_text = isinstance(item, AssistantMessage | Reasoning)
        body = {"id": event.item_id} | item.body  # some gateways send no `output_item.added`
        copy = self.items[item] = SentItem(body, index, OpenText() if has_text else None)
        return copy

    def _send(self, event: Event, copy: SentItem | None) -> None:
        if copy is None:
            if self.envelope is None and event.type in events.ENVELOPE:
                self.envelope = event
        elif event.item is not None:
            copy.body = event.item
            if event.type == events.ITEM_DONE:
                copy.done, copy.open_text = True, None
        elif copy.open_text and event.delta is not None:
            copy.open_text.add(event, event.delta)
        elif copy.open_text:
            copy.open_text.note(event)
        if event.sequence_number is not None:
            self._sequence_number = event.sequence_number
        self.event_count += event.type != events.COMMENT
        self._outbox.append(event)

    def _fitted(self, event: Event, copy: SentItem | None) -> Event:
        changes: Json = {}
        if event.sequence_number is not None and event.sequence_number <= self._sequence_number:
            changes["sequence_number"] = self._sequence_number + 1
        if copy and event.output_index not in (None, copy.output_index):
            changes["output_index"] = copy.output_index
        if self.is_spliced and (shown_id := self.response_id):
            if event.response_id is not None:
                changes["response_id"] = shown_id
            if event.response is not None and event.response.id != shown_id:
                changes["response"] = as_object(event.payload().get("response")) | {"id": shown_id}
        return events.rewrite(event, **changes) if changes else event
