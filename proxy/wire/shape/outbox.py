"""The events that leave, with their sequence numbers, and the account of what was mended."""

from proxy.wire import events
from proxy.wire.codec import Json
from proxy.wire.events import Event
from proxy.wire.shape.defects import Defect


class Outbox:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.defects: set[Defect] = set()
        self.last_number = -1

    @property
    def is_mended(self) -> bool:
        return bool(self.defects)

    def note(self, defect: Defect) -> None:
        self.defects.add(defect)

    def forward(self, event: Event, changes: Json | None = None) -> None:
        """Sends on one of upstream's events. Whoever asks for changes has noted why."""
        if self._needs_number(event):
            self.last_number += 1
            changes = (changes or {}) | {"sequence_number": self.last_number}
        elif event.sequence_number is not None and event.type != events.KEEPALIVE:
            self.last_number = max(self.last_number, event.sequence_number)
        self.events.append(events.rewrite(event, **changes) if changes else event)

    def write(self, defect: Defect, event_type: str, fields: Json) -> None:
        """Adds an event that upstream left out."""
        self.note(defect)
        self.last_number += 1
        self.events.append(events.write(event_type, sequence_number=self.last_number, **fields))

    def _needs_number(self, event: Event) -> bool:
        number = event.sequence_number
        if number is None:
            is_wanted = self.is_mended and event.type.startswith("response.")
            if is_wanted:
                self.note(Defect.SEQUENCE_NUMBERS)
            return is_wanted
        if number > self.last_number:
            return False
        is_heartbeat = event.type in (events.KEEPALIVE, events.IN_PROGRESS)
        if not self.is_mended and not is_heartbeat:
            self.note(Defect.SEQUENCE_NUMBERS)
        return self.is_mended
