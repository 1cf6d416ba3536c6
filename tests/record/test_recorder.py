"""The recorder on an event loop, with each kind of ledger."""

import asyncio
import sys
import threading
from types import SimpleNamespace

import pytest

from proxy.record import metrics, open_turns, writer
from proxy.record.ledger import Ledger
from proxy.record.open_turns import OpenTurns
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


def test_a_backlog_of_many_batches_is_written_in_order_by_the_end(ledger, ledger_setting):
    records = [Record() for _ in range(2 * writer.BATCH_ROWS + 1)]

    async def use(recorder):
        for record in records:
            recorder.add(record)

    with_recorder(ledger_setting, use)
    assert [record.id for _, record in ledger.turns(limit=-1)] == [record.id for record in reversed(records)]


def test_a_migration_holds_up_no_turn_and_is_finished_before_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LONGEST_WAIT_SECONDS", 0.3)
    go_on = threading.Event()
    monkeypatch.setattr(SQLite, "_migrate", lambda *both, migrate=SQLite._migrate: go_on.wait() and migrate(*both))
    record = Record()

    async def use(recorder):
        recorder.add(record)
        await recorder.flush()
        assert recorder.in_memory() == [record]
        asyncio.get_running_loop().call_later(0.9, go_on.set)  # later than closing waits for a write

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


def test_metrics_that_nobody_scrapes_do_not_keep_every_record():
    counted, first = metrics.Metrics(), Record(finish_reason="stop")
    references = sys.getrefcount(first)
    counted.count(first)
    for _ in range(100):
        counted.count(Record(finish_reason="stop"))
    assert sys.getrefcount(first) == references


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


@pytest.mark.parametrize(("status", "counted_as"), [(503, "503"), ("unreachable", "unreachable"), (12345, "other")])
def test_an_upstream_error_is_counted_unless_it_is_a_drill(status, counted_as):
    counted = metrics.Metrics()
    counted.count_upstream_error(Record(upstream="one:443"), status)
    counted.count_upstream_error(Record(upstream="one:443", injected="outage"), status)
    labels = {"upstream": "one:443", "status": counted_as}
    assert counted.registry.get_sample_value("turnguard_upstream_errors_total", labels) == 1


def test_the_cost_of_recovering_is_counted():
    counted = metrics.Metrics()
    cost = {"extra_usage": {"output_tokens": 7}, "extra_ms": 1500, "unmetered_attempts": 2}
    counted.count(Record(finish_reason="stop", duration_ms=4000, **cost))
    counted.count(Record(finish_reason="stop", duration_ms=4000, injected="cut", **cost))
    sample = counted.registry.get_sample_value
    assert sample("turnguard_extra_tokens_total", {"kind": "output"}) == 7
    assert sample("turnguard_extra_seconds_total") == 1.5
    assert sample("turnguard_unmetered_attempts_total") == 2
    assert sample("turnguard_turn_seconds_sum") == 4


def test_a_wait_rises_while_it_lasts_and_the_turns_own_record_is_left_alone(monkeypatch):
    turns, record = OpenTurns(), Record(waited_ms=500)
    turns.add(record)
    monkeypatch.setattr(open_turns, "time", SimpleNamespace(monotonic=iter([10, 12, 13]).__next__))
    turns.note_activity(record, "waiting")
    assert [turn.record.waited_ms for turn in (*turns, *turns)] == [2500, 3500]
    turns.note_activity(record, None)
    assert [turn.record.waited_ms for turn in turns] == [500]
