"""The ledger in PostgreSQL, which replicas on many machines may share. It needs the extra `postgres`."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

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
        self._options: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "UTF8"}
        self._connection: _Connection | None = None
        self._version = 0

    def read(self, sql: str, values: Values = ()) -> list[Any]:
        def query(connection: _Connection) -> list[Any]:
            self._version = self._version or self._stored_version(connection)
            return connection.execute(sql.replace("?", "%s"), _storable(values)).fetchall() if self._version else []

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
                    cursor.executemany(sql.replace("?", "%s"), map(_storable, rows))
                    changed += cursor.rowcount
            return changed

        return self._run(transact)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._version = None, 0

    def _run(self, work: Callable[[_Connection], T]) -> T:
        reused = self._connection
        try:
            return work(reused or self._connect())
        except psycopg.Error as error:
            went_stale = reused and reused.broken
            self.close()
            if went_stale:  # as after a restart of the server, which a new connection may well reach
                return self._run(work)
            cause = str(error).strip().partition("\n")[0]
            raise LedgerError(f"the ledger {self.name} cannot be used: {cause}") from None

    def _connect(self) -> _Connection:
        self._connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
        self._connection.execute(_TIMEOUTS)
        return self._connection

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


def _storable(values: Values) -> Values:
    """PostgreSQL's text cannot hold NUL, and one such name would fail its whole batch for ever."""
    return [value.replace("\0", "\ufffd") if isinstance(value, str) else value for value in values]
