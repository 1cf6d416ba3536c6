"""The ledger: every turn's record, in SQLite or PostgreSQL."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import SecretStr

from proxy.record.advice import cause_of
from proxy.record.database import COUNTED_BY_HOUR, Database, LedgerError
from proxy.record.record import Record, read_stored
from proxy.record.sqlite import SQLite

Location = Path | SecretStr
Dimension = Literal["cause", "would", "model", "client", "label"]

LAST_POSITION = 2**63 - 1
_HOUR_LENGTH = len("2026-12-25T09")
_ID_COLUMNS = ("id", "response_id", "upstream_response_id", "upstream_request_id")
_COPIED_FIELDS = (*_ID_COLUMNS, "time", "outcome", "model", "client", "label", "session", "trace_id")
_copied_from = attrgetter(*_COPIED_FIELDS)
_INSERT = f"""
    INSERT INTO turns ({", ".join(_COPIED_FIELDS)}, cause, would, record)
    VALUES ({"?, " * len(_COPIED_FIELDS)}?, ?, ?) ON CONFLICT (id) DO NOTHING"""
_COUNT_NEW_TURNS = f"""
    INSERT INTO hours {COUNTED_BY_HOUR.format("position > (SELECT coalesce(max(last_position), 0) FROM hours)")}
    ON CONFLICT (hour, outcome, cause, would, model, client, label)
    DO UPDATE SET turns = hours.turns + excluded.turns, last_position = excluded.last_position"""


def open_database(location: Location) -> Database:
    """It connects when it is first used, so only a bad URL or a missing extra fails here."""
    if isinstance(location, Path):
        return SQLite(location)
    try:
        from proxy.record.postgres import Postgres
    except ImportError:
        raise LedgerError("a PostgreSQL ledger needs the extra 'postgres': pip install 'turnguard[postgres]'") from None
    return Postgres(location.get_secret_value())


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which turns. An empty field selects all."""

    since: str = ""
    until: str = ""
    """Both are timestamps, or the start of one. Counts take them to the whole hour."""
    problems: bool = False
    outcomes: tuple[str, ...] = ()
    cause: str = ""
    would: str = ""
    model: str = ""
    client: str = ""
    label: str = ""
    session: str = ""
    trace_id: str = ""


EVERY_TURN = Selection()


class Share(NamedTuple):
    """The turns that have one model, client, label or the like."""

    name: str
    lost_or_failed: int
    problems: int
    turns: int


class _Where(NamedTuple):
    sql: str
    values: tuple[object, ...] = ()

    def also(self, sql: str, *values: object) -> "_Where":
        return _Where(f"{self.sql} AND {sql}", (*self.values, *values))


class Ledger:
    """Every method blocks. Each thread needs a `Ledger` of its own."""

    def __init__(self, location: Location) -> None:
        self._database = open_database(location)
        self.name = self._database.name

    def write(self, records: Sequence[Record]) -> int:
        """One transaction. A record that is there already is skipped. Returns the number of rows changed."""
        # Alone, so that positions become visible in their order. The counts and `log --follow` rely on that.
        return self._database.write((_INSERT, list(map(_row, records))), (_COUNT_NEW_TURNS, [()]), alone=True)

    def prune(self, before: str, most: int) -> bool:
        """Delete some of the old records. Returns whether more may be left."""
        old = "DELETE FROM turns WHERE position IN (SELECT position FROM turns WHERE time < ? ORDER BY time LIMIT ?)"
        oldest_hour = "DELETE FROM hours WHERE hour < ? AND hour = (SELECT min(hour) FROM hours)"
        return self._database.write((old, [(before, most)]), (oldest_hour, [(before[:_HOUR_LENGTH],)]), alone=True) > 0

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

    def problems_by(self, dimension: Dimension, selection: Selection, *, limit: int) -> list[Share]:
        """Those that have selected problems, worst first. `turns` counts their healthy turns too."""
        counts = _counts(replace(selection, problems=False, outcomes=(), cause="", would=""))
        problem = _in_both_tables(replace(selection, problems=True))
        rows = self._database.read(
            f"""SELECT * FROM (
                SELECT {dimension},
                    sum(CASE WHEN outcome IN ('lost', 'failed') AND {problem.sql} THEN turns ELSE 0 END),
                    sum(CASE WHEN {problem.sql} THEN turns ELSE 0 END) AS problems,
                    sum(turns)
                {counts.sql} GROUP BY 1
            ) AS shares WHERE problems > 0 ORDER BY 2 DESC, 3 DESC, 1 LIMIT ?""",
            (*problem.values, *problem.values, *counts.values, limit),
        )
        return [Share(name, *map(int, numbers)) for name, *numbers in rows]


def _row(record: Record) -> tuple[object, ...]:
    return (*_copied_from(record), cause_of(record), record.would_chiefly, record.json().decode())


def _equal(where: _Where, selection: Selection, *columns: str) -> _Where:
    for column in columns:
        if value := getattr(selection, column):
            where = where.also(f"{column} = ?", value)
    return where


def _in_both_tables(selection: Selection) -> _Where:
    where = _equal(_Where("TRUE"), selection, "cause", "would", "model", "client", "label")
    if outcomes := selection.outcomes:
        where = where.also(f"outcome IN ({', '.join('?' * len(outcomes))})", *outcomes)
    # Said even where it follows from the rest, as it lets the index of problems be used.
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
