"""What the step from release 0.3's format adds to old turns, in SQLite and in PostgreSQL."""

import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from proxy.record import tables
from proxy.record.cost import Cost
from proxy.record.record import Record
from proxy.record.selection import Selection

TIME = "2026-12-30T09:00:00.000Z"
DRILL = Record(time=TIME, finish_reason="stop", injected="limit")
SAVED = Record(time=TIME, finish_reason="stop", retried=["stream_cut"], waited_ms=800, model="\0")
LOST = Record(time=TIME, finish_reason="scaffolding_leak", leaked_calls=["deploy"])
# Release 0.3 ran this after each batch.
OLD_COUNTING = """
    INSERT INTO hours SELECT substr(time, 1, 13), outcome, coalesce(cause, ''), '', '', '', '',
        count(*), min(position), max(position)
    FROM turns WHERE position > (SELECT coalesce(max(last_position), 0) FROM hours) GROUP BY 1, 2, 3
    ON CONFLICT (hour, outcome, cause, would, model, client, label)
    DO UPDATE SET turns = hours.turns + excluded.turns, last_position = excluded.last_position"""


@pytest.fixture
def write_as_before(location):
    """Makes a ledger of release 0.3, and returns what adds a record as that release did."""
    folder = Path(__file__).parent
    if isinstance(location, Path):
        location.parent.mkdir()
        connection, place = sqlite3.connect(location, isolation_level=None), "?"
        connection.executescript((folder / "format_2.sql").read_text())
    else:
        connection, place = psycopg.connect(location.get_secret_value(), autocommit=True), "%s"
        connection.execute((folder / "postgres_1.sql").read_text())

    def write(record):
        row = (record.id, record.time, record.outcome, "a cause" if record.is_problem else None, record.json().decode())
        connection.execute(
            f"INSERT INTO turns (id, time, outcome, cause, record) VALUES ({', '.join([place] * 5)})", row
        )
        connection.execute(OLD_COUNTING)

    with closing(connection):
        yield write


def found(ledger, **filters):
    return [record.id for _, record in ledger.turns(Selection(since=TIME, **filters), limit=9)]


def test_a_reader_finds_old_drills_tools_and_costs(write_as_before, ledger, monkeypatch):
    monkeypatch.setattr(tables, "_OLD_ROWS_AT_A_TIME", 2)
    for record in (DRILL, SAVED, LOST):
        write_as_before(record)
    assert found(ledger, drills=True) == [DRILL.id]
    assert found(ledger, tool="deploy") == [LOST.id]
    assert ledger.cost(Selection(since=TIME)) == (Cost(unmetered_attempts=1, ms=800), 1)


def test_an_older_proxy_goes_on_writing_during_a_rollout(write_as_before, ledger):
    ledger.write([])
    write_as_before(SAVED)
    ledger.write([LOST])
    assert found(ledger) == [LOST.id, SAVED.id]
    assert sum(turns for *_, turns in ledger.counts_by_hour(Selection(since=TIME))) == 2
