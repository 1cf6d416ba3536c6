"""What the client has been given, across all the attempts of a turn. Nothing else owns any of it.

Events pass untouched until the proxy has written one, left an item out, or begun another attempt behind
something that the client has. From then on they are fitted into one response: one id, and indexes and sequence
numbers that rise.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import Call, Item, Reasoning
from proxy.guard.open_text import OpenText
from proxy.guard.transport import Transport
from proxy.wire import events, sse
from proxy.wire.codec import Json, as_object, as_text
from proxy.wire.events import Event
from proxy.wire.items import text_part, type_of
from proxy.wire.shape import with_call_id, with_call_status

_KEEP_ALIVE_COMMENT = sse.comment(b"keep-alive")
# Clients build these up in lists that the writer does not follow, so a snapshot would take entries away from them.
_NOT_IN_A_SNAPSHOT = ("shell_call", "shell_call_output")


@dataclass(slots=True)
class SentItem:
    """An item as the client knows it."""

    body: Json
    output_index: int
    open_text: OpenText | None
    """Set while a message or reasoning is open."""
    text_end: int = 0
    done: bool = False
    closed_by_proxy: bool = False

    @property
    def body_so_far(self) -> Json:
        return self.open_text.body_so_far(self.body) if self.open_text else self.body


class ResponseWriter:
    def __init__(self, transport: Transport) -> None:
        self.items: dict[Item, SentItem] = {}
        self.envelope: Event | None = None
        """The `response.created` that the client has."""
        self.has_begun = False
        """Whether anything at all has been taken for the client, if only a comment."""
        self.event_count = 0
        """How many events have gone through `take`, or are waiting for it."""
        self.is_spliced = False
        """Whether the response holds events of more than one attempt."""
        self.is_edited = False
        """Whether upstream's indexes and sequence numbers may no longer fit what the client has."""
        self._transport = transport
        self._outbox: list[bytes] = []
        self._sequence_number = -1
        self._next_index = 0

    @property
    def response_id(self) -> str:
        return as_text(self.envelope.response.id) if self.envelope and self.envelope.response else ""

    def take(self) -> list[bytes]:
        """The frames that have been written since the last call, to be sent."""
        taken = self._outbox
        self._outbox = []
        if taken:
            self.has_begun = True
        return taken

    def begin_attempt(self) -> None:
        if self.envelope or self.items:
            self.is_spliced = True
            self.is_edited = True

    def expect_gaps(self) -> None:
        """Some of this attempt's items will be left out."""
        self.is_edited = True

    def admit(self, event: Event, item: Item | None = None, text_end: int = 0) -> None:
        """Gives the client an event that the guards have released."""
        sent = None
        if isinstance(item, Call) and event.type == events.ITEM_DONE:
            event = _with_status(event)
        elif isinstance(item, Call) and event.type == events.ITEM_ADDED:
            event = _with_last_call_id(event, item.body)
        if item:
            sent = self.items.get(item) or self._begin_item(item, event.output_index)
            sent.text_end = text_end
        elif self.is_spliced and event.type in events.ENVELOPE:
            return
        self._send(self._fitted(event, sent) if self.is_edited else event, sent)

    def admit_deltas(self, deltas: Sequence[Event], item: Item, text: str) -> None:
        """`admit` for a run of deltas that continue the last one, need no fitting, and together hold this text."""
        sent = self.items[item]
        last = deltas[-1]
        assert sent.open_text
        sent.text_end = item.text_end
        sent.open_text.add(last, text)
        if last.sequence_number is not None:
            self._sequence_number = last.sequence_number
        self.event_count += len(deltas)
        for delta in deltas:
            self._outbox.append(delta.frame or self._transport.to_frame(delta))

    def write(self, kind: str, fields: Json, item: Item | None = None) -> None:
        """Give the client an event of the proxy's own."""
        self.is_edited = True
        sent = self.items[item] if item else None
        self._send(events.write(kind, sequence_number=self._sequence_number + 1, **fields), sent)

    def write_message(self, item: Item, body: Json) -> None:
        """Give the client a whole message that upstream did not stream like this."""
        opening = body | {"status": "in_progress", "content": []}
        sent = self._begin_item(item, None)
        sent.open_text = OpenText()
        self.write(events.ITEM_ADDED, {"output_index": sent.output_index, "item": opening}, item)
        self.write_in_part(item, events.PART_ADDED, 0, {"part": text_part("")})
        self.write_text(item, "".join(part["text"] for part in body["content"]))
        self.close(item)

    def write_text(self, item: Item, text: str, content_index: int = 0, logprobs: Sequence[Json] = ()) -> None:
        """Add to a message that the client has open."""
        sent = self.items[item]
        if text and sent.open_text:
            self.write_in_part(item, events.TEXT_DELTA, content_index, {"delta": text, "logprobs": logprobs})
            sent.text_end += len(text)

    def write_in_part(self, item: Item, kind: str, content_index: int, fields: Json) -> None:
        sent = self.items[item]
        place = {"item_id": sent.body.get("id"), "output_index": sent.output_index, "content_index": content_index}
        self.write(kind, place | fields, item)

    def close(self, item: Item, status: str = "completed") -> None:
        """End an open message, or open reasoning, with the text that the client has."""
        sent = self.items[item]
        if sent.open_text is None:
            return
        for kind, fields in sent.open_text.closing_events(sent.body, sent.output_index, status):
            self.write(kind, fields, item)
        sent.closed_by_proxy = True

    def send_heartbeat(self) -> None:
        """An event where there can be one, since comments reset neither Codex's timer nor LangChain's.

        Over HTTP it is `response.in_progress`, because strict clients crash on `keepalive`. openai-node goes on from
        the response in that event, so the snapshot must hold all that the client has.
        """
        number = max(self._sequence_number, 0)
        open_types = {type_of(sent.body) for sent in self.items.values() if not sent.done}
        if self._transport.fails_in_one_frame:
            # Every client of a socket takes this one, even while `response.created` is held.
            self._queue(events.write(events.KEEPALIVE, sequence_number=number))
        elif self.envelope and open_types.isdisjoint(_NOT_IN_A_SNAPSHOT):
            response = self.snapshot("in_progress") | {"output": [sent.body_so_far for sent in self.items.values()]}
            self._queue(events.write(events.IN_PROGRESS, sequence_number=number, response=response))
        else:
            self.send_comment()

    def send_comment(self) -> None:
        self._outbox.append(_KEEP_ALIVE_COMMENT)

    def snapshot(self, status: str) -> Json:
        known = as_object(self.envelope.payload().get("response")) if self.envelope else {"object": "response"}
        return known | {"status": status, "output": [sent.body for sent in self.items.values() if sent.done]}

    def _begin_item(self, item: Item, upstreams_index: int | None) -> SentItem:
        index = self._next_index if self.is_edited or upstreams_index is None else upstreams_index
        self._next_index = max(self._next_index, index + 1)
        has_text = isinstance(item, AssistantMessage | Reasoning)
        sent = self.items[item] = SentItem(item.body, index, OpenText() if has_text else None)
        return sent

    def _send(self, event: Event, sent: SentItem | None) -> None:
        if sent is None:
            if self.envelope is None and event.type == events.CREATED:
                self.envelope = event
        elif event.item is not None:
            sent.body = event.item
            if event.type == events.ITEM_DONE:
                sent.done = True
                sent.open_text = None
        elif sent.open_text:
            sent.open_text.take(event)
        if event.sequence_number is not None:
            self._sequence_number = event.sequence_number
        self._queue(event)

    def _queue(self, event: Event) -> None:
        if event.type != events.COMMENT:
            self.event_count += 1
        self._outbox.append(self._transport.to_frame(event))

    def _fitted(self, event: Event, sent: SentItem | None) -> Event:
        changes: Json = {}
        if event.sequence_number is not None and event.sequence_number <= self._sequence_number:
            changes["sequence_number"] = self._sequence_number + 1
        if sent and event.output_index not in (None, sent.output_index):
            changes["output_index"] = sent.output_index
        if self.is_spliced and (shown_id := self.response_id):
            if event.response_id is not None:
                changes["response_id"] = shown_id
            if event.response is not None and event.response.id != shown_id:
                changes["response"] = as_object(event.payload().get("response")) | {"id": shown_id}
        return events.rewrite(event, **changes) if changes else event


def _with_status(end_of_call: Event) -> Event:
    """Only a whole call is released, so one that has no status can now be called completed."""
    call = as_object(end_of_call.item)
    completed = with_call_status(call)
    return end_of_call if completed is call else events.rewrite(end_of_call, item=completed)


def _with_last_call_id(opening: Event, call: Json) -> Event:
    """The call was held, so its opening can have the `call_id` that it ended with."""
    given = as_object(opening.item)
    steadied = with_call_id(given, call)
    return opening if steadied is given else events.rewrite(opening, item=steadied)
