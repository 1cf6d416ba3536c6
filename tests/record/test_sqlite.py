"""What is particular to a ledger in a file: its formats, and its mode."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from proxy.record.database import LedgerError
from proxy.record.ledger import Ledger, Share
from proxy.record.record import Record
from proxy.record.selection import EVERY_TURN, Selection
from proxy.record.sqlite import VERSION

DUMPS = sorted(Path(__file__).parent.glob("format_*.sql"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "turns.db"


def run_script(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@pytest.fixture
def rival(path):
    """Another proxy, which has locked the new file to set it up."""
    with closing(sqlite3.connect(path)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield database


def test_a_writer_waits_for_another_that_is_making_the_ledger(path, rival, monkeypatch):
    monkeypatch.setattr("proxy.record.sqlite.sleep", lambda _: rival.rollback())
    with closing(Ledger(path)) as ledger:
        ledger.write([Record()])
        assert len(ledger.turns(limit=5)) == 1


@pytest.mark.usefixtures("rival")
def test_a_writer_gives_up_on_a_new_ledger_that_stays_locked(path, monkeypatch):
    monkeypatch.setattr("proxy.record.sqlite.BUSY_SECONDS", 0.05)
    with pytest.raises(LedgerError, match="locked"):
        Ledger(path).write([Record()])


def test_reading_makes_no_file(path):
    assert Ledger(path).turns(limit=5) == []
    assert not path.exists()


@pytest.mark.parametrize(
    ("script", "cause"),
    [(f"PRAGMA user_version = {VERSION + 1}", "newer Turnguard"), ("CREATE TABLE recipes (name)", "another program")],
)
def test_a_file_that_is_not_ours_to_write_is_left_untouched(path, script, cause):
    run_script(path, script)
    content, mode = path.read_bytes(), path.stat().st_mode
    for use in (lambda: Ledger(path).write([Record()]), lambda: Ledger(path).turns(limit=1)):
        with pytest.raises(LedgerError, match=cause):
            use()
    assert path.read_bytes() == content
    assert path.stat().st_mode == mode


@pytest.mark.parametrize("in_use", [False, True])
def test_only_its_owner_may_read_a_ledger(path, in_use):
    with closing(Ledger(path)) as earlier, closing(Ledger(path)) as ledger:
        if in_use:
            earlier.write([Record()])
            for file in path.parent.iterdir():
                file.chmod(0o644)
        ledger.write([Record()])
        assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600] * 3


def test_a_reader_follows_a_ledger_that_is_replaced(path):
    with closing(Ledger(path)) as reader:
        for model in ("first", "second"):
            with closing(Ledger(path)) as writer:
                writer.write([Record(model=model)])
            assert [record.model for _, record in reader.turns(limit=5)] == [model]
            for file in path.parent.iterdir():
                file.unlink()


def test_there_is_a_dump_of_every_format():
    assert [dump.stem for dump in DUMPS] == [f"format_{version + 1}" for version in range(VERSION)]


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
def test_a_ledger_of_any_format_is_whole_for_a_reader_and_a_writer(path, dump):
    def check():
        lost = Selection(model="gpt-5.4", cause="max_output_tokens", since="2026-12-25T09")
        assert [record.dropped_calls for _, record in reader.turns(lost, limit=5)] == [["save_note"]]
        assert [reader.find(key).id for key in ("turn_1", "resp_shown", "resp_real")] == ["turn_1"] * 3
        assert reader.shares(EVERY_TURN)["model"][0] == Share("gpt-5.4", 1, 1, 1)
        assert reader.real_ids(["resp_shown"]) == {"resp_shown": "resp_real"}

    run_script(path, dump.read_text())
    with closing(Ledger(path)) as reader, closing(Ledger(path)) as writer:
        check()
        writer.write([Record(finish_reason="stop", label="new")])
        check()
        assert [position for position, _ in reader.turns(Selection(label="new"), limit=5)] == [2]


def test_a_reader_that_migrates_leaves_no_log_to_read_through(path):
    run_script(path, DUMPS[0].read_text() + "PRAGMA journal_mode = WAL;")
    assert Ledger(path).find("turn_1")
    assert sum(log.stat().st_size for log in path.parent.glob("*-wal")) == 0


def test_a_record_of_format_1_keeps_its_outcome(path):
    gone = """UPDATE turns SET outcome = 'ok',
        record = json_set(record, '$.finish_reason', 'client_closed', '$.dropped_calls', json('[]'))"""
    run_script(path, DUMPS[0].read_text() + gone)
    with closing(Ledger(path)) as ledger:
        ledger.write([])
        assert b'"outcome":"ok"' in ledger.find("turn_1").json()
