"""A stream that a fault may strike."""

from proxy.upstream.errors import Cut, UpstreamError
from proxy.upstream.faults.fault import AT_THE_LIMIT, CUT_MESSAGE, Fault, cut_off, first_half, may_have_acted
from proxy.upstream.faults.replies import FaultyReply
from proxy.upstream.interface import Reply
from proxy.wire import events
from proxy.wire.codec import Json, as_object, encode
from proxy.wire.events import Event
from proxy.wire.items import is_client_call, text_part

# A streamed text is cut at half of its length, or at half of this if it is longer.
_LOOKAHEAD_CHARS = 160


class FaultyStream(FaultyReply):
    """It passes events as they come, and holds back only the deltas among which it is about to cut."""

    def __init__(self, reply: Reply, fault: Fault) -> None:
        super().__init__(reply, fault)
        self._is_spared = False
        """Whether the rest of the stream passes untouched."""
        self._end: UpstreamError | None = None
        """What the next read raises."""
        self._response: Json = {}
        self._done_items: list[Json] = []
        self._latest_item: Json = {}
        self._held_deltas: list[Event] = []

    async def read_events(self) -> list[Event]:
        if self._end:
            raise self._end
        try:
            read = await self._reply.read_events()
        except UpstreamError as error:
            self._end = error
            return self._held_deltas
        passed: list[Event] = []
        for event in read:
            self._is_spared |= _rules_out_a_drill(event)
            if not self._is_spared and self._strikes_before(event):
                if self._fault.claim():
                    return passed + self._strike(event)
                self._is_spared = True
            passed += self._pass_or_hold(event)
        return passed

    def _strikes_before(self, event: Event) -> bool:
        if self._held_deltas:
            return not self._continues_held_text(event) or len(self._held_text()) >= _LOOKAHEAD_CHARS
        if not event.item or not self._fault.fits(event.item):
            return False
        ends_a_call_with_no_deltas = event.type == events.ITEM_DONE and is_client_call(event.item)
        return self._fault.name == "leak" or ends_a_call_with_no_deltas

    def _continues_held_text(self, event: Event) -> bool:
        first = self._held_deltas[0]
        is_of_same_text = event.type == first.type and event.output_index == first.output_index
        return is_of_same_text and bool(event.delta)

    def _pass_or_hold(self, event: Event) -> list[Event]:
        """The events that may now leave."""
        if not self._is_spared:
            self._follow(event)
            if event.delta and self._fault.fits(self._latest_item):
                self._held_deltas.append(event)
                return []
        released = [*self._held_deltas, event]
        self._held_deltas = []
        return released

    def _follow(self, event: Event) -> None:
        """Notes what a made-up ending has to repeat."""
        if event.type in events.ENVELOPE:
            self._response = as_object(event.payload().get("response"))
        if event.item:
            self._latest_item = event.item
            if event.type == events.ITEM_DONE:
                self._done_items.append(event.item)

    def _held_text(self) -> str:
        return "".join(event.delta or "" for event in self._held_deltas)

    def _strike(self, event: Event) -> list[Event]:
        """Ends the stream. The result takes the place of the held deltas, this event and all that would follow."""
        self._has_struck = True
        self._end = Cut(CUT_MESSAGE)
        self._reply.close()
        written: list[Json] = []
        if self._held_deltas:
            first = self._held_deltas[0]
            item = self._latest_item
            written.append(first.payload() | {"type": first.type, "delta": first_half(self._held_text())})
        else:
            first = event
            item = as_object(event.item)
        written += self._made_up_ending(item, first.output_index)
        if first.sequence_number is not None:
            written = [fields | {"sequence_number": at} for at, fields in enumerate(written, first.sequence_number)]
        return [events.read(encode(fields | self._fault.lane)) for fields in written]

    def _made_up_ending(self, item: Json, output_index: int | None) -> list[Json]:
        """A cut has none."""
        place = {} if output_index is None else {"output_index": output_index}
        if self._fault.name == "limit":
            call = cut_off(item, self._held_text())
            done = {"type": events.ITEM_DONE, **place, "item": call}
            return [done, self._terminal_event(events.INCOMPLETE, call, AT_THE_LIMIT)]
        if self._fault.name == "leak":
            leak = self._fault.leaked_call()
            message = [fields | place for fields in _message_events(leak)]
            return [*message, self._terminal_event(events.COMPLETED, leak, {"status": "completed"})]
        return []

    def _terminal_event(self, kind: str, last_item: Json, fields: Json) -> Json:
        return {"type": kind, "response": self._response | fields | {"output": [*self._done_items, last_item]}}


def _rules_out_a_drill(event: Event) -> bool:
    """The turn has a real failure, or can no longer be retried."""
    return event.type in events.FAILURES or bool(event.item and may_have_acted(event.item))


def _message_events(item: Json) -> list[Json]:
    part = item["content"][0]
    place = {"item_id": item["id"], "content_index": 0}
    return [
        {"type": events.ITEM_ADDED, "item": item | {"status": "in_progress", "content": []}},
        {"type": events.PART_ADDED, **place, "part": text_part("")},
        {"type": events.TEXT_DELTA, **place, "delta": part["text"], "logprobs": []},
        {"type": events.TEXT_DONE, **place, "text": part["text"], "logprobs": []},
        {"type": events.PART_DONE, **place, "part": part},
        {"type": events.ITEM_DONE, "item": item},
    ]
