"""The texts of one item as the client has them: the parts of a message or of reasoning, or a call's arguments."""

from dataclasses import dataclass, field

from proxy.wire.codec import Json, as_object, as_text, objects_in
from proxy.wire.events import Event
from proxy.wire.shape.bodies import filled_part
from proxy.wire.shape.defects import Defect
from proxy.wire.shape.kinds import (
    CALL_KINDS,
    CONTENT,
    OUTPUT_TEXT,
    PART_KINDS,
    SUMMARY,
    PartList,
    TextKind,
    text_of_part,
)
from proxy.wire.shape.outbox import Outbox
from proxy.wire.text import GrowingText


@dataclass(eq=False, slots=True)
class Part:
    kind: TextKind
    index: int
    text: GrowingText = field(default_factory=GrowingText)
    """What its deltas have said."""
    final_text: str | None = None
    """Set when its text has ended."""
    is_closed: bool = False
    came_at_the_end: bool = False
    """Whether the proxy wrote its delta."""
    delta_index: int | None = None
    """The index that upstream gave its latest delta."""
    first_delta_end: int = 0
    """How long its text was after the first delta with that index."""

    @property
    def index_is_steady(self) -> bool:
        """Whether two deltas in a row have had the same index. vLLM can give each one a new index."""
        return len(self.text) > self.first_delta_end

    @property
    def place(self) -> Json:
        return {self.kind.part_list.index_field: self.index} if self.kind.part_list else {}

    @property
    def whole_text(self) -> str:
        return self.final_text or self.text.slice()

    def body(self, text: str) -> Json:
        return filled_part({"type": self.kind.part_type}, text)


class Parts:
    """Its `take_` methods write whatever must come before an event, and give the changes that the event needs.

    They give None for an event that is to be left out.
    """

    def __init__(self, outbox: Outbox, item_type: str, place: Json) -> None:
        self.latest: Part | None = None
        """The part of the last delta."""
        self.has_other_deltas = False
        """Whether the item has streamed text in events of a kind that is not known here."""
        self._outbox = outbox
        self._item_type = item_type
        self._place = place
        self._lists: dict[PartList | None, list[Part]] = {CONTENT: [], SUMMARY: [], None: []}
        self._by_given_index: dict[tuple[PartList | None, int | None], Part] = {}

    def take_delta(self, event: Event, kind: TextKind) -> Json | None:
        part = self._find(event, kind.part_list)
        is_too_late = part and part.final_text is not None and (part.came_at_the_end or not kind.part_list)
        if is_too_late:
            return None
        index = _given_index(event, kind.part_list)
        if part is None or not _takes_more(part, kind, index):
            part = self._open(kind, index)
        self.latest = part
        part.text.add(event.delta or "")
        if index != part.delta_index:
            part.delta_index = index
            part.first_delta_end = len(part.text)
        return self._with_place(event, part, {} if event.delta is not None else {"delta": ""})

    def take_text_end(self, event: Event, kind: TextKind) -> Json | None:
        part = self._find(event, kind.part_list)
        if part is None or part.kind is not kind:
            part = self._open(kind, _given_index(event, kind.part_list))
        if part.final_text is not None:
            return None
        given = event.text if kind.field == "text" else event.payload().get(kind.field)
        self._end_text(part, as_text(given))
        return self._with_place(event, part, {} if isinstance(given, str) else {kind.field: part.whole_text})

    def take_opening(self, event: Event, part_list: PartList) -> Json | None:
        given = as_object(event.part)
        kind = self._kind_of(given, part_list)
        index = _given_index(event, part_list)
        earlier = self._by_given_index.get((part_list, index))
        is_open_already = earlier is not None and earlier.kind == kind and earlier.final_text is None
        is_repeated = is_open_already and index is not None
        if kind is None or is_repeated:
            return None
        body = filled_part(given)
        if body.get(kind.field) and kind.item_type == "message":
            body = body | {kind.field: ""}
        return self._with_place(event, self._add(kind, index), {} if body is given else {"part": body})

    def take_closing(self, event: Event, part_list: PartList) -> Json | None:
        given = as_object(event.part)
        kind = self._kind_of(given, part_list)
        part = self._find(event, part_list)
        if part is None and kind:
            part = self._open(kind, _given_index(event, part_list))
        is_stray = part is not None and (part.kind != kind or part.is_closed)
        if part is None or is_stray:
            return None
        self._write_text_end(part, text_of_part(given))
        part.is_closed = True
        body = filled_part(given, part.whole_text)
        return self._with_place(event, part, {} if body is given else {"part": body})

    def take_annotation(self, event: Event) -> Json:
        part = self._find(event, CONTENT) or self._open(OUTPUT_TEXT, event.content_index)
        return self._with_place(event, part, {})

    def close(self, item: Json) -> None:
        """Ends every text as the finished item has it, and gives those that no event has brought."""
        if kind := CALL_KINDS.get(self._item_type):
            has_arguments = self._lists[None] or item[kind.field]
            if has_arguments or self._outbox.is_mended:
                part = self._lists[None][0] if self._lists[None] else self._add(kind, None)
                self._write_text_end(part, item[kind.field], name=item["name"])
            return
        for part_list in (SUMMARY, CONTENT):
            if self._lists[part_list] or item.get(part_list.name):
                self._close_list(part_list, objects_in(item.get(part_list.name)))

    def forget_text(self) -> None:
        """The finished item has it all, so these copies only take up memory."""
        for parts in self._lists.values():
            for part in parts:
                part.text = GrowingText()
                part.final_text = ""

    def streamed_fields(self) -> Json:
        """The fields of the item, as far as its events have brought them."""
        fields: Json = {}
        for part_list, parts in self._lists.items():
            if parts and part_list:
                fields[part_list.name] = [part.body(part.whole_text) for part in parts]
            elif parts:
                fields[parts[0].kind.field] = parts[0].whole_text
        return fields

    @property
    def arguments_have_ended(self) -> bool:
        return any(part.final_text is not None for part in self._lists[None])

    def _close_list(self, part_list: PartList, listed: list[Json]) -> None:
        parts = self._lists[part_list]
        for part in parts:
            if not part.is_closed:
                fits = part.index < len(listed) and listed[part.index].get("type") == part.kind.part_type
                self._write_closing(part, listed[part.index] if fits else part.body(part.whole_text))
        if len(listed) <= len(parts) or not self._wants_deltas():
            return
        # Without indexes, the deltas of several parts have run into one, and must not be given again.
        if sum(len(part.text) for part in parts) > sum(len(text_of_part(body)) for body in listed[: len(parts)]):
            return
        for body in listed[len(parts) :]:
            kind = self._kind_of(body, part_list)
            is_owed = kind and kind.family and (text_of_part(body) or self._outbox.is_mended)
            if kind and is_owed:
                self._write_closing(self._open(kind, None), body)

    def _wants_deltas(self) -> bool:
        """Clients show a message and run a call from the deltas. They do without those of reasoning."""
        if self.has_other_deltas:
            return False
        return self._item_type != "reasoning" or self._outbox.is_mended

    def _kind_of(self, part: Json, part_list: PartList) -> TextKind | None:
        """None for a part that this item cannot hold. One of an unknown type has a place, but no text to mend."""
        part_type = as_text(filled_part(part).get("type"))
        kind = PART_KINDS.get(part_type)
        if kind is None:
            return TextKind("", self._item_type, "", part_list, part_type) if part_type else None
        return kind if kind.item_type == self._item_type and kind.part_list is part_list else None

    def _find(self, event: Event, part_list: PartList | None) -> Part | None:
        index = _given_index(event, part_list)
        parts = self._lists[part_list]
        if index is None and event.delta is None:
            # Servers that close all their parts at the end do so in order.
            is_text_end = event.part is None
            unended = (part for part in parts if (part.final_text is None if is_text_end else not part.is_closed))
            return next(unended, parts[-1] if parts else None)
        if part := self._by_given_index.get((part_list, index)):
            return part
        if parts and _may_continue(parts[-1], event):
            self._by_given_index[part_list, index] = parts[-1]
            return parts[-1]
        return None

    def _add(self, kind: TextKind, given_index: int | None) -> Part:
        parts = self._lists[kind.part_list]
        part = Part(kind, len(parts))
        parts.append(part)
        self._by_given_index[kind.part_list, given_index] = self._by_given_index[kind.part_list, None] = part
        return part

    def _open(self, kind: TextKind, given_index: int | None) -> Part:
        part = self._add(kind, given_index)
        if kind.part_list:
            self._write(Defect.OPENING_EVENTS, f"{kind.part_list.family}.added", part, {"part": part.body("")})
        return part

    def _end_text(self, part: Part, text: str) -> None:
        """Gives one delta for whatever came only at the end."""
        part.final_text = text
        if len(text) <= len(part.text) or not self._wants_deltas():
            return
        if len(part.text):
            is_last = part is self._lists[part.kind.part_list][-1]
            can_be_continued = self._outbox.is_mended and is_last and text.startswith(part.text.slice())
            if not can_be_continued:
                return
        rest = text[len(part.text) :]
        part.came_at_the_end = True
        part.text.add(rest)
        self._write(Defect.DELTAS, f"{part.kind.family}.delta", part, {"delta": rest} | _logprobs(part))

    def _write_text_end(self, part: Part, text: str, **fields: object) -> None:
        if not part.kind.family:
            return
        if part.final_text is not None:
            self._end_text(part, text or part.final_text)
            return
        self._end_text(part, text)
        if self._outbox.is_mended:
            fields = {part.kind.field: part.whole_text} | _logprobs(part) | fields
            self._write(Defect.CLOSING_EVENTS, f"{part.kind.family}.done", part, fields)

    def _write_closing(self, part: Part, body: Json) -> None:
        assert part.kind.part_list
        self._outbox.note(Defect.CLOSING_EVENTS)
        self._write_text_end(part, text_of_part(body))
        part.is_closed = True
        self._write(Defect.CLOSING_EVENTS, f"{part.kind.part_list.family}.done", part, {"part": filled_part(body)})

    def _write(self, defect: Defect, event_type: str, part: Part, fields: Json) -> None:
        self._outbox.write(defect, event_type, self._place | part.place | fields)

    def _with_place(self, event: Event, part: Part, changes: Json) -> Json:
        if changes:
            self._outbox.note(Defect.ITEM_FIELDS)
        if part.kind.part_list and _given_index(event, part.kind.part_list) != part.index:
            self._outbox.note(Defect.INDEXES)
            changes |= part.place
        return changes


def _may_continue(part: Part, event: Event) -> bool:
    """Whether an event with an index that is new may still be of this part, because it is the step that comes next."""
    if part.is_closed:
        return False
    if event.delta is not None:
        return not len(part.text) or (part.final_text is None and not part.index_is_steady)
    return event.part is not None or part.final_text is None


def _given_index(event: Event, part_list: PartList | None) -> int | None:
    if part_list is None:
        return None
    return event.summary_index if part_list is SUMMARY else event.content_index


def _logprobs(part: Part) -> Json:
    return {"logprobs": []} if part.kind is OUTPUT_TEXT else {}


def _takes_more(part: Part, kind: TextKind, index: int | None) -> bool:
    """With no index to say otherwise, a delta that follows the end of a text begins another."""
    has_ended = part.is_closed or (index is None and part.final_text is not None)
    return part.kind is kind and not has_ended
