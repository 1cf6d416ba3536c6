"""The ledger in PostgreSQL, which replicas on many machines may share. It needs the extra `postgres`."""

import logging
import re
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import LockNotAvailable, QueryCanceled
from psycopg_pool import ConnectionPool

from proxy.record.database import LedgerError, Statement, Values, from_newer_release, of_another_program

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
# The last one frees the writers' lock if the replica that holds it freezes.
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
)
VERSION = len(_MIGRATIONS)

# It quotes nothing: in a URL that is misread, any part may be a piece of the password.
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

    def read(self, sql: str, values: Values = ()) -> list[Any]:
        def query(connection: _Connection) -> list[Any]:
            if not (self._version or self._stored_version(connection)):
                return []
            return connection.execute(sql.replace("?", "%s"), _storable(values, connection)).fetchall()

        return self._run(query)

    def write(self, *statements: Statement, alone: bool = False) -> int:
        def transact(connection: _Connection) -> int:
            if self._version < VERSION:
                self._migrate(connection)
            changed = 0
            with connection.transaction(), connection.cursor() as cursor:
                if alone:
                    cursor.execute(_WAIT_FOR_OTHER_WRITERS)
                for sql, rows in statements:
                    cursor.executemany(sql.replace("?", "%s"), [_storable(row, connection) for row in rows])
                    changed += cursor.rowcount
            return changed

        return self._run(transact)

    def close(self) -> None:
        if self._pool:
            self._pool.close(timeout=0)

    def _run(self, work: Callable[[_Connection], T], *, may_repeat: bool = True) -> T:
        """A failure closes the pool, whose other connections are likely dead too and would be replaced only slowly."""
        pool = None
        try:
            with (pool := self._open_pool()).connection() as connection:
                return work(connection)
        except psycopg.Error as error:
            if pool and not isinstance(error, LockNotAvailable | QueryCanceled):
                pool.close(timeout=0)
                if may_repeat:  # the server may have restarted
                    return self._run(work, may_repeat=False)
            cause = str(error).strip().partition("\n")[0]
            raise LedgerError(f"the ledger {self.name} cannot be used: {cause}") from None

    def _open_pool(self) -> ConnectionPool:
        with self._opening:
            if self._pool is None or self._pool.closed:
                # A pool only times out. A connection of our own fails at once, and says why.
                with psycopg.connect(**self._options) as first:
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
            for migration in _MIGRATIONS[self._stored_version(connection) :]:
                connection.execute(migration)
                connection.execute("UPDATE turnguard_format SET version = version + 1")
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


def _storable(values: Values, connection: _Connection) -> Values:
    """NUL, or a character that the database's encoding lacks, would fail its whole batch for ever.

    This changes only the columns that are searched. The record itself is ASCII, and keeps the name as it came.
    """
    encoding = connection.info.encoding

    def escaped(text: str) -> str:
        fitted = text.replace("\0", "\ufffd").encode(encoding, "backslashreplace").decode(encoding)
        return text if fitted == text else fitted[:_LONGEST_INDEXED_NAME]

    return [escaped(value) if isinstance(value, str) else value for value in values]
