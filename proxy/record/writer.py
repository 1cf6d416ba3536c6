"""Writes to the ledger from a thread, in small batches, and keeps what cannot be written yet."""

import asyncio
import logging
import time
from collections import OrderedDict
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path

from proxy.record.database import BUSY_SECONDS
from proxy.record.health import LedgerHealth
from proxy.record.ids import IdTable
from proxy.record.ledger import Ledger, open_database
from proxy.record.metrics import Metrics
from proxy.record.record import Record, timestamp
from proxy.record.worker import Worker
from proxy.settings import Settings

BATCH_SECONDS = 0.1
BATCH_ROWS = 500
"""An id mapping waits for one batch at most, of new records or of old ones that are being pruned."""
MAX_WAITING_RECORDS = 10_000
LONGEST_WAIT_SECONDS = 2 * BUSY_SECONDS + 1
_RETRY_SECONDS = 2
_PRUNE_SECONDS = 3600
_LONGEST_RETENTION_DAYS = 365_000

log = logging.getLogger("turnguard")


class LedgerWriter:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._ledger = Ledger(settings.ledger)
        self._ids = IdTable(open_database(settings.ledger))
        self.health = LedgerHealth(self._ledger.name, metrics)
        self.waiting: OrderedDict[str, Record] = OrderedDict()
        """Not yet in the ledger, by id, oldest first."""
        self._metrics = metrics
        self._is_a_file = isinstance(settings.ledger, Path)
        self._retention = timedelta(min(settings.retention_days, _LONGEST_RETENTION_DAYS))
        self._worker = Worker("ledger", LONGEST_WAIT_SECONDS)
        self._one_round_at_a_time = asyncio.Lock()
        self._next_round: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._prune_at = 0.0
        metrics.waiting_records.set_function(lambda: len(self.waiting))

    def add(self, record: Record) -> None:
        self.waiting[record.id] = record
        if len(self.waiting) > MAX_WAITING_RECORDS:
            self.waiting.popitem(last=False)
            self._metrics.unwritten_records.inc()
        if not self._timer:
            self._write_later(BATCH_SECONDS)

    async def flush(self) -> None:
        await asyncio.wait([self._write_soon()], timeout=LONGEST_WAIT_SECONDS)

    async def map_id(self, shown_id: str, real_id: str) -> bool:
        save = partial(self._ids.save, shown_id, real_id, timestamp(datetime.now(UTC)))
        return bool(await self.health.attempt("map", self._worker, save))

    async def close(self) -> None:
        self._retention = timedelta()  # no more pruning
        if self._is_a_file:  # it may be in a long migration, which would otherwise start over on every short run
            await self._worker.until_idle()
        await self.flush()
        if self._timer:
            self._timer.cancel()
        if self.waiting:
            log.error("%d records could not be written to the ledger", len(self.waiting))
        await self._worker.finish(lambda: [each.close() for each in (self._ids, self._ledger)])

    def _write_later(self, seconds: float) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(seconds, self._write_on_time)

    def _write_on_time(self) -> None:
        self._timer = None
        self._write_soon()

    def _write_soon(self) -> asyncio.Task[None]:
        """All who ask before a round has begun share it, so a slow ledger builds no queue."""
        self._next_round = self._next_round or asyncio.create_task(self._round())
        return self._next_round

    async def _round(self) -> None:
        async with self._one_round_at_a_time:
            self._next_round = None
            if not await self._write_waiting():
                self._write_later(_RETRY_SECONDS)
            elif self._retention and time.monotonic() >= self._prune_at:
                if await self.health.attempt("prune", self._worker, self._prune):
                    self._write_later(BATCH_SECONDS)
                else:
                    self._prune_at = time.monotonic() + _PRUNE_SECONDS

    async def _write_waiting(self) -> bool:
        """With none waiting it still writes once, which opens the ledger or finds out why not."""
        for _ in range(len(self.waiting) // BATCH_ROWS + 1):
            batch = list(islice(self.waiting.values(), BATCH_ROWS))
            if await self.health.attempt("write", self._worker, partial(self._ledger.write, batch)) is None:
                return False
            for record in batch:
                self.waiting.pop(record.id, None)
        return True

    def _prune(self) -> bool:
        before = timestamp(datetime.now(UTC) - self._retention)
        return self._ledger.prune(before, BATCH_ROWS) | self._ids.prune(before, BATCH_ROWS)
