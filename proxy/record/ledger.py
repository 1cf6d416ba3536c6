"""The ledger: every turn's record, in SQLite or PostgreSQL."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from pydantic import SecretStr

from proxy.record import tables
from proxy.record.cost import Cost
from proxy.record.database import Database, LedgerError
from proxy.record.record import Record, read_stored, timestamp
from proxy.record.selection import AFTER_CLIENT_NAME, EVERY_TURN, Selection, client_name
from proxy.record.sqlite import SQLite

Location = Path | SecretStr
Dimension = Literal["cause", "would", "model", "client", "label", "upstream"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)

LAST_POSITION = 2**63 - 1
_LEAST_MAPPING_LIFETIME = timedelta(days=30)
"""Upstream keeps a stored response for this long, and so a client may chain to it."""
_IDS_PER_QUERY = 30_000
"""SQLite takes no more than 32,766 values."""
_NARROWED_BY_TOTALS = ("since", "until", "label", "client", "upstream", "drills")
_HOUR_LENGTH = len("2026-12-25T09")
_HAS_TERM = "id IN (SELECT turn_id FROM terms WHERE kind = ? AND term = ?)"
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

    def rank(self) -> tuple[int, int, int, str]:
        return -self.lost_or_failed, -self.problems, -self.turns, self.name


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
        # Writers take turns, so that positions become visible in order. The totals and `log --follow` rely on that.
        return self._database.write(*tables.statements_to_add(records), alone=True)

    def map_ids(self, real_ids: Mapping[str, str], time: str) -> int:
        return self._database.write((_MAP, [(shown, real, time) for shown, real in real_ids.items()]))

    def real_ids(self, shown_ids: Sequence[str]) -> dict[str, str]:
        """The real id for each of these ids that is mapped."""
        found: dict[str, str] = {}
        for start in range(0, len(shown_ids), _IDS_PER_QUERY):
            some = shown_ids[start : start + _IDS_PER_QUERY]
            sql = f"SELECT shown_id, real_id FROM aliases WHERE shown_id IN ({_places(some)})"
            found.update(self._database.read(sql, some))
        return found

    def prune(self, before: str, most: int) -> bool:
        """Delete some of the old records and mappings. Returns whether more may be left."""
        turns = "DELETE FROM turns WHERE position IN (SELECT position FROM turns WHERE time < ? ORDER BY time LIMIT ?)"
        terms = "DELETE FROM terms WHERE time IN (SELECT time FROM terms WHERE time < ? ORDER BY time LIMIT ?)"
        oldest_hour = "DELETE FROM totals WHERE hour < ? AND hour = (SELECT min(hour) FROM totals)"
        mappings = "DELETE FROM aliases WHERE shown_id IN (SELECT shown_id FROM aliases WHERE time < ? LIMIT ?)"
        expired = min(before, timestamp(datetime.now(UTC) - _LEAST_MAPPING_LIFETIME))
        deleted = self._database.write(
            (turns, [(before, most)]),
            (terms, [(before, most)]),
            (oldest_hour, [(before[:_HOUR_LENGTH],)]),
            (mappings, [(expired, most)]),
            alone=True,
        )
        return deleted > 0

    def close(self) -> None:
        self._database.close()

    def interrupt(self) -> None:
        """From any thread, make every call that waits on a server fail now."""
        self._database.interrupt()

    def last_position(self) -> int:
        rows = self._database.read("SELECT position FROM turns ORDER BY position DESC LIMIT 1")
        return int(rows[0][0]) if rows else 0

    def turns(
        self, selection: Selection = EVERY_TURN, *, limit: int, after: int = 0, up_to: int = LAST_POSITION
    ) -> list[tuple[int, Record]]:
        """The newest records between two positions, newest first, each with its own. A negative limit is none."""
        if not after and any(getattr(selection, field) for field in _NARROWED_BY_TOTALS):
            # The totals say between which positions such turns lie, or that there are none.
            hours = _hours(selection)
            sql = f"SELECT min(first_position), max(last_position) FROM totals WHERE {hours.sql}"
            [(first, last)] = self._database.read(sql, hours.values) or [(None, None)]
            if first is None:
                return []
            after = first - 1
            up_to = min(up_to, last)
        where = _turns(selection).also("position > ? AND position <= ?", after, up_to)
        rows = self._database.read(
            f"SELECT position, record, outcome FROM turns WHERE {where.sql} ORDER BY position DESC LIMIT ?",
            (*where.values, LAST_POSITION if limit < 0 else limit),
        )
        return [(position, read_stored(text, outcome)) for position, text, outcome in rows]

    def find(self, any_id: str) -> Record | None:
        """By the turn's id, its response's, or upstream's for the response or the request of any attempt."""
        places = [_Where(f"{column} = ?", (any_id,)) for column in tables.ID_COLUMNS]
        for where in (*places, _Where(_HAS_TERM, ("id", any_id))):
            sql = f"SELECT record, outcome FROM turns WHERE {where.sql} ORDER BY position DESC LIMIT 1"
            if rows := self._database.read(sql, where.values):
                return read_stored(*rows[0])
        return None

    def counts_by_hour(self, selection: Selection) -> list[tuple[str, str, int]]:
        """Rows of an hour (`2026-12-25T09`), an outcome and a number of turns."""
        totals = _totals(selection)
        rows = self._database.read(f"SELECT hour, outcome, sum(turns) {totals.sql} GROUP BY 1, 2", totals.values)
        return [(hour, outcome, int(turns)) for hour, outcome, turns in rows]

    def cost(self, selection: Selection) -> tuple[Cost, int]:
        """What recovering cost in the selected turns, and how many of them it saved."""
        totals = _totals(selection)
        sql = f"SELECT sum(CASE WHEN outcome = 'saved' THEN turns END), {tables.COST_SUMS} {totals.sql}"
        [sums] = self._database.read(sql, totals.values) or [(0,)]
        saved, *spent = (int(each or 0) for each in sums)
        return Cost(*spent), saved

    def shares(self, selection: Selection) -> dict[Dimension, list[Share]]:
        """The worst come first. Only the selected problems are counted, but `turns` counts every outcome."""
        totals = _totals(selection.changed(problems=False, outcome=(), cause="", would=""))
        chosen = Selection(problems=True, outcome=selection.outcome, cause=selection.cause, would=selection.would)
        problem = _in_both_tables(chosen)
        dimensions = ", ".join(DIMENSIONS)
        rows = self._database.read(
            f"""SELECT
                sum(CASE WHEN outcome IN ('lost', 'failed') AND {problem.sql} THEN turns ELSE 0 END),
                sum(CASE WHEN {problem.sql} THEN turns ELSE 0 END),
                sum(turns),
                {dimensions}
            {totals.sql} GROUP BY {dimensions}""",
            (*problem.values, *problem.values, *totals.values),
        )
        shares: dict[Dimension, dict[str, Share]] = {dimension: {} for dimension in DIMENSIONS}
        for lost_or_failed, problems, turns, *values in rows:
            for dimension, value in zip(DIMENSIONS, values, strict=True):
                name = client_name(value) if dimension == "client" else value
                share = shares[dimension].setdefault(name, Share(name))
                share.lost_or_failed += int(lost_or_failed)
                share.problems += int(problems)
                share.turns += int(turns)
        return {dimension: sorted(by_name.values(), key=Share.rank) for dimension, by_name in shares.items()}


def _places(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def _equal(where: _Where, selection: Selection, *columns: str) -> _Where:
    for column in columns:
        if value := getattr(selection, column):
            where = where.also(f"{column} = ?", value)
    return where


def _in_both_tables(selection: Selection) -> _Where:
    where = _equal(_Where("TRUE"), selection, "cause", "would", "model", "label", "upstream")
    if selection.drills is not None:
        where = where.also("drill = ?", int(selection.drills))
    if client := selection.client:
        starts = [client + rest for rest in ("", *AFTER_CLIENT_NAME)]
        where = where.also(f"substr(client, 1, length(?) + 2) IN ({_places(starts)})", client, *starts)
    if outcomes := selection.outcome:
        where = where.also(f"outcome IN ({_places(outcomes)})", *outcomes)
    # Only a problem has a cause. Saying so lets the planner use the index of problems.
    excludes_ok = outcomes and "ok" not in outcomes
    selects_only_problems = selection.problems or selection.would or excludes_ok
    if selects_only_problems:
        where = where.also("cause != ''")
    return where


def _only_in_turns(selection: Selection) -> _Where:
    where = _equal(_Where("TRUE"), selection, "session", "trace_id")
    return where.also(_HAS_TERM, "lost", selection.tool) if selection.tool else where


def _turns(selection: Selection) -> _Where:
    few = _only_in_turns(selection)
    where = _in_both_tables(selection).also(few.sql, *few.values)
    # Joining '' on keeps the planner from the index of times, which would have it sort every match by position.
    if selection.since:
        where = where.also("time || '' >= ?", selection.since)
    return where.also("time || '' < ?", selection.until) if selection.until else where


def _hours(selection: Selection) -> _Where:
    where = _in_both_tables(selection).also("hour >= ?", selection.since[:_HOUR_LENGTH])
    return where.also("hour < ?", selection.until) if selection.until else where


def _totals(selection: Selection) -> _Where:
    """A FROM and its WHERE. No totals are kept for a session, trace or tool: each has few enough turns to count now."""
    hours = _hours(selection)
    few = _only_in_turns(selection)
    if not few.values:
        return _Where(f"FROM totals WHERE {hours.sql}", hours.values)
    counted_now = tables.TOTALS_OF_TURNS.format(few.sql)
    return _Where(f"FROM ({counted_now}) AS totals WHERE {hours.sql}", few.values + hours.values)
