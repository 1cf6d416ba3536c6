"""The response itself: one opening, one id, and the fields that clients require."""

from contextlib import suppress

from proxy.wire import events
from proxy.wire.codec import Json, as_object, as_text, encode
from proxy.wire.events import Event, Response
from proxy.wire.shape.defects import Defect
from proxy.wire.shape.ids import Ids
from proxy.wire.shape.outbox import Outbox

_UNFINISHED: Json = {"status": "in_progress", "output": [], "usage": None, "error": None, "incomplete_details": None}
_STATUS_BY_EVENT = {
    events.CREATED: "in_progress",
    events.IN_PROGRESS: "in_progress",
    "response.queued": "queued",
    events.INCOMPLETE: "incomplete",
    events.FAILED: "failed",
}
# Each count, with its name in Chat Completions, which bridges let through.
_COUNTS = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens"}
_DETAILS = {"input_tokens_details": "cached_tokens", "output_tokens_details": "reasoning_tokens"}


class Envelope:
    def __init__(self, outbox: Outbox, ids: Ids, model: str, now: int) -> None:
        self.id = ""
        """The id by which the client knows the response. Empty until the response has been opened."""
        self.real_id = ""
        self.id_is_steady = False
        self.id_changes = False
        self._outbox = outbox
        self._ids = ids
        self._model = model
        self._created_at = now

    def open(self, first: Event) -> None:
        """Writes `response.created` ahead of this event, if upstream has sent none."""
        if self.id:
            return
        response = first.response or Response()
        self.id = self._ids.claim(as_text(response.id), "resp")
        given = as_object(first.payload().get("response"))
        opening = given | self._missing_fields(response, events.CREATED) | _UNFINISHED | {"id": self.id}
        opening.pop("completed_at", None)
        self._outbox.write(Defect.OPENING_EVENTS, events.CREATED, {"response": opening})

    def forward(self, event: Event, output: list[Json] | None) -> None:
        """Sends on an event that holds the response, with this `output` if one is given."""
        response = event.response or Response()
        if self.id:
            self.id_is_steady = response.id == self.id
            self.id_changes = not self.id_is_steady
        elif event.type == events.CREATED:
            self.id = self._ids.claim(as_text(response.id), "resp")
        else:
            self.open(event)
        fields = self._mended_fields(response, event.type)
        if output is not None:
            fields["output"] = output
        changes = {"response": as_object(event.payload().get("response")) | fields} if fields else None
        self._outbox.forward(event, changes)

    def _mended_fields(self, response: Response, event_type: str) -> Json:
        fields = self._missing_fields(response, event_type)
        if fields:
            self._outbox.note(Defect.RESPONSE_FIELDS)
        self.real_id = as_text(response.id) or self.real_id
        if response.id != self.id:
            self._outbox.note(Defect.IDS)
            fields["id"] = self.id
        if response.usage and (counts := _missing_counts(as_object(response.usage))):
            self._outbox.note(Defect.USAGE)
            fields["usage"] = as_object(response.usage) | counts
        return fields

    def _missing_fields(self, response: Response, event_type: str) -> Json:
        fields: Json = {}
        if not isinstance(response.object, str):
            fields["object"] = "response"
        if not isinstance(response.status, str):
            fields["status"] = _STATUS_BY_EVENT.get(event_type) or status_of(response)
        if isinstance(response.model, str):
            self._model = response.model
        else:
            fields["model"] = self._model
        if isinstance(response.created_at, int):
            self._created_at = response.created_at
        else:
            self._created_at = fields["created_at"] = _as_integer(response.created_at) or self._created_at
        if not isinstance(response.completed_at, int | None):
            fields["completed_at"] = _as_integer(response.completed_at)
        return fields


def status_of(response: Response) -> str:
    """The status of a response that has ended, whether or not it states one."""
    if status := as_text(response.status):
        return status
    if response.error:
        return "failed"
    return "incomplete" if response.incomplete_details else "completed"


def _missing_counts(usage: Json) -> Json:
    missing: Json = {}
    for name, other_name in _COUNTS.items():
        if not isinstance(usage.get(name), int):
            missing[name] = _as_integer(usage.get(name, usage.get(other_name))) or 0
    if not isinstance(usage.get("total_tokens"), int):
        missing["total_tokens"] = sum((usage | missing)[name] for name in _COUNTS)
    for name, count in _DETAILS.items():
        details = as_object(usage.get(name))
        if not isinstance(details.get(count), int):
            missing[name] = details | {count: _as_integer(details.get(count)) or 0}
    return missing


def _as_integer(value: object) -> int | None:
    """Reads a number, or one in quotes. The codec keeps a fraction as it was spelled."""
    with suppress(ValueError, OverflowError):
        return int(float(encode(value).strip(b'"')))
    return None
