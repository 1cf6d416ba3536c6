"""The items that the client has, and how the end of the response finishes them."""

from proxy.wire import events
from proxy.wire.codec import Json
from proxy.wire.events import Event
from proxy.wire.items import is_client_call, type_of
from proxy.wire.shape.defects import Defect
from proxy.wire.shape.ids import Ids
from proxy.wire.shape.kinds import CALL_KINDS, KNOWN_TYPES, text_of
from proxy.wire.shape.outbox import Outbox
from proxy.wire.shape.routing import UpstreamItem
from proxy.wire.shape.shown_item import ShownItem

Listing = list[tuple[Json, UpstreamItem | None]]
"""The entries of the final `output`, each with its item if that was streamed."""


class Output:
    def __init__(self, outbox: Outbox, ids: Ids) -> None:
        self.shown: dict[UpstreamItem, ShownItem] = {}
        self.cut_item: UpstreamItem | None = None
        """The last item of a response that is known to be unfinished."""
        self._outbox = outbox
        self._ids = ids
        self._indexes: set[int] = set()
        self._next_index = 0

    def take(self, event: Event, source: UpstreamItem) -> None:
        item = self.shown.get(source)
        is_opening = event.type == events.ITEM_ADDED
        if item is None:
            item = self._open(source, event if is_opening else None)
            if is_opening:
                return
        is_end = event.type == events.ITEM_DONE
        is_repeat = is_opening or (is_end and item.is_closed)
        if is_repeat:
            self._outbox.note(Defect.STRAY_EVENTS)
        elif is_end:
            self._close(item, event.item or {}, event)
        else:
            item.take(event)

    def finish(self, listing: Listing, *, is_completed: bool, is_at_the_limit: bool) -> list[Json]:
        """Closes and delivers what the response lists, and gives the `output` that fits what the client then has."""
        was_streamed = [source for _, source in listing if source]
        unlisted = self._unlisted(set(was_streamed))
        has_all_text = self._has_all_text(listing, unlisted)
        # A response that was interrupted or filtered may leave its items open, as OpenAI's can.
        owes_ends = is_completed or is_at_the_limit
        if any(self._is_owed(entry, source, owes_ends=owes_ends) for entry, source in listing):
            self._outbox.note(Defect.CLOSING_EVENTS)
        if is_completed:
            self._close_as_streamed(unlisted, lists_nothing=not listing)
        entries: list[tuple[ShownItem | None, Json]] = []
        for entry, source in listing:
            is_repeat = has_all_text and _is_text(entry)
            item = self._finish_listed(entry, source, is_repeat=is_repeat)
            entries.append((item, item.as_listed(entry) if item else entry))
        if listing and is_completed:
            entries += self._left_out(unlisted, has_all_text=has_all_text)
        if self._outbox.is_mended and len(was_streamed) == len(listing):
            entries.sort(key=lambda pair: pair[0].index if pair[0] else 0)
        return [entry for _, entry in entries]

    def body_of(self, source: UpstreamItem) -> Json:
        """The most that is known of an item."""
        if source.final and "type" in source.final:
            return source.final
        item = self.shown.get(source)
        body = source.final or (item.as_streamed() if item else source.opening) or {}
        return {"id": source.id} | body | {"type": source.type}

    def _open(self, source: UpstreamItem, event: Event | None) -> ShownItem:
        displaced = self.shown.get(source.displaced) if source.displaced and source.type in CALL_KINDS else None
        owed_end = displaced.source.final if displaced and not displaced.is_closed else None
        if displaced and owed_end:
            self._close(displaced, owed_end, None)
        item = self.shown[source] = ShownItem(source, self._claim_index(source.index), self._outbox, self._ids)
        item.open(event)
        return item

    def _close(self, item: ShownItem, body: Json, event: Event | None) -> None:
        item.close(body, event, "incomplete" if item.source is self.cut_item else "completed")

    def _claim_index(self, index: int | None) -> int:
        may_stand = index is not None and index >= 0 and index not in self._indexes and not self._outbox.is_mended
        if index is None or not may_stand:
            index = self._next_index
        self._indexes.add(index)
        self._next_index = max(self._next_index, index + 1)
        return index

    def _unlisted(self, listed: set[UpstreamItem]) -> list[ShownItem]:
        return [item for source, item in self.shown.items() if source not in listed and source.type in KNOWN_TYPES]

    def _has_all_text(self, listing: Listing, unlisted: list[ShownItem]) -> bool:
        """Whether the messages say the same in the stream as in the listing, though they are divided in another way."""
        if not unlisted and all(source for _, source in listing):
            return True
        streamed = [self.body_of(source) for source in self.shown if source.type == "message"]
        listed = [entry for entry, _ in listing if type_of(entry) == "message"]
        return "".join(map(text_of, streamed)) == "".join(map(text_of, listed))

    def _is_owed(self, entry: Json, source: UpstreamItem | None, *, owes_ends: bool) -> bool:
        """Whether the client lacks an item, or its end. It can do without those of a hosted tool."""
        has_enough = source and (self.shown[source].is_closed or not owes_ends)
        if has_enough:
            return False
        return type_of(entry) in KNOWN_TYPES or is_client_call(entry)

    def _finish_listed(self, entry: Json, source: UpstreamItem | None, *, is_repeat: bool) -> ShownItem | None:
        if source:
            item = self.shown[source]
        elif self._outbox.is_mended and not is_repeat:
            item = self._open(UpstreamItem(type_of(entry), final=entry), None)
        else:
            return None
        # The call that was being written when the response stopped is cut, whatever the listing calls it.
        is_cut_call = item.source is self.cut_item and is_client_call(entry)
        lacks_its_end = not (item.is_closed or is_cut_call)
        if self._outbox.is_mended and lacks_its_end:
            self._close(item, entry, None)
        return item

    def _close_as_streamed(self, unlisted: list[ShownItem], *, lists_nothing: bool) -> None:
        """A completed response has no more text to come. A call also needs upstream's word that it has ended."""
        for item in unlisted:
            if item.is_closed:
                continue
            is_whole_call = lists_nothing and item.parts.arguments_have_ended and bool(item.body.get("name"))
            if item.source.type not in CALL_KINDS or is_whole_call:
                self._close(item, item.as_streamed(), None)

    def _left_out(self, unlisted: list[ShownItem], *, has_all_text: bool) -> list[tuple[ShownItem | None, Json]]:
        closed = [item for item in unlisted if item.is_closed]
        missing = [item for item in closed if not (has_all_text and _is_text(item.body))]
        if missing:
            self._outbox.note(Defect.FINAL_OUTPUT)
        return [(item, item.body) for item in missing]


def _is_text(item: Json) -> bool:
    return type_of(item) == "message" and bool(text_of(item))
