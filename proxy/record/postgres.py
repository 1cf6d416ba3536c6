"""The ledger in PostgreSQL, which replicas on many machines may share. It needs the extra `postgres`."""

import logging
import os
import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import LockNotAvailable, QueryCanceled
from psycopg_pool import ConnectionPool

from proxy.record.database import LedgerError, Statement, Values, from_newer_release, not_answering, of_another_program
from proxy.record.tables import statements_to_fill_in

T = TypeVar("T")
_Connection = psycopg.Connection[Any]

# Without these, a server that has gone silent would hold a connection for many minutes. The URL may override them.
_DEFAULTS = {
    "connect_timeout": 2,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "fallback_application_name": "turnguard",
}
# The last timeout frees the writers' lock if the replica that holds it freezes.
_TIMEOUTS = "SET statement_timeout = '10s'; SET lock_timeout = '2s'; SET idle_in_transaction_session_timeout = '5s'"
# With the database's own encoding, psycopg can say what it is able to store. SQL_ASCII stores any bytes.
_ENCODING = "SELECT set_config('client_encoding', replace(getdatabaseencoding(), 'SQL_ASCII', 'UTF8'), false)"
_MOST_CONNECTIONS = 4
_POOL_SECONDS = 2
_LONGEST_INDEXED_NAME = 800
_WAIT_FOR_OTHER_WRITERS = "SELECT pg_advisory_xact_lock(1413960260, hashtext(current_schema()))"

# A ledger's version is the number of these that it has had. Never edit one: add the next.
_MIGRATIONS = (
    """
    CREATE TABLE turnguard_format (version integer NOT NULL);
    INSERT INTO turnguard_format VALUES (0);
    CREATE TABLE turns (
        position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        id text NOT NULL UNIQUE,
        time text COLLATE "C" NOT NULL,
        outcome text NOT NULL,
        record text NOT NULL,
        cause text, would text, model text, client text, label text, session text, trace_id text,
        response_id text, upstream_response_id text, upstream_request_id text);
    CREATE INDEX ON turns (time);
    CREATE INDEX ON turns (position, outcome, cause, would) WHERE cause IS NOT NULL;
    CREATE INDEX ON turns (model, position) WHERE model IS NOT NULL;
    CREATE INDEX ON turns (label, position) WHERE label IS NOT NULL;
    CREATE INDEX ON turns (session, position) WHERE session IS NOT NULL;
    CREATE INDEX ON turns (trace_id, position) WHERE trace_id IS NOT NULL;
    CREATE INDEX ON turns (response_id, position) WHERE response_id IS NOT NULL;
    CREATE INDEX ON turns (upstream_response_id, position) WHERE upstream_response_id IS NOT NULL;
    CREATE INDEX ON turns (upstream_request_id, position) WHERE upstream_request_id IS NOT NULL;
    CREATE TABLE aliases (shown_id text PRIMARY KEY, real_id text NOT NULL, time text COLLATE "C" NOT NULL);
    CREATE INDEX ON aliases (time);
    CREATE TABLE hours (
        hour text COLLATE "C", outcome text, cause text, would text, model text, client text, label text,
        turns integer NOT NULL, first_position bigint NOT NULL, last_position bigint NOT NULL,
        PRIMARY KEY (hour, outcome, cause, would, model, client, label));
    CREATE INDEX ON hours (last_position)
    """,
    # `totals` replaces `hours`. During a rollout, an older replica needs only its last row to go on writing.
    """
    ALTER TABLE turns ADD upstream text, ADD drill integer NOT NULL DEFAULT 0,
        ADD extra_input integer NOT NULL DEFAULT 0, ADD extra_output integer NOT NULL DEFAULT 0,
        ADD unmetered integer NOT NULL DEFAULT 0, ADD extra_ms integer NOT NULL DEFAULT 0;
    CREATE TABLE terms (
        kind text, term text, turn_id text, time text COLLATE "C" NOT NULL, PRIMARY KEY (kind, term, turn_id));
    CREATE INDEX ON terms (time);
    CREATE TABLE totals (
        hour text COLLATE "C", outcome text, cause text, would text, model text, client text, label text,
        upstream text, drill integer, turns integer NOT NULL, extra_input bigint NOT NULL,
        extra_output bigint NOT NULL, unmetered bigint NOT NULL, extra_ms bigint NOT NULL,
        first_position bigint NOT NULL, last_position bigint NOT NULL,
        PRIMARY KEY (hour, outcome, cause, would, model, client, label, upstream, drill));
    CREATE INDEX ON totals (last_position);
    DELETE FROM hours WHERE last_position < (SELECT max(last_position) FROM hours)
    """,
)
VERSION = len(_MIGRATIONS)
_FIRST_VERSION_WITH_TOTALS = 2

# This message quotes no part of the URL. If the URL is misread, any part may be a piece of the password.
_BAD_URL = "TURNGUARD_LEDGER is not a valid PostgreSQL URL; percent-encode any @ / ? % or space in its password"

# The pool would repeat, with the server's address, each failure that `LedgerError` names.
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)


class Postgres:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            raise LedgerError(_BAD_URL) from None
        host, port, database = (str(given.get(part, "")) for part in ("host", "port", "dbname"))
        if "@" in host + database or not re.fullmatch(r"[\d,]*", port):
            raise LedgerError(_BAD_URL)
        self.name = f"postgresql://{host}{port and ':'}{port}/{database}"
        self._options: dict[str, Any] = _DEFAULTS | given
        self._options |= {"client_encoding": "UTF8", "autocommit": True, "prepare_threshold": None}
        self._pool: ConnectionPool | None = None
        self._opening = threading.Lock()
        self._version = 0
        self._busy: set[_Connection] = set()
        self._is_interrupted = False

    def read(self, sql: str, values: Values = ()) -> list[Any]:
        def query(connection: _Connection) -> list[Any]:
            if not (self._version or self._stored_version(connection)):
                return []
            if self._version < VERSION:
                self._migrate(connection)
            return _read(connection, sql, values)

        return self._run(query)

    def write(self, *statements: Statement, alone: bool = False) -> int:
        def transact(connection: _Connection) -> int:
            if self._version < VERSION:
                self._migrate(connection)
            with connection.transaction():
                if alone:
                    connection.execute(_WAIT_FOR_OTHER_WRITERS)
                return sum(_write(connection, statement) for statement in statements)

        return self._run(transact)

    def close(self) -> None:
        if self._pool:
            self._pool.close(timeout=0)

    def interrupt(self) -> None:
        """A frozen server still acknowledges packets, so no timeout of the connection would ever end the wait."""
        self._is_interrupted = True
        for connection in list(self._busy):
            with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(connection.fileno())) as same_socket:
                same_socket.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def _interruptible(self, connection: _Connection) -> Iterator[None]:
        self._busy.add(connection)
        try:
            if self._is_interrupted:
                raise not_answering(self.name)
            yield
        finally:
            self._busy.discard(connection)

    def _run(self, work: Callable[[_Connection], T], *, may_repeat: bool = True) -> T:
        """A failure closes the pool, whose other connections are likely dead too and would be replaced only slowly."""
        pool = None
        try:
            with (pool := self._open_pool()).connection() as connection, self._interruptible(connection):
                return work(connection)
        except psycopg.Error as error:
            if pool and not isinstance(error, LockNotAvailable | QueryCanceled):
                pool.close(timeout=0)
                if may_repeat and not self._is_interrupted:  # the server may have restarted
                    return self._run(work, may_repeat=False)
            cause = str(error).strip().partition("\n")[0]
            raise LedgerError(f"the ledger {self.name} cannot be used: {cause}") from None

    def _open_pool(self) -> ConnectionPool:
        with self._opening:
            if self._pool is None or self._pool.closed:
                # A pool only times out. A connection of our own fails at once, and says why.
                with psycopg.connect(**self._options) as first, self._interruptible(first):
                    _configure(first)
                    self._version = self._stored_version(first)
                self._pool = ConnectionPool(
                    kwargs=self._options,
                    configure=_configure,
                    min_size=2,
                    max_size=_MOST_CONNECTIONS,
                    timeout=_POOL_SECONDS,
                    open=True,
                )
            return self._pool

    def _migrate(self, connection: _Connection) -> None:
        with connection.transaction():
            connection.execute(_WAIT_FOR_OTHER_WRITERS)
            connection.execute("SET LOCAL statement_timeout = 0")  # it may have millions of turns to count
            found = self._stored_version(connection)
            for migration in _MIGRATIONS[found:]:
                connection.execute(migration)
                connection.execute("UPDATE turnguard_format SET version = version + 1")
            if found < _FIRST_VERSION_WITH_TOTALS:
                for statement in statements_to_fill_in(partial(_read, connection)):
                    _write(connection, statement)
        self._version = VERSION

    def _stored_version(self, connection: _Connection) -> int:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        names = {name for (name,) in tables}
        if "turnguard_format" not in names:
            if names & {"turns", "aliases", "hours"}:
                raise of_another_program(self.name)
            return 0
        [(version,)] = connection.execute("SELECT version FROM turnguard_format")
        if version > VERSION:
            raise from_newer_release(self.name, version)
        return int(version)


def _configure(connection: _Connection) -> None:
    # At a stricter level, a writer would not see what was committed while it waited for the other writers.
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    connection.execute(f"{_TIMEOUTS}; {_ENCODING}")


def _read(connection: _Connection, sql: str, values: Values) -> list[Any]:
    return connection.execute(sql.replace("?", "%s"), _storable(values, connection)).fetchall()


def _write(connection: _Connection, statement: Statement) -> int:
    sql, rows = statement
    with connection.cursor() as cursor:
        cursor.executemany(sql.replace("?", "%s"), [_storable(row, connection) for row in rows])
        return cursor.rowcount


def _storable(values: Values, connection: _Connection) -> Values:
    """NUL, or a character that the database's encoding lacks, would fail its whole batch for ever.

    This changes only the columns that are searched. The record itself is ASCII, and keeps the name as it came.
    """
    encoding = connection.info.encoding

    def escaped(text: str) -> str:
        fitted = text.replace("\0", "\ufffd").encode(encoding, "backslashreplace").decode(encoding)
        return text if fitted == text else fitted[:_LONGEST_INDEXED_NAME]

    return [escaped(value) if isinstance(value, str) else value for value in values]
