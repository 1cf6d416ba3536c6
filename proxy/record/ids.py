"""The id mapping. A retried response keeps the id that the client has seen, and upstream knows it by another."""

from collections import OrderedDict
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from proxy.record.database import Database, LedgerError
from proxy.record.health import LedgerHealth
from proxy.record.ledger import Location, open_database
from proxy.record.record import Record, timestamp
from proxy.record.sqlite import SQLite
from proxy.record.worker import Worker

LEAST_LIFETIME = timedelta(days=30)
"""Upstream keeps a stored response for this long, and so a client may chain to it."""
LOOKUP_SECONDS = 1
_MOST_REMEMBERED = 10_000


class IdTable:
    """The mapping as the ledger holds it. Every method blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, shown_id: str, real_id: str, time: str) -> bool:
        sql = "INSERT INTO aliases VALUES (?, ?, ?) ON CONFLICT (shown_id) DO UPDATE SET real_id = ?, time = ?"
        return self._database.write((sql, [(shown_id, real_id, time, real_id, time)])) > 0

    def real_id(self, shown_id: str) -> str:
        rows = self._database.read("SELECT real_id FROM aliases WHERE shown_id = ?", (shown_id,))
        return str(rows[0][0]) if rows else shown_id

    def prune(self, before: str, most: int) -> bool:
        """Delete some of the old mappings. Returns whether more may be left."""
        before = min(before, timestamp(datetime.now(UTC) - LEAST_LIFETIME))
        sql = "DELETE FROM aliases WHERE shown_id IN (SELECT shown_id FROM aliases WHERE time < ? LIMIT ?)"
        return self._database.write((sql, [(before, most)])) == most

    def close(self) -> None:
        self._database.close()


class IdLookup:
    """Finds the real id for every chained turn, so it must cost next to nothing, and never hang.

    Only the proxy that serves a turn maps its id. It therefore remembers its own turns, and asks the ledger about any
    other each time: another proxy may be about to map an id that is unknown now.
    """

    def __init__(self, location: Location, health: LedgerHealth) -> None:
        self._health = health
        self._own: OrderedDict[str, str] = OrderedDict()
        self._table = IdTable(open_database(location))
        self._worker = Worker("ledger-lookups", LOOKUP_SECONDS)
        # A look at a local file's index costs far less than handing it to a thread. This one never waits for a lock.
        self._at_once = IdTable(SQLite(location, busy_seconds=0)) if isinstance(location, Path) else None

    def remember(self, shown_id: str, real_id: str) -> None:
        self._own[shown_id] = real_id
        if len(self._own) > _MOST_REMEMBERED:
            self._own.popitem(last=False)

    def remember_if_unmapped(self, ended: Record) -> None:
        if ended.response_id and not ended.upstream_response_id and not ended.retried:
            self.remember(ended.response_id, ended.response_id)

    async def real_id(self, shown_id: str) -> str:
        """If the ledger cannot say, the id is taken to be real, as nearly all are."""
        if real_id := self._own.get(shown_id):
            return real_id
        if self._at_once:
            with suppress(LedgerError):
                return self._at_once.real_id(shown_id)
        return await self._health.attempt("lookup", self._worker, lambda: self._table.real_id(shown_id)) or shown_id

    async def close(self) -> None:
        if self._at_once:
            self._at_once.close()
        await self._worker.finish(self._table.close)
