"""Writes to the ledger from a thread, in small batches, and keeps what cannot be written yet."""

import asyncio
import logging
import time
from collections import OrderedDict
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path

from cachetools import FIFOCache

from proxy.record.database import BUSY_SECONDS
from proxy.record.health import LedgerHealth
from proxy.record.ledger import Ledger
from proxy.record.metrics import Metrics
from proxy.record.record import Record, timestamp
from proxy.record.rounds import Rounds
from proxy.record.worker import Worker
from proxy.settings import Settings

BATCH_SECONDS = 0.1
BATCH_ROWS = 500
"""Small, because a turn that saves an id mapping may have to wait for one batch of writing or pruning."""
MAX_WAITING_RECORDS = 10_000
LONGEST_WAIT_SECONDS = 2 * BUSY_SECONDS + 1
_MAX_UNSAVED_MAPPINGS = 100_000
_WAIT_IN_TROUBLE_SECONDS = 0.25
_RETRY_SECONDS = 2
_PRUNE_SECONDS = 3600
_LONGEST_RETENTION_DAYS = 365_000

log = logging.getLogger("turnguard")


class LedgerWriter:
    def __init__(self, ledger: Ledger, settings: Settings, metrics: Metrics) -> None:
        self._ledger = ledger
        self.health = LedgerHealth(self._ledger.name, metrics)
        self.waiting: OrderedDict[str, Record] = OrderedDict()
        """Not yet in the ledger, by id, oldest first."""
        self.unsaved_mappings = FIFOCache[str, str](_MAX_UNSAVED_MAPPINGS)
        self._metrics = metrics
        self._is_a_file = isinstance(settings.ledger, Path)
        self._retention = timedelta(min(settings.retention_days, _LONGEST_RETENTION_DAYS))
        self._worker = Worker("ledger", LONGEST_WAIT_SECONDS)
        self._rounds = Rounds(self._round)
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
        await self._rounds.join(LONGEST_WAIT_SECONDS)

    async def save_mapping(self, shown_id: str, real_id: str) -> None:
        """A turn waits for this, so a ledger that is known to be failing gets only a moment."""
        self.unsaved_mappings[shown_id] = real_id
        await self._rounds.join(_WAIT_IN_TROUBLE_SECONDS if self.health.trouble else LONGEST_WAIT_SECONDS)

    async def close(self) -> None:
        self._retention = timedelta()  # no more pruning
        if self._is_a_file:  # it may be in a long migration, which would otherwise start over on every short run
            await self._worker.until_idle()
        await self.flush()
        if self.waiting:
            log.error("%d records could not be written to the ledger", len(self.waiting))
        if self.unsaved_mappings:
            log.error("%d id mappings could not be written to the ledger", len(self.unsaved_mappings))
        with suppress(TimeoutError):
            await self._worker.run(self._ledger.close)
        if self._timer:
            self._timer.cancel()
        self._rounds.cancel()
        self._worker.stop()

    def _write_later(self, seconds: float) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(seconds, self._write_on_time)

    def _write_on_time(self) -> None:
        self._timer = None
        self._rounds.ask()

    async def _round(self) -> None:
        if not await self._write_waiting():
            self._write_later(_RETRY_SECONDS)
        elif self._retention and time.monotonic() >= self._prune_at:
            prune = partial(self._ledger.prune, timestamp(datetime.now(UTC) - self._retention), BATCH_ROWS)
            if await self.health.attempt("prune", self._worker, prune):
                self._write_later(BATCH_SECONDS)
            else:
                self._prune_at = time.monotonic() + _PRUNE_SECONDS

    async def _write_waiting(self) -> bool:
        """It writes once even if nothing is waiting, which opens the ledger or finds out why it cannot be opened."""
        for _ in range(len(self.waiting) // BATCH_ROWS + 1):
            if not (await self._write_mappings() and await self._write_records()):
                return False
        return True

    async def _write_mappings(self) -> bool:
        if mappings := dict(self.unsaved_mappings):
            write = partial(self._ledger.map_ids, mappings, timestamp(datetime.now(UTC)))
            if await self.health.attempt("map", self._worker, write) is None:
                return False
            for shown_id, _ in mappings.items() & self.unsaved_mappings.items():
                del self.unsaved_mappings[shown_id]
        return True

    async def _write_records(self) -> bool:
        batch = list(islice(self.waiting.values(), BATCH_ROWS))
        if await self.health.attempt("write", self._worker, partial(self._ledger.write, batch)) is None:
            return False
        for record in batch:
            self.waiting.pop(record.id, None)
        return True
