"""Takes each turn's record to the log, the metrics, the traces and the ledger."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeVar

from cachetools import TTLCache

from proxy.record.database import not_answering
from proxy.record.feed import Feed
from proxy.record.ledger import Ledger
from proxy.record.metrics import Metrics
from proxy.record.open_turns import Activity, OpenTurns
from proxy.record.record import Record
from proxy.record.story import UNGUARDED, printable
from proxy.record.tracing import spans_if_asked_for
from proxy.record.worker import Worker
from proxy.record.writer import LedgerWriter
from proxy.settings import Settings

T = TypeVar("T")

LOOKUP_SECONDS = 2
_READ_SECONDS = 10
_MOST_ANNOUNCED_CAUSES = 5
_ANNOUNCE_AGAIN_SECONDS = 30

log = logging.getLogger("turnguard")
waiting_log = logging.getLogger("turnguard.waiting")


class Recorder:
    """It lives on the event loop. Making one raises `LedgerError` for a ledger that could never work."""

    def __init__(self, settings: Settings, listener: Callable[[Record], None]) -> None:
        self.metrics = Metrics()
        self.feed = Feed()
        self.open_turns = OpenTurns()
        self.unguarded = Counter[str]()
        self._ledger = Ledger(settings.ledger)
        self.writer = LedgerWriter(self._ledger, settings, self.metrics)
        self._reader = Worker("ledger-reads", _READ_SECONDS)
        self._mapping_reader = Worker("ledger-lookups", LOOKUP_SECONDS)
        self._announced_causes: TTLCache[str, None] = TTLCache(_MOST_ANNOUNCED_CAUSES, _ANNOUNCE_AGAIN_SECONDS)
        self._spans = spans_if_asked_for()
        self._listener = listener
        self.metrics.waiting_turns.set_function(self.open_turns.count_waiting)
        self.metrics.streams.set_function(self.open_turns.count_streams)

    def open(self, record: Record, traceparent: str = "") -> None:
        """A turn has begun. Its owner goes on filling in the record, and ends with `add`."""
        self.open_turns.add(record)
        if self._spans:
            self._spans.begin(record, traceparent)

    def note(self, record: Record, kind: Literal["heal", "retry", "resend", "resume", "wait"], name: str) -> None:
        """The turn is about to send its request again, for this cause."""
        if kind == "wait":
            self._announce_wait(name)
        if self._spans:
            self._spans.note(record, kind, name)

    def note_activity(self, record: Record, activity: Activity | None) -> None:
        """None means that the request has gone upstream, which has not replied yet."""
        self.open_turns.note_activity(record, activity)

    def add(self, record: Record) -> None:
        """A turn has ended, whether or not it was opened."""
        record.stored_outcome = record.outcome  # it is final, and is read several times from here on
        self.open_turns.remove(record)
        self.metrics.count(record)
        self.writer.add(record)
        self._listener(record)
        self.feed.add(record)
        if self._spans:
            self._spans.end(record)

    def count_upstream_error(self, record: Record, status: int | str) -> None:
        """One of the turn's requests has failed, with an HTTP status or with a word for how it broke."""
        self.metrics.count_upstream_error(record, status)

    def count_unguarded(self, kind: str) -> None:
        """A generation has passed through with no guard and no record."""
        if not self.unguarded[kind]:
            log.warning("%s pass through unguarded: only the Responses API is guarded", UNGUARDED[kind])
        self.unguarded[kind] += 1
        self.metrics.unguarded(kind).inc()

    def in_memory(self) -> list[Record]:
        """The turns that the ledger does not have yet: they are open, or wait to be written."""
        return [*(turn.record for turn in self.open_turns), *self.writer.waiting.values()]

    async def read(self, query: Callable[[Ledger], T]) -> T:
        """One query runs at a time, however many pages are open, so that they cannot crowd out the turns."""
        try:
            return await self._reader.run(partial(query, self._ledger))
        except TimeoutError:
            raise not_answering(self._ledger.name) from None

    async def flush(self) -> None:
        """Wait until every record so far is in the ledger, or has failed to get there, for a few seconds at most."""
        await self.writer.flush()

    async def stored_mappings(self, shown_ids: Sequence[str]) -> dict[str, str] | None:
        """The ledger's id mappings for these ids, or None if it cannot say. No page's query delays this."""
        look_up = partial(self._ledger.real_ids, shown_ids)
        return await self.writer.health.attempt("lookup", self._mapping_reader, look_up)

    async def close(self) -> None:
        self._mapping_reader.stop()
        self._reader.stop()
        await asyncio.gather(self.writer.close(), *([self._spans.close()] if self._spans else []))
        self._ledger.interrupt()  # the process cannot exit while an executor's thread waits on the database

    def _announce_wait(self, cause: str) -> None:
        """An outage strikes many turns at once, so each cause is logged only now and then."""
        if cause not in self._announced_causes and len(self._announced_causes) < _MOST_ANNOUNCED_CAUSES:
            self._announced_causes[cause] = None
            waiting_log.warning("Waiting for upstream to recover (%s); the turn will be sent again.", printable(cause))
