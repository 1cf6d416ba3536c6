import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from proxy.record.ledger import VERSION, Alias, Ledger, LedgerError
from proxy.record.record import Record

DUMPS = sorted(Path(__file__).parent.glob("format_*.sql"))


@pytest.fixture
def ledger(tmp_path):
    with closing(Ledger(tmp_path / "a folder?" / "turns.db")) as opened:
        yield opened


def test_reading_a_ledger_that_does_not_exist_makes_none(ledger):
    assert (ledger.turns(limit=5), ledger.find("x"), ledger.real_id("x"), ledger.path.exists()) == (
        [],
        None,
        "x",
        False,
    )


def test_records_are_filtered_found_and_pruned(ledger):
    old = Record(time="2026-01-01T00:00:00.000Z", finish_reason="stalled", stored_outcome="failed")
    new = Record(time="2026-02-01T00:00:00.000Z", finish_reason="stop", response_id="resp_shown", stored_outcome="ok")
    ledger.write([old, new], [Alias("resp_shown", "resp_real", new.time), Alias("resp_old", "x", old.time)])
    assert ledger.turns(limit=5) == [(2, new), (1, old)]
    assert ledger.turns(limit=5, problems=True) == [(1, old)]
    assert ledger.turns(limit=5, since="2026-01-15") == ledger.turns(limit=5, after=1) == [(2, new)]
    assert [ledger.find(key) for key in (new.id, "resp_shown", "resp_real")] == [new] * 3
    ledger.write(prune_before="2026-01-15")
    assert (ledger.turns(limit=5), ledger.real_id("resp_old"), ledger.real_id("resp_shown")) == (
        [(2, new)],
        "resp_old",
        "resp_real",
    )


@pytest.mark.parametrize(
    ("script", "cause"),
    [(f"PRAGMA user_version = {VERSION + 1}", "newer Turnguard"), ("CREATE TABLE recipes (name)", "another program")],
)
def test_a_file_that_is_not_ours_to_write_is_left_untouched(tmp_path, script, cause):
    path = tmp_path / "turns.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    before = path.read_bytes()
    for use in (lambda: Ledger(path).write([Record()]), lambda: Ledger(path).turns(limit=1)):
        with pytest.raises(LedgerError, match=cause):
            use()
    assert path.read_bytes() == before


def test_there_is_a_dump_of_every_format():
    assert [dump.stem for dump in DUMPS] == [f"format_{version + 1}" for version in range(VERSION)]


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
def test_a_ledger_of_any_format_opens_whole(tmp_path, dump):
    with closing(sqlite3.connect(tmp_path / "turns.db")) as database:
        database.executescript(dump.read_text())
    with closing(Ledger(tmp_path / "turns.db")) as ledger:
        ledger.write([Record()])
        assert len(ledger.turns(limit=5)) == 2
        assert (ledger.find("turn_1").dropped_calls, ledger.real_id("resp_shown")) == (["save_note"], "resp_real")
