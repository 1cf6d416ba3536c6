"""Takes each turn's record to the log, the metrics, the traces and the ledger."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Collection
from typing import Literal

from proxy.record.ids import IdLookup
from proxy.record.metrics import Metrics
from proxy.record.record import Record
from proxy.record.story import UNGUARDED
from proxy.record.tracing import spans_if_asked_for
from proxy.record.writer import LedgerWriter
from proxy.settings import Settings

Activity = Literal["waiting", "held", "streaming"]

log = logging.getLogger("turnguard")


class Recorder:
    """It lives on the event loop. Making one raises `LedgerError` for a ledger that could never work."""

    def __init__(self, settings: Settings, listener: Callable[[Record], None]) -> None:
        self.metrics = Metrics()
        self.open_turns: dict[str, Record] = {}
        self.activities: dict[str, Activity] = {}
        """By the id of an open turn. One with no entry has had nothing from upstream yet."""
        self.writer = LedgerWriter(settings, self.metrics)
        self._ids = IdLookup(settings.ledger, self.writer.health)
        self._spans = spans_if_asked_for(settings.upstream)
        self._listener = listener

    @property
    def unguarded(self) -> Counter[str]:
        return +Counter(self.metrics.unguarded)

    def open(self, record: Record, traceparent: str = "") -> None:
        """A turn has begun. Its owner goes on filling in the record, and ends with `add`."""
        self.open_turns[record.id] = record
        if record.stream:
            self.metrics.streams.inc()
        if self._spans:
            self._spans.begin(record, traceparent)

    def note(self, record: Record, kind: Literal["heal", "retry", "resume", "wait"], name: str) -> None:
        """The turn is about to send its request again, for this cause."""
        if self._spans:
            self._spans.note(record, kind, name)

    def note_activity(self, record: Record, activity: Activity) -> None:
        self.activities[record.id] = activity

    def add(self, record: Record) -> None:
        """A turn has ended, whether or not it was opened."""
        if self.open_turns.pop(record.id, None) and record.stream:
            self.metrics.streams.dec()
        self.activities.pop(record.id, None)
        self.metrics.count(record)
        self._ids.remember_if_unmapped(record)
        self.writer.add(record)
        self._listener(record)
        if self._spans:
            self._spans.end(record)

    def count_unguarded(self, kind: str) -> None:
        """A generation has passed through with no guard and no record."""
        if not self.metrics.unguarded[kind]:
            log.warning("%s pass through unguarded: only the Responses API is guarded", UNGUARDED[kind])
        self.metrics.unguarded[kind] += 1

    def in_memory(self, any_id: str) -> Record | None:
        """A turn that the ledger does not have yet: it is open, or waits to be written."""
        records = (*self.open_turns.values(), *self.writer.waiting.values())
        return next((record for record in records if any_id in record.ids), None)

    async def flush(self) -> None:
        """Wait until every record so far is in the ledger, or has failed to get there, for a few seconds at most."""
        await self.writer.flush()

    async def map_id(self, shown_id: str, real_id: str) -> bool:
        """Whether the mapping is in the ledger."""
        if saved := await self.writer.map_id(shown_id, real_id):
            self._ids.remember(shown_id, real_id)
        return saved

    async def real_id(self, shown_id: str) -> str:
        return await self._ids.real_id(shown_id)

    async def real_ids(self, shown_ids: Collection[str]) -> dict[str, str]:
        """Those of these ids that upstream knows by another."""
        return {shown: real for shown in shown_ids if (real := await self.real_id(shown)) != shown}

    async def close(self) -> None:
        await self._ids.close()  # first, so that SQLite's last connection is one that can tidy its files away
        await asyncio.gather(self.writer.close(), *([self._spans.close()] if self._spans else []))
