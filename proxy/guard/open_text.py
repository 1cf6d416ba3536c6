"""What a client has of a message or of reasoning that has not ended, and the events that would end it there.

Strict clients need every step: the text's end, its part's end, and the item's.
"""

from collections.abc import Iterator

from proxy.wire import events
from proxy.wire.codec import Json, as_object, as_text
from proxy.wire.events import Event
from proxy.wire.text import GrowingText

# By the kind of text: the type of its part, and the field that holds it.
_PARTS = {
    "response.output_text": ("output_text", "text"),
    "response.refusal": ("refusal", "refusal"),
    "response.reasoning_text": ("reasoning_text", "text"),
    "response.reasoning_summary_text": ("summary_text", "text"),
}
_PART_EVENTS = ("response.content_part", "response.reasoning_summary_part")
_PLACE = ("item_id", "output_index", "content_index", "summary_index")


class OpenText:
    def __init__(self) -> None:
        self._ended_parts: list[Json] = []
        self._begin_part(None)

    def _begin_part(self, announcement: Event | None) -> None:
        self._announcement = announcement
        self.latest_delta: Event | None = None
        self.annotations: list[Json] = []
        self.logprobs: list[Json] = []
        """Those of the whole part, if they are known."""
        self._text_has_ended = False
        self._text = GrowingText()

    @property
    def content_index(self) -> int | None:
        """Of the part that can still take text, if there is one."""
        latest = self.latest_delta or self._announcement
        return None if latest is None or self._text_has_ended else latest.content_index or 0

    def add(self, delta: Event, text: str) -> None:
        self.latest_delta = delta
        self._text.add(text)

    def note(self, event: Event) -> None:
        """Take an event that is not a delta."""
        kind, _, step = event.type.rpartition(".")
        if kind in _PART_EVENTS:
            if step == "done":
                self._ended_parts.append(as_object(event.part))
            elif self.latest_delta:  # the part before was never ended
                self._ended_parts.append(self._open_part()[1])
            self._begin_part(event if step == "added" else None)
        elif kind in _PARTS and step == "done":
            self._text_has_ended = True
        elif event.type == events.ANNOTATION_ADDED:
            self.annotations.append(as_object(event.payload().get("annotation")))

    def body_so_far(self, item: Json) -> Json:
        has_open_part = self.latest_delta or self._announcement
        parts = [*self._ended_parts, *([self._open_part()[1]] if has_open_part else [])]
        summary = [part for part in parts if part.get("type") == "summary_text"]
        content = [part for part in parts if part.get("type") != "summary_text"]
        return item | {name: value for name, value in (("summary", summary), ("content", content)) if value}

    def closing_events(self, item: Json, output_index: int | None, status: str) -> Iterator[tuple[str, Json]]:
        """The type and fields of each."""
        closed = _closed(self.body_so_far(item), status)
        if latest := self.latest_delta or self._announcement:
            place = {name: value for name, value in latest.payload().items() if name in _PLACE}
            kind, part = self._open_part()
            if not self._text_has_ended:
                field = _PARTS[kind][1]
                extra: Json = {"logprobs": self.logprobs} if kind == "response.output_text" else {}
                yield f"{kind}.done", place | {field: part[field]} | extra
            if self._announcement:
                yield self._announcement.type.replace(".added", ".done"), place | {"part": part}
        index = {} if output_index is None else {"output_index": output_index}
        yield events.ITEM_DONE, index | {"item": closed}

    def _open_part(self) -> tuple[str, Json]:
        announced = as_object(self._announcement and self._announcement.part)
        streamed = self.latest_delta.type.removesuffix(".delta") if self.latest_delta else ""
        by_part = (kind for kind, (part_type, _) in _PARTS.items() if part_type == announced.get("type"))
        kind = streamed if streamed in _PARTS else next(by_part, "response.output_text")
        part_type, field = _PARTS[kind]
        bare: Json = {"type": part_type} | announced
        cited: Json = {"annotations": list(self.annotations)} if part_type == "output_text" else {}
        scored: Json = {"logprobs": self.logprobs} if self.logprobs else {}
        return kind, bare | cited | scored | {field: as_text(announced.get(field)) + self._text.slice()}


def _closed(item: Json, status: str) -> Json:
    # Encrypted content is partial until the item's real end, and upstream would refuse it in a later turn.
    closed = {name: value for name, value in item.items() if name != "encrypted_content"}
    return closed | {"status": status} if "status" in closed or closed.get("type") == "message" else closed
