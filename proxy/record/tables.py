"""What the ledger keeps beside each record so that it can be found and counted, in SQL that both databases take.

turns    One row for each record: its JSON, and copies of the fields that are searched.
terms    What a record has several of, and is found by: earlier ids, and the tools whose calls it lost.
totals   Sums for each hour and kind of turn, so that the page reads thousands of rows and not millions.
aliases  The id mapping.
"""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from proxy.record.causes import cause_of
from proxy.record.cost import Cost
from proxy.record.database import Statement, Values
from proxy.record.record import Record, read_stored

ID_COLUMNS = ("id", "response_id", "upstream_response_id", "upstream_request_id")
_COPIED = (*ID_COLUMNS, "time", "outcome", "model", "client", "label", "upstream", "session", "trace_id")
_COST_COLUMNS = ("extra_input", "extra_output", "unmetered", "extra_ms")
_COLUMNS = (*_COPIED, "cause", "would", "record", "drill", *_COST_COLUMNS)
_copied_from = attrgetter(*_COPIED)
_OLD_ROWS_AT_A_TIME = 2000

_INSERT_TURN = f"""
    INSERT INTO turns ({", ".join(_COLUMNS)}) VALUES ({", ".join("?" * len(_COLUMNS))}) ON CONFLICT (id) DO NOTHING"""
_INSERT_TERM = "INSERT INTO terms (kind, term, turn_id, time) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
_SET_DRILL_AND_COST = f"UPDATE turns SET drill = ?, {' = ?, '.join(_COST_COLUMNS)} = ? WHERE position = ?"

COST_SUMS = ", ".join(f"sum({column}) AS {column}" for column in _COST_COLUMNS)
TOTALS_OF_TURNS = f"""
    SELECT substr(time, 1, 13) AS hour, outcome, coalesce(cause, '') AS cause, coalesce(would, '') AS would,
        coalesce(model, '') AS model, coalesce(client, '') AS client, coalesce(label, '') AS label,
        coalesce(upstream, '') AS upstream, drill,
        count(*) AS turns, {COST_SUMS}, min(position) AS first_position, max(position) AS last_position
    FROM turns WHERE {{}} GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9"""
_COUNT_NEW_TURNS = f"""
    INSERT INTO totals {TOTALS_OF_TURNS.format("position > (SELECT coalesce(max(last_position), 0) FROM totals)")}
    ON CONFLICT (hour, outcome, cause, would, model, client, label, upstream, drill) DO UPDATE SET
        {", ".join(f"{column} = totals.{column} + excluded.{column}" for column in ("turns", *_COST_COLUMNS))},
        last_position = excluded.last_position"""


def statements_to_add(records: Sequence[Record]) -> list[Statement]:
    """They skip a record that is there already."""
    terms = [term for record in records for term in _terms(record)]
    statements: list[Statement] = [(_INSERT_TURN, list(map(_row, records))), (_COUNT_NEW_TURNS, [()])]
    return [*statements, (_INSERT_TERM, terms)] if terms else statements


def statements_to_fill_in(read: Callable[[str, Values], list[Any]]) -> Iterator[Statement]:
    """For a ledger from before release 0.4, whose turns have no terms, costs or totals. Run each as it is given."""
    sql = """
        SELECT position, record, outcome FROM turns WHERE position > ? AND (cause != '' OR record LIKE ?)
        ORDER BY position LIMIT ?"""
    last = 0
    while rows := read(sql, (last, '%"injected":"%', _OLD_ROWS_AT_A_TIME)):
        records = {position: read_stored(text, outcome) for position, text, outcome in rows}
        updates = []
        for position, record in records.items():
            # Those releases measured waits, but did not say what a discarded attempt had cost.
            cost = Cost(unmetered_attempts=len(record.retried), ms=record.waited_ms)
            if record.injected or any(cost):
                updates.append((int(bool(record.injected)), *cost, position))
        yield _SET_DRILL_AND_COST, updates
        yield _INSERT_TERM, [term for record in records.values() for term in _terms(record)]
        last = max(records)
    yield _COUNT_NEW_TURNS, [()]


def _row(record: Record) -> Values:
    derived = (cause_of(record), record.would_chiefly, record.json().decode(), int(bool(record.injected)))
    return *_copied_from(record), *derived, *Cost.of(record)


def _terms(record: Record) -> Iterator[Values]:
    for earlier_id in record.earlier_request_ids + record.earlier_response_ids:
        yield "id", earlier_id, record.id, record.time
    for tool in record.lost_calls:
        yield "lost", tool, record.id, record.time
