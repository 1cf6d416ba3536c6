"""The ledger: every turn's record, in SQLite or PostgreSQL."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import SecretStr

from proxy.record.advice import cause_of
from proxy.record.database import COUNT_NEW_TURNS, COUNTED_BY_HOUR, Database, LedgerError
from proxy.record.record import Record, read_stored, timestamp
from proxy.record.selection import AFTER_CLIENT_NAME, EVERY_TURN, Selection, client_name
from proxy.record.sqlite import SQLite

Location = Path | SecretStr
Dimension = Literal["cause", "would", "model", "client", "label"]

LAST_POSITION = 2**63 - 1
_LEAST_MAPPING_LIFETIME = timedelta(days=30)
"""Upstream keeps a stored response for this long, and so a client may chain to it."""
_IDS_PER_QUERY = 30_000
"""SQLite takes no more than 32,766 values."""
_HOUR_LENGTH = len("2026-12-25T09")
_ID_COLUMNS = ("id", "response_id", "upstream_response_id", "upstream_request_id")
_COPIED_FIELDS = (*_ID_COLUMNS, "time", "outcome", "model", "client", "label", "session", "trace_id")
_copied_from = attrgetter(*_COPIED_FIELDS)
_INSERT = f"""
    INSERT INTO turns ({", ".join(_COPIED_FIELDS)}, cause, would, record)
    VALUES ({"?, " * len(_COPIED_FIELDS)}?, ?, ?) ON CONFLICT (id) DO NOTHING"""
_MAP = """
    INSERT INTO aliases VALUES (?, ?, ?)
    ON CONFLICT (shown_id) DO UPDATE SET real_id = excluded.real_id, time = excluded.time"""


def _open_database(location: Location) -> Database:
    """It connects when it is first used, so only a bad URL or a missing extra fails here."""
    if isinstance(location, Path):
        return SQLite(location)
    try:
        from proxy.record.postgres import Postgres
    except ImportError:
        raise LedgerError("a PostgreSQL ledger needs the extra 'postgres': pip install 'turnguard[postgres]'") from None
    return Postgres(location.get_secret_value())


@dataclass
class Share:
    """The turns that have one model, client, label or the like."""

    name: str
    lost_or_failed: int = 0
    problems: int = 0
    turns: int = 0


class _Where(NamedTuple):
    sql: str
    values: tuple[object, ...] = ()

    def also(self, sql: str, *values: object) -> "_Where":
        return _Where(f"{self.sql} AND {sql}", (*self.values, *values))


class Ledger:
    """Every method blocks. Any thread may read, and one may write."""

    def __init__(self, location: Location) -> None:
        self._database = _open_database(location)
        self.name = self._database.name

    def write(self, records: Sequence[Record]) -> int:
        """One transaction. A record that is there already is skipped. Returns the number of rows changed."""
        # Alone, so that positions become visible in their order. The counts and `log --follow` rely on that.
        return self._database.write((_INSERT, list(map(_row, records))), (COUNT_NEW_TURNS, [()]), alone=True)

    def map_ids(self, real_ids: Mapping[str, str], time: str) -> int:
        return self._database.write((_MAP, [(shown, real, time) for shown, real in real_ids.items()]))

    def real_ids(self, shown_ids: Sequence[str]) -> dict[str, str]:
        """Those of these ids that are mapped."""
        found: dict[str, str] = {}
        for start in range(0, len(shown_ids), _IDS_PER_QUERY):
            some = shown_ids[start : start + _IDS_PER_QUERY]
            sql = f"SELECT shown_id, real_id FROM aliases WHERE shown_id IN ({_places(some)})"
            found.update(self._database.read(sql, some))
        return found

    def prune(self, before: str, most: int) -> bool:
        """Delete some of the old records and mappings. Returns whether more may be left."""
        turns = "DELETE FROM turns WHERE position IN (SELECT position FROM turns WHERE time < ? ORDER BY time LIMIT ?)"
        oldest_hour = "DELETE FROM hours WHERE hour < ? AND hour = (SELECT min(hour) FROM hours)"
        mappings = "DELETE FROM aliases WHERE shown_id IN (SELECT shown_id FROM aliases WHERE time < ? LIMIT ?)"
        expired = min(before, timestamp(datetime.now(UTC) - _LEAST_MAPPING_LIFETIME))
        deleted = self._database.write(
            (turns, [(before, most)]),
            (oldest_hour, [(before[:_HOUR_LENGTH],)]),
            (mappings, [(expired, most)]),
            alone=True,
        )
        return deleted > 0

    def close(self) -> None:
        self._database.close()

    def last_position(self) -> int:
        rows = self._database.read("SELECT position FROM turns ORDER BY position DESC LIMIT 1")
        return int(rows[0][0]) if rows else 0

    def turns(
        self, selection: Selection = EVERY_TURN, *, limit: int, after: int = 0, up_to: int = LAST_POSITION
    ) -> list[tuple[int, Record]]:
        """The newest records between two positions, newest first, each with its own. A negative limit is none."""
        if not after and (selection.since or selection.until or selection.label or selection.client):
            # The counts say between which positions such turns lie, or that there are none.
            hours = _hours(selection)
            sql = f"SELECT min(first_position), max(last_position) FROM hours WHERE {hours.sql}"
            [(first, last)] = self._database.read(sql, hours.values) or [(None, None)]
            if first is None:
                return []
            after, up_to = first - 1, min(up_to, last)
        where = _turns(selection).also("position > ? AND position <= ?", after, up_to)
        rows = self._database.read(
            f"SELECT position, record, outcome FROM turns WHERE {where.sql} ORDER BY position DESC LIMIT ?",
            (*where.values, LAST_POSITION if limit < 0 else limit),
        )
        return [(position, read_stored(text, outcome)) for position, text, outcome in rows]

    def find(self, any_id: str) -> Record | None:
        """By the turn's id, its response's, or upstream's for the response or the request."""
        for column in _ID_COLUMNS:
            sql = f"SELECT record, outcome FROM turns WHERE {column} = ? ORDER BY position DESC LIMIT 1"
            if rows := self._database.read(sql, (any_id,)):
                return read_stored(*rows[0])
        return None

    def counts_by_hour(self, selection: Selection) -> list[tuple[str, str, int]]:
        """Rows of an hour (`2026-12-25T09`), an outcome and a number of turns."""
        counts = _counts(selection)
        rows = self._database.read(f"SELECT hour, outcome, sum(turns) {counts.sql} GROUP BY 1, 2", counts.values)
        return [(hour, outcome, int(turns)) for hour, outcome, turns in rows]

    def shares(self, dimension: Dimension, selection: Selection) -> list[Share]:
        """The worst come first. Only the selected problems are counted, but `turns` counts every outcome."""
        counts = _counts(selection.changed(problems=False, outcome=(), cause="", would=""))
        problem = _in_both_tables(selection.changed(problems=True))
        rows = self._database.read(
            f"""SELECT {dimension},
                sum(CASE WHEN outcome IN ('lost', 'failed') AND {problem.sql} THEN turns ELSE 0 END),
                sum(CASE WHEN {problem.sql} THEN turns ELSE 0 END),
                sum(turns)
            {counts.sql} GROUP BY 1""",
            (*problem.values, *problem.values, *counts.values),
        )
        shares: dict[str, Share] = {}
        for value, lost_or_failed, problems, turns in rows:
            name = client_name(value) if dimension == "client" else value
            share = shares.setdefault(name, Share(name))
            share.lost_or_failed += int(lost_or_failed)
            share.problems += int(problems)
            share.turns += int(turns)
        return sorted(shares.values(), key=lambda each: (-each.lost_or_failed, -each.problems, -each.turns, each.name))


def _places(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def _row(record: Record) -> tuple[object, ...]:
    return (*_copied_from(record), cause_of(record), record.would_chiefly, record.json().decode())


def _equal(where: _Where, selection: Selection, *columns: str) -> _Where:
    for column in columns:
        if value := getattr(selection, column):
            where = where.also(f"{column} = ?", value)
    return where


def _in_both_tables(selection: Selection) -> _Where:
    where = _equal(_Where("TRUE"), selection, "cause", "would", "model", "label")
    if client := selection.client:
        starts = [client + rest for rest in ("", *AFTER_CLIENT_NAME)]
        where = where.also(f"substr(client, 1, length(?) + 2) IN ({_places(starts)})", client, *starts)
    if outcomes := selection.outcome:
        where = where.also(f"outcome IN ({_places(outcomes)})", *outcomes)
    # This may follow from the rest, but the planner needs it to use the index of problems.
    if selection.problems or selection.would or (outcomes and "ok" not in outcomes):
        where = where.also("cause != ''")
    return where


def _turns(selection: Selection) -> _Where:
    where = _equal(_in_both_tables(selection), selection, "session", "trace_id")
    # Joining '' on keeps the planner from the index of times, which would have it sort every match by position.
    if selection.since:
        where = where.also("time || '' >= ?", selection.since)
    return where.also("time || '' < ?", selection.until) if selection.until else where


def _hours(selection: Selection) -> _Where:
    where = _in_both_tables(selection).also("hour >= ?", selection.since[:_HOUR_LENGTH])
    return where.also("hour < ?", selection.until) if selection.until else where


def _counts(selection: Selection) -> _Where:
    """A FROM and its WHERE. Sessions and traces are too many to keep counts of, and small enough to count now."""
    hours = _hours(selection)
    if not (selection.session or selection.trace_id):
        return _Where(f"FROM hours WHERE {hours.sql}", hours.values)
    few = _equal(_Where("TRUE"), selection, "session", "trace_id")
    return _Where(f"FROM ({COUNTED_BY_HOUR.format(few.sql)}) AS hours WHERE {hours.sql}", few.values + hours.values)
