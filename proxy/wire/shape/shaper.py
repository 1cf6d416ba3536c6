"""The step itself: upstream's events go in, and those of a well-formed stream come out."""

from collections.abc import Iterator

from proxy.wire import events, sse
from proxy.wire.codec import Bytes, Json, as_object, objects_in, read_object
from proxy.wire.events import Event, Response
from proxy.wire.reasons import Reason
from proxy.wire.shape.defects import Defect
from proxy.wire.shape.envelope import Envelope, status_of
from proxy.wire.shape.ids import Ids
from proxy.wire.shape.kinds import TEXT_EVENTS
from proxy.wire.shape.listing import match_listing
from proxy.wire.shape.outbox import Outbox
from proxy.wire.shape.output import Output
from proxy.wire.shape.routing import Router, UpstreamItem
from proxy.wire.shape.waiting import Waiting
from proxy.wire.text import GrowingText

_RIGHT_NAMES = {"response.reasoning_part.added": events.PART_ADDED, "response.reasoning_part.done": events.PART_DONE}
# How many times its own size an event takes once it is parsed.
_PARSED_SIZE = 5


class Shaper:
    def __init__(
        self,
        *,
        model: str,
        now: int,
        seed: str,
        most_held_bytes: int,
        on_socket: bool = False,
        reasoning_is_live: bool = False,
    ) -> None:
        """`model` and `now` stand in for a response's own. `seed` goes into minted ids, and must be new each time."""
        self._outbox = Outbox()
        self._ids = Ids(seed)
        self._router = Router()
        self._envelope = Envelope(self._outbox, self._ids, model, now)
        self._output = Output(self._outbox, self._ids)
        self._waiting = Waiting(self._router, self._envelope, self._output.shown, reasoning_is_live=reasoning_is_live)
        self._most_held_bytes = most_held_bytes
        self._on_socket = on_socket
        self._has_ended = False
        # The place and the text of the last event, if that was a delta which needed nothing.
        self._flowing_place: object = None
        self._flowing_text = GrowingText()

    @property
    def defects(self) -> list[Defect]:
        """The kinds that have been mended so far."""
        return sorted(self._outbox.defects)

    @property
    def response_id(self) -> str:
        """Upstream's own latest id for the response. Empty if it has given none."""
        return self._envelope.real_id

    @property
    def real_ids(self) -> dict[str, str]:
        """Upstream's last id for each item that the client knows by another."""
        return self._ids.real

    @property
    def memory(self) -> int:
        """The bytes that the events which are waiting take up."""
        return _PARSED_SIZE * self._waiting.size

    def feed(self, read: list[Event]) -> list[Event]:
        self._outbox.events = []
        rest = iter(read)
        while event := self._pass_flowing_deltas(rest):
            self._take(event)
        return self._outbox.events

    def flush(self) -> list[Event]:
        """The stream has broken off. Gives what was waiting, so that the guards see what is lost. Closes nothing."""
        self._outbox.events = []
        self._release(everything=True)
        return self._outbox.events

    def stream_of(self, body: Bytes) -> list[Event] | None:
        """For a JSON reply to a streaming request. None if it is not a response that has ended."""
        response = events.read_response(body)
        if response is None or not isinstance(response.output, list):
            return None
        ending = events.ENDING_BY_STATUS.get(status_of(response))
        if ending is None:
            return None
        self._outbox.note(Defect.JSON_REPLY)
        shaped = self.feed([events.write(ending, response=read_object(body))])
        # That every other event was missing goes without saying.
        self._outbox.defects -= {Defect.OPENING_EVENTS, Defect.CLOSING_EVENTS, Defect.DELTAS, Defect.SEQUENCE_NUMBERS}
        return shaped

    def _pass_flowing_deltas(self, rest: Iterator[Event]) -> Event | None:
        """The short way for nearly every token: more deltas in the same place. Gives the first other event."""
        outbox, place = self._outbox, self._flowing_place
        if place is None:
            return next(rest, None)
        shaped, last_number = outbox.events, outbox.last_number
        text = ""
        other = None
        for event in rest:
            number = event.sequence_number
            is_next = event.place() == place and (number is None or number > last_number)
            if not (is_next and event.delta):
                other = event
                break
            text += event.delta
            last_number = number or last_number
            shaped.append(event)
        outbox.last_number = last_number
        self._flowing_text.add(text)
        return other

    def _take(self, event: Event) -> None:
        if self._flowing_place is not None:
            self._flowing_place = None
            self._flowing_text = GrowingText()
        if right_name := _RIGHT_NAMES.get(event.type):
            self._outbox.note(Defect.EVENT_NAMES)
            event = events.rewrite(event, type=right_name)
        if self._has_ended:
            self._show_other(event)
        elif event.type in events.TERMINAL:
            self._end(event)
        elif event.type in events.ERRORS or event.type == events.DONE_MARKER:
            self._release(everything=True)
            self._outbox.forward(event)
        else:
            item = None if event.type in events.ENVELOPE else self._router.route(event)
            self._waiting.add(event, item)
            self._release(everything=self._waiting.size > self._most_held_bytes)
            if item and event.delta:
                self._note_flow(event, item)

    def _note_flow(self, delta: Event, source: UpstreamItem) -> None:
        sent = self._outbox.events
        passed_unchanged = sent and sent[-1] is delta
        if not passed_unchanged or delta.type not in TEXT_EVENTS:
            return
        if part := self._output.shown[source].parts.latest:
            self._flowing_place = delta.place()
            self._flowing_text = part.text

    def _release(self, *, everything: bool) -> None:
        for event, item in self._waiting.release(everything=everything):
            if item:
                self._envelope.open(event)
                self._output.take(event, item)
            else:
                self._show_other(event)

    def _show_other(self, event: Event) -> None:
        """For an event of no item, and for any that follows the ending."""
        if self._is_ping(event):
            self._outbox.note(Defect.PINGS)
            if not self._on_socket:
                self._outbox.forward(Event(events.COMMENT, frame=sse.comment(b"ping")))
        elif self._is_stray(event):
            self._outbox.note(Defect.STRAY_EVENTS)
        elif event.type in events.ENVELOPE:
            self._envelope.forward(event, self._empty_list_for(event.response))
        else:
            self._outbox.forward(event)

    def _is_ping(self, event: Event) -> bool:
        if event.type == events.KEEPALIVE:
            # OpenAI sends this one itself, but over HTTP never before the response has opened.
            return not self._on_socket and (self._outbox.is_mended or not self._envelope.id)
        return event.type in events.PINGS or (event.type == events.IN_PROGRESS and event.response is None)

    def _is_stray(self, event: Event) -> bool:
        """More of a response that has ended, a second opening of one, or the opening or end of a null item."""
        if self._has_ended:
            return event.type.startswith("response.") and (event.response is not None or event.is_of_an_item)
        if event.type == events.CREATED:
            return bool(self._envelope.id)
        return event.type in (events.ITEM_ADDED, events.ITEM_DONE)

    def _end(self, event: Event) -> None:
        self._has_ended = True
        response = event.response or Response()
        says_it_all = event.type in (events.FAILED, events.INCOMPLETE)
        status = event.type.removeprefix("response.") if says_it_all else status_of(response)
        is_completed = status not in ("incomplete", "cancelled", "failed")
        if not is_completed:
            self._output.cut_item = self._router.latest
        if status != "failed":
            self._envelope.open(event)
            self._envelope.forward(event, self._finish_items(response, is_completed=is_completed))
            return
        self._release(everything=True)
        if self._on_socket and not self._envelope.id:
            self._outbox.forward(event)  # on a socket, one frame may be the whole of a failure
        else:
            self._envelope.forward(event, self._empty_list_for(response))

    def _finish_items(self, response: Response, *, is_completed: bool) -> list[Json] | None:
        """The final `output`, or None if upstream's stands."""
        entries = objects_in(response.output)
        streamed = {item: self._output.body_of(item) for item in self._router.items}
        listing = list(zip(entries, match_listing(entries, streamed), strict=True))
        for entry, item in listing:
            if item and item.final is None:
                item.final = entry
        self._release(everything=True)
        is_at_the_limit = as_object(response.incomplete_details).get("reason") == Reason.MAX_OUTPUT_TOKENS
        output = self._output.finish(listing, is_completed=is_completed, is_at_the_limit=is_at_the_limit)
        if output != entries:
            return output
        # The guards fill an empty `output` with the items that they let through.
        has_items = any(item.is_closed for item in self._output.shown.values())
        return None if has_items else self._empty_list_for(response)

    def _empty_list_for(self, response: Response | None) -> list[Json] | None:
        """What stands in for a response's `output`, if it has none."""
        if response and isinstance(response.output, list):
            return None
        self._outbox.note(Defect.RESPONSE_FIELDS)
        return []
