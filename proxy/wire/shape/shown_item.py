"""One item as the client has it: opened once, in one place and under one id, and closed once."""

from proxy.wire import events
from proxy.wire.codec import Json, as_text
from proxy.wire.events import Event
from proxy.wire.shape.bodies import emptied_item, filled_item, lacks_call_status
from proxy.wire.shape.defects import Defect
from proxy.wire.shape.ids import Ids
from proxy.wire.shape.kinds import CALL_KINDS, ID_PREFIXES, KNOWN_TYPES, PART_EVENTS, TEXT_EVENTS, text_of
from proxy.wire.shape.outbox import Outbox
from proxy.wire.shape.parts import Parts
from proxy.wire.shape.routing import UpstreamItem


class ShownItem:
    def __init__(self, source: UpstreamItem, index: int, outbox: Outbox, ids: Ids) -> None:
        self.source = source
        self.index = index
        self.body: Json = {}
        """The body as it was opened, and later as it was closed."""
        self.is_closed = False
        self._outbox = outbox
        self._ids = ids
        self._identity = _identity_of(source, ids)
        self.parts = Parts(outbox, source.type, {"item_id": self._identity.get("id"), "output_index": index})

    def open(self, event: Event | None) -> None:
        """With upstream's `output_item.added`, or else with one that is made of what is known."""
        source = self.source
        given = source.opening or _opening_from(source)
        body = given
        is_call = source.type in CALL_KINDS
        is_streamed_call = is_call and source.opening and source.has_deltas
        if not is_streamed_call:
            body = emptied_item(source.type, body)
        lacks_its_name = is_call and not body.get("name")
        if lacks_its_name and source.final:
            body = body | {"name": source.final.get("name")}
        body = filled_item(source.type, body, {"status": "in_progress"})
        if event and body is not given:
            self._outbox.note(Defect.ITEM_FIELDS)
        self.body = self._with_identity(body)
        self._send_body(events.ITEM_ADDED, event, Defect.OPENING_EVENTS)

    def take(self, event: Event) -> None:
        """For an event between the item's opening and its end."""
        changes = self._changes_to(event)
        if changes is None:
            self._outbox.note(Defect.STRAY_EVENTS)
            return
        if event.output_index != self.index:
            self._outbox.note(Defect.INDEXES)
            changes["output_index"] = self.index
        shown_id = self._identity.get("id")
        needs_id = event.item_id is not None or event.type in TEXT_EVENTS or event.type in PART_EVENTS
        has_wrong_id = needs_id and event.item_id != shown_id
        if shown_id and has_wrong_id:
            self._outbox.note(Defect.IDS)
            changes["item_id"] = shown_id
        self._outbox.forward(event, changes)

    def close(self, given: Json, event: Event | None, status: str) -> None:
        """With upstream's `output_item.done`, if there is one. `status` is for a message that has none."""
        body = self._filled(given, {"status": status})
        if self.source.type in KNOWN_TYPES:
            self.parts.close(body)
            self.parts.forget_text()
        # Upstream expects the call's output under the `call_id` that it gave last.
        call_id = as_text(body.get("call_id"))
        if call_id and call_id != self._identity.get("call_id", call_id):
            self._outbox.note(Defect.IDS)
            self._identity["call_id"] = call_id
        self.body = body if _is_bound_to_its_id(body) else self._with_identity(body)
        self.is_closed = True
        self._send_body(events.ITEM_DONE, event, Defect.CLOSING_EVENTS)

    def as_streamed(self) -> Json:
        """The finished item, where upstream gives none. The opening's status and encrypted content are outdated."""
        opening = self.body | (self.source.opening or {})
        kept = {name: value for name, value in opening.items() if name not in ("status", "encrypted_content")}
        return kept | self.parts.streamed_fields()

    def as_listed(self, entry: Json) -> Json:
        """Its entry in the final `output`."""
        if entry == self.body:
            return entry
        if not self.is_closed:
            return self._with_identity(self._filled(entry, {"status": "incomplete"}))
        if _is_bound_to_its_id(entry) and entry.get("id") != self.body.get("id"):
            if not _is_bound_to_its_id(self.body):
                return self._filled(entry, self.body)
            self._outbox.note(Defect.IDS)
            self._ids.note_real(self.body["id"], entry["id"])
            return self.body
        entry = self._filled(entry, self.body)
        # A stored response knows a call by the `call_id` that it lists, so a client that reads that one must keep it.
        has_new_call_id = entry.get("call_id") not in (None, "", self.body.get("call_id"))
        if has_new_call_id or _is_bound_to_its_id(entry):
            return entry
        return self._with_identity(entry)

    def _changes_to(self, event: Event) -> Json | None:
        """None if the event is to be left out."""
        parts = self.parts
        if self.source.type not in KNOWN_TYPES:
            return {}
        if self.is_closed:
            return self._changes_to_late(event)
        if kind := TEXT_EVENTS.get(event.type):
            return parts.take_delta(event, kind) if event.type.endswith(".delta") else parts.take_text_end(event, kind)
        if part_list := PART_EVENTS.get(event.type):
            is_opening = event.type.endswith(".added")
            return parts.take_opening(event, part_list) if is_opening else parts.take_closing(event, part_list)
        if event.type == events.ANNOTATION_ADDED and self.source.type == "message":
            return parts.take_annotation(event)
        parts.has_other_deltas |= bool(event.delta)
        return {}

    def _changes_to_late(self, event: Event) -> Json | None:
        """The item's end has said it all, unless this is more of a text that was streaming."""
        part = self.parts.latest if event.type == events.TEXT_DELTA else None
        if part and not part.came_at_the_end:
            return part.place if event.content_index != part.index else {}
        return None if event.type in TEXT_EVENTS or event.type in PART_EVENTS else {}

    def _filled(self, given: Json, known: Json) -> Json:
        body = filled_item(self.source.type, given, self.body | known)
        has_lost_its_text = self.source.has_deltas and not text_of(given)
        if body is not given or has_lost_its_text:
            streamed = {} if self.is_closed else self.parts.streamed_fields()
            body = filled_item(self.source.type, given, self.body | streamed | known)
        if body is not given or lacks_call_status(body):
            self._outbox.note(Defect.ITEM_FIELDS)
        return body

    def _with_identity(self, body: Json) -> Json:
        is_required = self.source.type in KNOWN_TYPES
        if self._identity:
            self._ids.note_real(self._identity["id"], body.get("id"))
        for name, shown in self._identity.items():
            must_be_steady = is_required or self._outbox.is_mended
            if must_be_steady and body.get(name) != shown:
                self._outbox.note(Defect.IDS)
                body = body | {name: shown}
        return body

    def _send_body(self, event_type: str, event: Event | None, defect: Defect) -> None:
        if event is None:
            self._outbox.write(defect, event_type, {"output_index": self.index, "item": self.body})
            return
        changes: Json = {} if self.body is event.item else {"item": self.body}
        if event.output_index != self.index:
            self._outbox.note(Defect.INDEXES)
            changes["output_index"] = self.index
        self._outbox.forward(event, changes)


def _identity_of(source: UpstreamItem, ids: Ids) -> dict[str, str]:
    """The `id` and, for a call, the `call_id` that the client is to know the item by."""
    opening = source.opening or {}
    final = source.final or {}
    first_id = as_text(opening.get("id"))
    last_id = as_text(final.get("id"))
    prefers_last = source.type == "reasoning" or _is_bound_to_its_id(final)
    wanted = (last_id or first_id) if prefers_last else (first_id or last_id)
    if source.type not in KNOWN_TYPES:
        return {"id": wanted or source.id} if wanted or source.id else {}
    if source.type not in CALL_KINDS:
        return {"id": ids.claim(wanted or source.id, ID_PREFIXES[source.type])}
    # A call's deltas may name it by its `call_id`, so only the item itself can give its `id`.
    item_id = ids.claim(wanted, ID_PREFIXES[source.type])
    return {"id": item_id, "call_id": as_text(final.get("call_id")) or as_text(opening.get("call_id")) or item_id}


def _opening_from(source: UpstreamItem) -> Json:
    opening = {"type": source.type} | (source.final or {})
    if source.type == "reasoning":
        opening.pop("encrypted_content", None)
        opening |= {name: [] for name in ("summary", "content") if opening.get(name)}
    return opening | {"status": "in_progress"} if "status" in opening else opening


def _is_bound_to_its_id(body: Json) -> bool:
    """Upstream will take it back, or an answer to it, only with this id."""
    return bool(body.get("id")) and bool(body.get("encrypted_content") or body.get("type") == "mcp_approval_request")
