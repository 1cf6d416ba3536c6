"""Stream events: the few fields that the proxy reads, beside the frame that they came in."""

from typing import Any

import msgspec

from proxy.wire import sse
from proxy.wire.codec import Json, Reader, encode, read_object

CREATED = "response.created"
IN_PROGRESS = "response.in_progress"
COMPLETED = "response.completed"
INCOMPLETE = "response.incomplete"
FAILED = "response.failed"
ERROR = "error"
ITEM_ADDED = "response.output_item.added"
ITEM_DONE = "response.output_item.done"
PART_ADDED = "response.content_part.added"
PART_DONE = "response.content_part.done"
TEXT_DELTA = "response.output_text.delta"
TEXT_DONE = "response.output_text.done"
REFUSAL_DELTA = "response.refusal.delta"

# Frames that are not events get a type that no event has.
COMMENT = ":comment"
DONE_MARKER = ":done"
UNREADABLE = ":unreadable"

ENVELOPE = frozenset({CREATED, IN_PROGRESS, "response.queued"})
TERMINAL = frozenset({COMPLETED, INCOMPLETE, FAILED})
ERRORS = frozenset({ERROR, "response.error"})


class Response(msgspec.Struct, gc=False):
    id: Any = None
    model: Any = None
    status: Any = None
    output: Any = None
    usage: Any = None
    error: Any = None
    incomplete_details: Any = None


class Event(msgspec.Struct, gc=False):
    type: str = ""
    sequence_number: Any = None
    output_index: int | None = None
    content_index: int | None = None
    item_id: str | None = None
    response_id: Any = None
    item: Json | None = None
    delta: Any = None
    text: Any = None
    part: Any = None
    error: Any = None
    response: Response | None = None
    frame: bytes = msgspec.field(default=b"", name=":frame")

    def payload(self) -> Json:
        """Every field, for the rare event that is looked into or rewritten."""
        return read_object(sse.field(self.frame, b"data") or b"") or {}


_read_event = Reader(Event).read
read_response = Reader(Response).read


def parse(frame: bytes) -> Event:
    before, _, data = frame.partition(b"data:")
    event = _read_event(data) if before[-1:] in b"\n" else None
    if event is None or not event.type:
        event = _parse_by_lines(frame)
    event.frame = frame
    return event


def _parse_by_lines(frame: bytes) -> Event:
    data = sse.field(frame, b"data")
    if data is None:
        return Event(COMMENT)
    if data.strip() == b"[DONE]":
        return Event(DONE_MARKER)
    event = _read_event(data) or Event(UNREADABLE)
    if not event.type:
        # Gateways report errors as a bare `{"error": …}`, and the SDKs raise on it.
        event.type = ERROR if event.error else (sse.field(frame, b"event") or b"").decode(errors="replace")
    return event


def write(kind: str, **fields: object) -> Event:
    return parse(sse.frame(kind, encode({"type": kind, **fields})))


def rewrite(event: Event, **fields: object) -> Event:
    return parse(sse.with_data(event.frame, encode(event.payload() | fields)))


def rewrite_response(event: Event, **fields: object) -> Event:
    return rewrite(event, response=(event.payload().get("response") or {}) | fields)
