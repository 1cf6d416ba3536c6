"""The recorder on an event loop, with each kind of ledger."""

import asyncio
import time

from proxy.record import writer
from proxy.record.ledger import Ledger
from proxy.record.record import Record
from proxy.record.recorder import Recorder
from proxy.record.sqlite import SQLite
from proxy.settings import Settings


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
        assert await recorder.map_id("shown", "real")
        assert ledger.turns(limit=1)
        while ledger.turns(limit=1):  # noqa: ASYNC110
            await asyncio.sleep(0.05)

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
    monkeypatch.setattr(SQLite, "_migrate", lambda *both, migrate=SQLite._migrate: time.sleep(2) or migrate(*both))
    record = Record()

    async def use(recorder):
        recorder.add(record)
        await recorder.flush()
        assert recorder.in_memory(record.id)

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
        assert [recorder.in_memory(record.id) for record in records] == [None, None, *records[2:]]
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
