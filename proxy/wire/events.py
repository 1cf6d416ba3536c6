"""Stream events: the few fields that the proxy reads, beside the bytes that they came in."""

from contextlib import suppress
from typing import Any

import msgspec

from proxy.wire import sse
from proxy.wire.codec import Json, Reader, as_object, as_text, encode, read_object

CREATED = "response.created"
IN_PROGRESS = "response.in_progress"
COMPLETED = "response.completed"
INCOMPLETE = "response.incomplete"
FAILED = "response.failed"
ERROR = "error"
KEEPALIVE = "keepalive"
ITEM_ADDED = "response.output_item.added"
ITEM_DONE = "response.output_item.done"
PART_ADDED = "response.content_part.added"
PART_DONE = "response.content_part.done"
TEXT_DELTA = "response.output_text.delta"
TEXT_DONE = "response.output_text.done"
ANNOTATION_ADDED = "response.output_text.annotation.added"
REFUSAL_DELTA = "response.refusal.delta"

# Frames that are not events get a type that no event has.
COMMENT = ":comment"
DONE_MARKER = ":done"
UNREADABLE = ":unreadable"

ENVELOPE = frozenset({CREATED, IN_PROGRESS, "response.queued"})
TERMINAL = frozenset({COMPLETED, INCOMPLETE, FAILED, "response.done"})
ERRORS = frozenset({ERROR, "response.error"})
ENDINGS = TERMINAL | ERRORS
FAILURES = ERRORS | {FAILED}
# What other servers send in place of `keepalive`.
PINGS = frozenset(
    prefix + name for prefix in ("", "response.") for name in ("ping", "heartbeat", "keep_alive", "keep-alive")
) | {"response.keepalive"}
HEARTBEATS = PINGS | {KEEPALIVE}
ENDING_BY_STATUS = {"completed": COMPLETED, "incomplete": INCOMPLETE, "failed": FAILED}


class Response(msgspec.Struct, gc=False):
    id: Any = None
    model: Any = None
    status: Any = None
    output: Any = None
    usage: Any = None
    error: Any = None
    incomplete_details: Any = None
    object: Any = None
    created_at: Any = None
    completed_at: Any = None
    store: Any = None


class Event(msgspec.Struct, gc=False):
    type: str = ""
    sequence_number: int | None = None
    output_index: int | None = None
    content_index: int | None = None
    summary_index: int | None = None
    item_id: str | None = None
    delta: str | None = None
    item: Json | None = None
    response: Response | None = None
    response_id: Any = None
    stream_id: str | None = None
    text: Any = None
    part: Any = None
    error: Any = None
    data: bytes = msgspec.field(default=b"", name=":data")
    """The JSON."""
    frame: bytes = msgspec.field(default=b"", name=":frame")
    """The bytes that arrived. Empty if the proxy wrote or changed the event."""

    def payload(self) -> Json:
        """Every field, for the rare event that is looked into or rewritten."""
        return read_object(self.data) or {}

    def place(self) -> tuple[object, ...]:
        """Deltas with the same place continue one text."""
        return self.type, self.output_index, self.content_index, self.summary_index, self.item_id

    @property
    def is_of_an_item(self) -> bool:
        return any(field is not None for field in (self.output_index, self.item_id, self.item, self.delta, self.text))

    @property
    def named_response(self) -> str:
        """The id of the response that the event says it belongs to. Most events do not say."""
        return as_text(self.response.id if self.response else self.response_id)


_FIELD_TYPES = {"type": str, "item_id": str, "delta": str, "stream_id": str, "item": dict, "response": dict}
_reader = Reader(Event)
_read_event, _decode_plain_event = _reader.read, _reader.decode_strictly
read_response = Reader(Response).read


def read(data: bytes) -> Event:
    event = _read_event(data) or _read_field_by_field(data)
    # Gateways report errors as a bare `{"error": …}`, and the SDKs raise on it.
    event.type, event.data = event.type or (ERROR if event.error else ""), data
    return event


def _read_field_by_field(data: bytes) -> Event:
    """One field of an odd type must not hide the rest."""
    fields = read_object(data)
    if fields is None:
        return Event(UNREADABLE)
    fields |= {
        name: _as_integer(fields.get(name))
        for name in ("sequence_number", "output_index", "content_index", "summary_index")
    }
    fitting = {name: value for name, value in fields.items() if isinstance(value, _FIELD_TYPES.get(name, object))}
    return msgspec.convert(fitting | {":data": b"", ":frame": b""}, Event)


def _as_integer(value: object) -> int | None:
    """`1`, `1.0` or `"1"`."""
    with suppress(ValueError, OverflowError):
        return int(float(encode(value).strip(b'"')))
    return None


def from_sse(frame: bytes) -> Event:
    before, _, data = frame.partition(b"data:")
    try:
        event = _decode_plain_event(data)  # nearly every frame is one line of strict JSON
        event.data = data
    except (ValueError, RecursionError):
        event = None
    if event is None or not event.type or before[-1:] not in (b"\n", b""):
        event = _from_sse_lines(frame)
    event.frame = frame
    return event


def _from_sse_lines(frame: bytes) -> Event:
    data = sse.field(frame, b"data")
    name = (sse.field(frame, b"event") or b"").decode(errors="replace")
    if name in PINGS and read_object(data or b"") is None:
        return Event(name)  # clients would try to parse it
    if data is None:
        return Event(COMMENT)
    if data.strip() == b"[DONE]":
        return Event(DONE_MARKER)
    event = read(data)
    event.type = event.type or name
    return event


def ending_from_json(body: bytes) -> Event | None:
    """The terminal event for a finished response that came as bare JSON. Its `frame` is still that JSON."""
    response = read_object(body) or {}
    kind = ENDING_BY_STATUS.get(as_text(response.get("status")))
    if kind is None or not isinstance(response.get("output"), list):
        return None
    ending = write(kind, response=response)
    ending.frame = body
    return ending


def to_sse(event: Event) -> bytes:
    return event.frame or sse.frame(event.type, event.data)


def from_socket(frame: bytes) -> Event:
    event = read(frame)
    event.frame = frame
    return event


def to_socket(event: Event, lane: str) -> bytes:
    return event.frame or (rewrite(event, stream_id=lane) if lane else event).data


def write(kind: str, **fields: object) -> Event:
    return read(encode({"type": kind, **fields}))


def rewrite(event: Event, **fields: object) -> Event:
    return read(encode({"type": event.type} | event.payload() | fields))


def rewrite_response(event: Event, **fields: object) -> Event:
    return rewrite(event, response=as_object(event.payload().get("response")) | fields)
