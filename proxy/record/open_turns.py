"""The turns that this proxy is serving now, for the page and the gauges."""

import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from proxy.record.record import Record

Activity = Literal["waiting", "held", "streaming"]


class OpenTurn(NamedTuple):
    record: Record
    activity: Activity | None
    """None means that the request has gone upstream, which has not replied yet."""


class OpenTurns:
    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self._activities: dict[str, Activity | None] = {}
        self._waiting_since: dict[str, float] = {}

    def add(self, record: Record) -> None:
        self._records[record.id] = record

    def note_activity(self, record: Record, activity: Activity | None) -> None:
        if record.id not in self._records:
            return
        self._activities[record.id] = activity
        if activity == "waiting":
            self._waiting_since[record.id] = time.monotonic()
        else:
            self._waiting_since.pop(record.id, None)

    def remove(self, record: Record) -> None:
        self._records.pop(record.id, None)
        self._activities.pop(record.id, None)
        self._waiting_since.pop(record.id, None)

    def count_streams(self) -> int:
        return sum(record.stream for record in self._records.values())

    def count_waiting(self) -> int:
        return len(self._waiting_since)

    def __iter__(self) -> Iterator[OpenTurn]:
        """Oldest first. A turn adds a pause to its record when the pause ends, so the present one is added here."""
        for turn_id, record in self._records.items():
            if since := self._waiting_since.get(turn_id):
                record = replace(record, waited_ms=record.waited_ms + round((time.monotonic() - since) * 1000))
            yield OpenTurn(record, self._activities.get(turn_id))
