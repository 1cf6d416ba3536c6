"""What a client has of a message or of reasoning that has not ended, and the events that would end it there.

Strict clients need every step: the end of the text, the end of its part, and the end of the item.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from proxy.wire import events
from proxy.wire.codec import Json, as_object, as_text
from proxy.wire.events import Event
from proxy.wire.shape.kinds import CONTENT, OUTPUT_TEXT, PART_EVENTS, PART_KINDS, SUMMARY, TEXT_EVENTS, PartList
from proxy.wire.text import GrowingText


@dataclass(slots=True)
class SentPart:
    part_list: PartList
    index: int
    body: Json
    """The body as it was opened, and later as it was closed."""
    text: GrowingText = field(default_factory=GrowingText)
    annotations: list[Json] = field(default_factory=list)
    logprobs: list[Json] = field(default_factory=list)
    """The logprobs of the whole part, if they are known."""
    text_has_ended: bool = False
    is_closed: bool = False

    @property
    def body_so_far(self) -> Json:
        kind = PART_KINDS.get(as_text(self.body.get("type")))
        if self.is_closed or kind is None:
            return self.body
        body = self.body | {kind.field: as_text(self.body.get(kind.field)) + self.text.slice()}
        if kind is OUTPUT_TEXT:
            body["annotations"] = list(self.annotations)
        if self.logprobs:
            body["logprobs"] = self.logprobs
        return body

    def closing_events(self, item_place: Json) -> Iterator[tuple[str, Json]]:
        place = item_place | {self.part_list.index_field: self.index}
        body = self.body_so_far
        kind = PART_KINDS.get(as_text(body.get("type")))
        if kind and not self.text_has_ended:
            scores = {"logprobs": self.logprobs} if kind is OUTPUT_TEXT else {}
            yield f"{kind.family}.done", place | {kind.field: body[kind.field]} | scores
        yield f"{self.part_list.family}.done", place | {"part": body}


class OpenText:
    def __init__(self) -> None:
        self.latest_delta: Event | None = None
        """The last one, if no other event of the item has come since."""
        self._latest_part: SentPart | None = None
        self._parts: dict[tuple[PartList, int | None], SentPart] = {}

    @property
    def growing_part(self) -> SentPart | None:
        """The last part, if it can still take text."""
        part = next(reversed(self._parts.values()), None)
        has_ended = part is None or part.text_has_ended or part.is_closed
        return None if has_ended else part

    def add(self, delta: Event, text: str) -> None:
        """Takes a run of deltas for the same part as the last one. `delta` ends the run, and `text` is all of it."""
        assert self._latest_part
        self.latest_delta = delta
        self._latest_part.text.add(text)

    def take(self, event: Event) -> None:
        self.latest_delta = None
        part_list = _part_list_of(event)
        index = event.summary_index if part_list is SUMMARY else event.content_index
        if event.type in PART_EVENTS and event.type.endswith(".added"):
            self._parts[part_list, index] = SentPart(part_list, index or 0, as_object(event.part))
            return
        part = self._parts.get((part_list, index))
        if part is None:
            return
        if event.type in PART_EVENTS:
            part.body = as_object(event.part)
            part.is_closed = True
        elif event.type == events.ANNOTATION_ADDED:
            part.annotations.append(as_object(event.payload().get("annotation")))
        elif event.type in TEXT_EVENTS and event.delta is None:
            part.text_has_ended = True
        elif event.type in TEXT_EVENTS:
            self._latest_part = part
            self.add(event, event.delta or "")

    def body_so_far(self, item: Json) -> Json:
        lists: dict[str, list[Json]] = {}
        for part in self._parts.values():
            lists.setdefault(part.part_list.name, []).append(part.body_so_far)
        return item | lists

    def closing_events(self, item: Json, output_index: int, status: str) -> Iterator[tuple[str, Json]]:
        """The type and the fields of each."""
        closed = self.body_so_far(item)
        # Encrypted content is partial until the item's real end, and upstream would refuse it in a later turn.
        closed.pop("encrypted_content", None)
        if "status" in closed:
            closed["status"] = status
        for part in self._parts.values():
            if not part.is_closed:
                yield from part.closing_events({"item_id": item.get("id"), "output_index": output_index})
        yield events.ITEM_DONE, {"output_index": output_index, "item": closed}


def _part_list_of(event: Event) -> PartList:
    kind = TEXT_EVENTS.get(event.type)
    return (kind.part_list if kind else PART_EVENTS.get(event.type)) or CONTENT
