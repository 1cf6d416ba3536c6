"""The ledger as a SQLite file, which proxies on one machine may share."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from proxy.record.causes import cause_of
from proxy.record.database import (
    BUSY_SECONDS,
    LedgerError,
    Statement,
    Values,
    from_newer_release,
    of_another_program,
)
from proxy.record.record import Outcome, read_stored
from proxy.record.tables import statements_to_fill_in

_APPLICATION_ID = 0x54475244  # "TGRD"
_OWNER_ONLY = 0o600
_LOCK_POLL_SECONDS = 0.01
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
    (
        *(
            f"ALTER TABLE turns ADD COLUMN {column} TEXT"
            for column in ("cause", "would", "model", "client", "label", "session", "trace_id")
        ),
        "ALTER TABLE turns ADD COLUMN upstream_response_id TEXT",
        "ALTER TABLE turns ADD COLUMN upstream_request_id TEXT",
        """UPDATE turns SET
            cause = CASE WHEN outcome != 'ok' THEN cause_of(record, outcome) END,
            model = json_extract(record, '$.model'),
            client = json_extract(record, '$.client'),
            upstream_response_id = json_extract(record, '$.upstream_response_id'),
            upstream_request_id = json_extract(record, '$.upstream_request_id')""",
        "CREATE INDEX problems ON turns (position, outcome, cause, would) WHERE cause IS NOT NULL",
        *(
            f"CREATE INDEX turns_by_{column} ON turns ({column}) WHERE {column} IS NOT NULL"
            for column in (
                *("model", "label", "session", "trace_id"),
                *("response_id", "upstream_response_id", "upstream_request_id"),
            )
        ),
        "CREATE INDEX aliases_by_time ON aliases (time)",
        """CREATE TABLE hours (
            hour TEXT, outcome TEXT, cause TEXT, would TEXT, model TEXT, client TEXT, label TEXT,
            turns INTEGER NOT NULL, first_position INTEGER NOT NULL, last_position INTEGER NOT NULL,
            PRIMARY KEY (hour, outcome, cause, would, model, client, label)) WITHOUT ROWID""",
        "CREATE INDEX hours_by_position ON hours (last_position)",
    ),
    (
        "ALTER TABLE turns ADD COLUMN upstream TEXT",
        *(
            f"ALTER TABLE turns ADD COLUMN {column} INTEGER NOT NULL DEFAULT 0"
            for column in ("drill", "extra_input", "extra_output", "unmetered", "extra_ms")
        ),
        """CREATE TABLE terms (
            kind TEXT, term TEXT, turn_id TEXT, time TEXT NOT NULL, PRIMARY KEY (kind, term, turn_id)) WITHOUT ROWID""",
        "CREATE INDEX terms_by_time ON terms (time)",
        """CREATE TABLE totals (
            hour TEXT, outcome TEXT, cause TEXT, would TEXT, model TEXT, client TEXT, label TEXT, upstream TEXT,
            drill INTEGER, turns INTEGER NOT NULL, extra_input INTEGER NOT NULL, extra_output INTEGER NOT NULL,
            unmetered INTEGER NOT NULL, extra_ms INTEGER NOT NULL,
            first_position INTEGER NOT NULL, last_position INTEGER NOT NULL,
            PRIMARY KEY (hour, outcome, cause, would, model, client, label, upstream, drill)) WITHOUT ROWID""",
        "CREATE INDEX totals_by_position ON totals (last_position)",
        # `totals` replaces `hours`. An older proxy that is still running needs only its last row to go on writing.
        "DELETE FROM hours WHERE last_position < (SELECT max(last_position) FROM hours)",
    ),
)
VERSION = len(_MIGRATIONS)
_FIRST_VERSION_WITH_TOTALS = 3

log = logging.getLogger("turnguard")


def _cause_of(text: str, outcome: Outcome) -> str | None:
    return cause_of(read_stored(text, outcome))


def _switch_to_wal(database: sqlite3.Connection) -> None:
    """SQLite does not wait for this lock by itself, and proxies that make a ledger together all ask for it."""
    gives_up_at = monotonic() + BUSY_SECONDS
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or monotonic() >= gives_up_at:
                raise
        sleep(_LOCK_POLL_SECONDS)


class SQLite:
    """Each read has a connection of its own, so it finds a file that has been replaced or mended."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._writer: sqlite3.Connection | None = None
        self._written_inode: int | None = None

    def read(self, sql: str, values: Values = ()) -> list[Any]:
        with self._naming_the_ledger():
            if self._inode() is None:
                return []
            with closing(self._connect("ro")) as reader:
                version = self._version(reader)
                if 0 < version < VERSION:
                    self._open_for_writing().close()  # this migrates it
                return reader.execute(sql, values).fetchall() if version else []

    def write(self, *statements: Statement, alone: bool = False) -> int:
        try:
            with self._naming_the_ledger():
                if self._writer is None or self._inode() != self._written_inode:
                    self.close()
                    self._writer, self._written_inode = self._open_for_writing(), self._inode()
                with self._writer as database:
                    return sum(database.executemany(sql, rows).rowcount for sql, rows in statements)
        except LedgerError:
            self.close()
            raise

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None

    def interrupt(self) -> None:
        """There is no server, and a locked file fails by itself within `BUSY_SECONDS`."""

    @contextmanager
    def _naming_the_ledger(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise LedgerError(f"the ledger {self.name} cannot be used: {error}") from error

    def _inode(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _connect(self, mode: str) -> sqlite3.Connection:
        return sqlite3.connect(f"{self._path.as_uri()}?mode={mode}", timeout=BUSY_SECONDS, uri=True)

    def _open_for_writing(self) -> sqlite3.Connection:
        if self._inode() is None:
            with suppress(FileExistsError):  # if it is not a folder, the next line says so
                self._path.parent.mkdir(parents=True)
            self._path.touch(_OWNER_ONLY)
        with closing(self._connect("ro")) as reader:
            version = self._version(reader)  # refuses a file that is not ours before anything can change it
        for suffix in ("", "-wal", "-shm"):  # SQLite gives these two the ledger's mode when it makes them
            with suppress(FileNotFoundError, PermissionError):  # only its owner may change a file's mode
                Path(f"{self._path.resolve()}{suffix}").chmod(_OWNER_ONLY)
        database = self._connect("rw")
        try:
            _switch_to_wal(database)
            database.execute("PRAGMA synchronous = FULL")
            database.execute("PRAGMA journal_size_limit = 16777216")  # a migration's log is as large as the ledger
            if 0 < version < VERSION:
                log.info("migrating the ledger %s from format %d to %d", self.name, version, VERSION)
            if version < VERSION:
                self._migrate(database)
            if 0 < version < VERSION:
                # Until a proxy opens the ledger, every query would otherwise read through the migration's log.
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except BaseException:
            database.close()
            raise
        return database

    def _migrate(self, database: sqlite3.Connection) -> None:
        database.create_function("cause_of", 2, _cause_of, deterministic=True)
        with database:
            database.execute("BEGIN IMMEDIATE")  # another proxy may be migrating too
            found = self._version(database)
            for version in range(found, VERSION):
                for statement in _MIGRATIONS[version]:
                    database.execute(statement)
                database.execute(f"PRAGMA user_version = {version + 1}")
            if found < _FIRST_VERSION_WITH_TOTALS:
                for sql, rows in statements_to_fill_in(lambda *query: database.execute(*query).fetchall()):
                    database.executemany(sql, rows)

    def _version(self, database: sqlite3.Connection) -> int:
        version, application, tables = database.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if version > VERSION:
            raise from_newer_release(self.name, version)
        if tables and application != _APPLICATION_ID:
            raise of_another_program(self.name)
        return int(version)
