"""The ledger: a SQLite file of records, and of the response ids that stand for others."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from proxy.record.record import Outcome, Record, read_record

BUSY_SECONDS = 1

_APPLICATION_ID = 0x54475244  # "TGRD"
# A ledger's version is the number of these that it has had. Never edit one: add the next.
_MIGRATIONS = (
    (
        """CREATE TABLE turns (
            position INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            time TEXT NOT NULL,
            response_id TEXT,
            outcome TEXT NOT NULL,
            record TEXT NOT NULL)""",
        "CREATE INDEX turns_by_time ON turns (time, outcome)",
        "CREATE TABLE aliases (shown_id TEXT PRIMARY KEY, real_id TEXT NOT NULL, time TEXT NOT NULL)",
        f"PRAGMA application_id = {_APPLICATION_ID}",
    ),
)
VERSION = len(_MIGRATIONS)


class LedgerError(Exception):
    """Its text names the file and the cause."""


class Alias(NamedTuple):
    shown_id: str
    real_id: str
    time: str


def _read(text: str, outcome: Outcome) -> Record:
    record = read_record(text)
    record.stored_outcome = outcome
    return record


class Ledger:
    """Every method blocks. Reads open the file anew, so any thread or process may make them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._writer: sqlite3.Connection | None = None

    def write(self, records: Sequence[Record] = (), aliases: Sequence[Alias] = (), prune_before: str = "") -> None:
        """One transaction, synced to disk. Only one thread may write."""
        rows = [(each.id, each.time, each.response_id, each.outcome, each.json().decode()) for each in records]
        try:
            with self._naming_the_cause():
                if not self.path.exists():
                    self.close()  # else records would go on into a deleted file
                database = self._writer = self._writer or self._open_for_writing()
                with database:
                    database.executemany("INSERT OR IGNORE INTO turns VALUES (NULL, ?, ?, ?, ?, ?)", rows)
                    database.executemany("INSERT OR REPLACE INTO aliases VALUES (?, ?, ?)", aliases)
                    if prune_before:
                        database.execute("DELETE FROM turns WHERE time < ?", (prune_before,))
                        database.execute("DELETE FROM aliases WHERE time < ?", (prune_before,))
        except LedgerError:
            self.close()  # the next write starts afresh, and finds a file that has been mended or replaced
            raise

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None

    def turns(self, *, limit: int, since: str = "", problems: bool = False, after: int = 0) -> list[tuple[int, Record]]:
        """The newest records, newest first, each with its position in the ledger."""
        rows = self._query(
            "SELECT position, record, outcome FROM turns "
            "WHERE position > ? AND +time >= ? AND (outcome != 'ok' OR NOT ?) "
            "ORDER BY position DESC LIMIT ?",
            (after, since, problems, limit),
        )
        return [(position, _read(*row)) for position, *row in rows]

    def find(self, turn_or_response_id: str) -> Record | None:
        rows = self._query("SELECT record, outcome FROM turns WHERE id = ?", (turn_or_response_id,)) or self._query(
            "SELECT record, outcome FROM turns "
            "WHERE response_id IN (?1, (SELECT shown_id FROM aliases WHERE real_id = ?1)) "
            "ORDER BY position DESC LIMIT 1",
            (turn_or_response_id,),
        )
        return _read(*rows[0]) if rows else None

    def real_id(self, shown_id: str) -> str:
        rows = self._query("SELECT real_id FROM aliases WHERE shown_id = ?", (shown_id,))
        return str(rows[0][0]) if rows else shown_id

    def counts_by_hour(self, since: str) -> list[tuple[str, str, int]]:
        """Rows of an hour (`2026-12-25T09`), an outcome and a number of turns."""
        return self._query(
            "SELECT substr(time, 1, 13), outcome, count(*) FROM turns WHERE time >= ? GROUP BY 1, 2", (since,)
        )

    def _query(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        with self._naming_the_cause():
            if not self.path.exists():
                return []
            with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro", timeout=BUSY_SECONDS, uri=True)) as database:
                return database.execute(sql, parameters).fetchall() if self._version(database) else []

    def _open_for_writing(self) -> sqlite3.Connection:
        self._query("SELECT 1", ())  # refuses a file that is not ours before anything can change it
        self.path.parent.mkdir(parents=True, exist_ok=True)
        database = self._writer = sqlite3.connect(self.path, timeout=BUSY_SECONDS)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        with database:
            database.execute("BEGIN IMMEDIATE")  # another proxy may be migrating too
            for version in range(self._version(database), VERSION):
                for statement in _MIGRATIONS[version]:
                    database.execute(statement)
                database.execute(f"PRAGMA user_version = {version + 1}")
        return database

    def _version(self, database: sqlite3.Connection) -> int:
        version, application, tables = database.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if version > VERSION:
            raise LedgerError(
                f"the ledger {self.path} has format {version}, from a newer Turnguard; it is left untouched"
            )
        if tables and application != _APPLICATION_ID:
            raise LedgerError(f"the ledger {self.path} is another program's database; it is left untouched")
        return int(version)

    @contextmanager
    def _naming_the_cause(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise LedgerError(f"the ledger {self.path} cannot be used: {error}") from error
