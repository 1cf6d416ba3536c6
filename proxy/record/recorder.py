"""Takes each finished record to the log, the metrics and the ledger, without ever blocking the event loop on disk."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from proxy.record.ledger import BUSY_SECONDS, Alias, Ledger, LedgerError
from proxy.record.metrics import Metrics
from proxy.record.record import Record, timestamp
from proxy.record.story import UNGUARDED
from proxy.settings import Settings

BATCH_SECONDS = 0.1
MAX_WAITING_RECORDS = 10_000
_RETRY_SECONDS = 2
_PRUNE_SECONDS = 3600
_LONGEST_RETENTION_DAYS = 365_000
_LONGEST_WAIT_SECONDS = 2 * BUSY_SECONDS + 1

log = logging.getLogger("turnguard")


class Recorder:
    def __init__(self, settings: Settings, listener: Callable[[Record], None]) -> None:
        self.ledger = Ledger(Path(str(settings.ledger)))
        self.metrics = Metrics()
        self.open_turns: dict[str, Record] = {}
        self.unguarded: Counter[str] = Counter()
        self._listener = listener
        self._retention = timedelta(min(settings.retention_days, _LONGEST_RETENTION_DAYS))
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._waiting: deque[Record] = deque(maxlen=MAX_WAITING_RECORDS)
        """Not yet on disk. They stay here while the ledger cannot be written."""
        self._timer: asyncio.TimerHandle | None = None
        self._next_write: Future[bool] | None = None
        self._prune_at = 0.0
        self._trouble = ""

    def open(self, record: Record, traceparent: str = "") -> None:
        """A turn has begun. Its owner goes on filling in the record, and ends with `add`."""
        self.open_turns[record.id] = record
        if record.stream:
            self.metrics.streams.inc()

    def note(self, record: Record, kind: Literal["heal", "retry"], name: str) -> None:
        log.debug("%s: %s (%s)", record.id, kind, name)

    def count_unguarded(self, kind: str) -> None:
        """A generation has passed through with no guard and no record."""
        if not self.unguarded[kind]:
            log.warning("%s pass through unguarded: only the Responses API is guarded", UNGUARDED[kind])
        self.unguarded[kind] += 1
        self.metrics.unguarded.labels(kind).inc()

    def add(self, record: Record) -> None:
        """A turn has ended, whether or not it was opened."""
        if self.open_turns.pop(record.id, None) and record.stream:
            self.metrics.streams.dec()
        self.metrics.count(record)
        self._listener(record)
        self._waiting.append(record)
        self._write_later(BATCH_SECONDS)

    async def flush(self) -> None:
        """Wait until every record so far is on disk, or has failed to get there."""
        await self._finished(self._write_soon())

    async def map_id(self, shown_id: str, real_id: str) -> bool:
        """Whether the mapping is on disk."""
        alias = Alias(shown_id, real_id, timestamp(datetime.now(UTC)))
        return await self._finished(asyncio.wrap_future(self._thread.submit(self._write, alias)))

    async def real_id(self, shown_id: str) -> str:
        try:
            return await asyncio.to_thread(self.ledger.real_id, shown_id)
        except LedgerError as error:
            self._report(str(error))
            return shown_id

    async def close(self) -> None:
        await self.flush()
        if self._timer:
            self._timer.cancel()
        if self._waiting:
            log.error("%d records could not be written to the ledger", len(self._waiting))
        self._thread.submit(self.ledger.close)
        self._thread.shutdown()

    def _write_later(self, seconds: float) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(seconds, self._write_on_time)

    def _write_on_time(self) -> None:
        self._timer = None
        self._write_soon().add_done_callback(self._retry_if_failed)

    def _retry_if_failed(self, write: asyncio.Future[bool]) -> None:
        if not write.result():
            self._write_later(_RETRY_SECONDS)

    def _write_soon(self) -> asyncio.Future[bool]:
        """All who ask before a write has begun share it, so a slow disk builds no queue."""
        if self._next_write is None or self._next_write.running() or self._next_write.done():
            self._next_write = self._thread.submit(self._write)
        return asyncio.wrap_future(self._next_write)

    async def _finished(self, write: asyncio.Future[bool]) -> bool:
        await asyncio.wait([write], timeout=_LONGEST_WAIT_SECONDS)
        return write.done() and write.result()

    def _write(self, *aliases: Alias) -> bool:
        records = [self._waiting.popleft() for _ in range(len(self._waiting))]
        prune = bool(self._retention) and time.monotonic() >= self._prune_at
        try:
            self.ledger.write(records, aliases, timestamp(datetime.now(UTC) - self._retention) if prune else "")
        except LedgerError as error:
            self._waiting.extendleft(reversed(records))
            self._report(str(error))
            return False
        if prune:
            self._prune_at = time.monotonic() + _PRUNE_SECONDS
        self._report("")
        return True

    def _report(self, trouble: str) -> None:
        """Once for each change, not once for each turn."""
        if trouble and trouble != self._trouble:
            log.error("%s; turns go on", trouble)
        elif self._trouble and not trouble:
            log.info("the ledger is being written again")
        self._trouble = trouble
