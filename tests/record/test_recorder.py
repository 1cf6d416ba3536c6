"""The recorder on an event loop, with each kind of ledger."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from proxy.record import metrics, writer
from proxy.record.ledger import Ledger
from proxy.record.record import Record
from proxy.record.recorder import Recorder
from proxy.record.sqlite import SQLite
from proxy.settings import Settings
from tests.support.running import wait_for


def with_recorder(ledger, use):
    async def run():
        recorder = Recorder(Settings(ledger=ledger, upstream="http://127.0.0.1:1"), lambda record: None)
        try:
            await use(recorder)
        finally:
            await recorder.close()

    asyncio.run(asyncio.wait_for(run(), 30))


def test_an_id_is_mapped_while_pruning_goes_on(ledger, ledger_setting):
    ledger.write([Record(time="2020-01-01T00:00:00.000Z") for _ in range(6 * writer.BATCH_ROWS)])

    async def use(recorder):
        await recorder.flush()
        await recorder.map_id("shown", "real")
        assert ledger.real_ids(["shown"]) == {"shown": "real"}
        assert ledger.turns(limit=1)
        await asyncio.to_thread(wait_for, lambda: not ledger.turns(limit=1))

    with_recorder(ledger_setting, use)


def test_a_backlog_of_many_batches_is_written_in_order_by_the_end(ledger, ledger_setting):
    records = [Record() for _ in range(2 * writer.BATCH_ROWS + 1)]

    async def use(recorder):
        for record in records:
            recorder.add(record)

    with_recorder(ledger_setting, use)
    assert [record.id for _, record in ledger.turns(limit=-1)] == [record.id for record in reversed(records)]


def test_a_migration_holds_up_no_turn_and_is_finished_before_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LONGEST_WAIT_SECONDS", 0.5)
    go_on = threading.Event()
    monkeypatch.setattr(SQLite, "_migrate", lambda *both, migrate=SQLite._migrate: go_on.wait() and migrate(*both))
    record = Record()

    async def use(recorder):
        recorder.add(record)
        await recorder.flush()
        assert recorder.in_memory() == [record]
        asyncio.get_running_loop().call_later(1.5, go_on.set)  # later than closing waits for a write

    with_recorder(tmp_path / "turns.db", use)
    assert Ledger(tmp_path / "turns.db").find(record.id)


def test_a_full_backlog_gives_up_its_oldest_and_counts_them(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(writer, "MAX_WAITING_RECORDS", 3)
    (tmp_path / "file").touch()
    records = [Record() for _ in range(5)]

    async def use(recorder):
        for record in records:
            recorder.add(record)
            await recorder.flush()
        assert recorder.in_memory() == records[2:]
        assert recorder.metrics.registry.get_sample_value("turnguard_ledger_dropped_records_total") == 2

    with_recorder(tmp_path / "file" / "turns.db", use)
    assert caplog.text.count("cannot be used") == 1


def test_unguarded_requests_are_counted_and_logged_once_for_each_kind(tmp_path, caplog):
    async def use(recorder):
        for kind in ("chat_completions", "tunnel", "chat_completions"):
            recorder.count_unguarded(kind)
        assert dict(recorder.unguarded) == {"chat_completions": 2, "tunnel": 1}
        assert recorder.metrics.registry.get_sample_value("turnguard_unguarded_requests_total", {"kind": "tunnel"}) == 1

    with_recorder(tmp_path / "turns.db", use)
    assert [entry.levelname for entry in caplog.records] == ["WARNING"] * 2


@pytest.fixture
def lookups(monkeypatch):
    """The ids of each query to the ledger."""
    asked, real_ids = [], Ledger.real_ids
    monkeypatch.setattr(Ledger, "real_ids", lambda ledger, ids: asked.append(sorted(ids)) or real_ids(ledger, ids))
    return asked


def test_a_crowd_of_turns_shares_one_query(ledger, ledger_setting, lookups):
    ledger.map_ids({f"resp_{number}": f"real_{number}" for number in range(300)}, "2999")

    async def use(recorder):
        found = await asyncio.gather(*(recorder.real_ids([f"resp_{n}", f"msg_{n}"]) for n in range(300)))
        assert found == [{f"resp_{number}": f"real_{number}"} for number in range(300)]

    with_recorder(ledger_setting, use)
    assert len(lookups) == 1


def test_only_a_response_that_another_proxy_may_yet_map_is_asked_about_again(ledger, ledger_setting, lookups):
    ledger.map_ids({"resp_mapped": "resp_real"}, "2999")

    async def use(recorder):
        recorder.add(Record(response_id="resp_own", finish_reason="stop"))
        await recorder.map_id("msg_own", "msg_real")
        for _ in range(2):
            found = await recorder.real_ids(["resp_own", "msg_own", "resp_mapped", "resp_other", "msg_other"])
            assert found == {"msg_own": "msg_real", "resp_mapped": "resp_real"}

    with_recorder(ledger_setting, use)
    assert lookups == [["msg_other", "resp_mapped", "resp_other"], ["resp_other"]]


@pytest.mark.parametrize("odd", ["resp_\0", "resp_\ud800", "".join(map(str, range(9000)))], ids=["NUL", "half", "long"])
def test_an_id_that_no_database_takes_harms_no_other(ledger, ledger_setting, odd):
    ledger.map_ids({"resp_earlier": "real"}, "2999")

    async def use(recorder):
        assert await recorder.real_ids([odd, "resp_earlier"]) == {"resp_earlier": "real"}
        await asyncio.gather(recorder.map_id(odd, "real"), recorder.map_id("resp_later", "real"))
        assert await recorder.real_ids([odd]) == {odd: "real"}
        assert ledger.real_ids(["resp_later"]) == {"resp_later": "real"}

    with_recorder(ledger_setting, use)


def test_a_mapping_works_while_the_ledger_is_locked_and_is_written_by_itself_afterwards(tmp_path):
    path = tmp_path / "turns.db"

    async def use(recorder):
        await recorder.flush()
        with closing(sqlite3.connect(path)) as rival:
            rival.execute("BEGIN EXCLUSIVE")
            await recorder.map_id("shown", "real")
            assert await recorder.real_ids(["shown"]) == {"shown": "real"}
        await asyncio.to_thread(wait_for, lambda: Ledger(path).real_ids(["shown"]) == {"shown": "real"})

    with_recorder(path, use)


def test_a_wait_is_logged_at_once_and_a_crowd_of_them_does_not_flood(tmp_path, caplog):
    async def use(recorder):
        for _ in range(1000):
            recorder.note(Record(), "wait", "429 rate_limit_exceeded")
        [entry] = caplog.records
        assert entry.name == "turnguard.waiting"
        assert "Waiting for upstream to recover (429 rate_limit_exceeded)" in entry.message
        for number in range(1000):
            recorder.note(Record(), "wait", f"503 code_{number}")
        assert len(caplog.records) == 5

    with_recorder(tmp_path / "turns.db", use)


def test_waits_and_resumes_are_measured(tmp_path):
    async def use(recorder):
        sample, record = recorder.metrics.registry.get_sample_value, Record()
        recorder.open(record)
        recorder.note_activity(record, "waiting")
        assert sample("turnguard_waiting_turns") == 1
        record.finish_reason, record.waited_ms, record.resumed = "stop", 2500, True
        recorder.add(record)
        assert sample("turnguard_waiting_turns") == 0
        assert sample("turnguard_waited_seconds_sum") == 2.5
        assert sample("turnguard_resumes_total") == 1

    with_recorder(tmp_path / "turns.db", use)


def test_a_drill_is_counted_apart():
    counted = metrics.Metrics()
    counted.count(Record(finish_reason="scaffolding_leak", injected="leak", label="ci"))
    sample = counted.registry.get_sample_value
    assert sample("turnguard_injected_turns_total", {"fault": "leak", "outcome": "lost"}) == 1
    assert sample("turnguard_outcomes_total", {"outcome": "lost"}) == 0
    assert sample("turnguard_label_outcomes_total", {"label": "ci", "outcome": "lost"}) is None


def test_only_the_first_labels_have_series_of_their_own():
    counted = metrics.Metrics()
    for number in [*range(metrics.MOST_LABELS + 30), 0]:
        counted.count(Record(finish_reason="stop", label=f"team-{number}"))
    sample = counted.registry.get_sample_value
    assert sample("turnguard_label_outcomes_total", {"label": "team-0", "outcome": "ok"}) == 2
    assert sample("turnguard_label_outcomes_total", {"label": "team-0", "outcome": "lost"}) == 0
    assert sample("turnguard_label_outcomes_total", {"label": "(other)", "outcome": "ok"}) == 30
