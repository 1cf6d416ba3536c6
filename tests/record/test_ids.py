"""The id mapping, with each kind of ledger."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from proxy.record import sqlite, writer
from proxy.record.ledger import Ledger
from proxy.record.record import Record
from proxy.turn.ids import IdMapping
from tests.record.test_recorder import with_recorder
from tests.support.running import wait_for

UPSTREAM = "http://127.0.0.1:1/v1"


async def stored(recorder, shown_id, upstream=UPSTREAM):
    """What a proxy that has just started would find."""
    return (await IdMapping(recorder, upstream).real_ids([shown_id])).get(shown_id)


def with_ids(ledger, use):
    async def with_both(recorder):
        with closing(IdMapping(recorder, UPSTREAM)) as ids:
            await use(ids, recorder)

    with_recorder(ledger, with_both)


def test_an_id_is_mapped_while_pruning_goes_on(ledger, ledger_setting):
    ledger.write([Record(time="2020-01-01T00:00:00.000Z") for _ in range(6 * writer.BATCH_ROWS)])

    async def use(ids, recorder):
        await recorder.flush()
        await ids.save("shown", "real")
        assert not recorder.writer.unsaved_mappings
        assert await stored(recorder, "shown") == "real"
        assert ledger.turns(limit=1)
        await asyncio.to_thread(wait_for, lambda: not ledger.turns(limit=1))

    with_ids(ledger_setting, use)


@pytest.fixture
def lookups(monkeypatch):
    """The ids of each query to the ledger."""
    asked, real_ids = [], Ledger.real_ids

    def look_up(ledger, keys):
        asked.append(sorted({key.split()[-1] for key in keys}))
        return real_ids(ledger, keys)

    monkeypatch.setattr(Ledger, "real_ids", look_up)
    return asked


def test_a_crowd_of_turns_shares_one_query(ledger, ledger_setting, lookups):
    ledger.map_ids({f"resp_{number}": f"real_{number}" for number in range(300)}, "2999")

    async def use(ids, recorder):
        found = await asyncio.gather(*(ids.real_ids([f"resp_{n}", f"msg_{n}"]) for n in range(300)))
        assert found == [{f"resp_{number}": f"real_{number}"} for number in range(300)]

    with_ids(ledger_setting, use)
    assert len(lookups) == 1


def test_only_a_response_that_another_proxy_may_yet_map_is_asked_about_again(ledger, ledger_setting, lookups):
    ledger.map_ids({"resp_mapped": "resp_real"}, "2999")

    async def use(ids, recorder):
        ids.note_ended("resp_own")
        await ids.save("msg_own", "msg_real")
        ids.note_ended("msg_own")
        for _ in range(2):
            found = await ids.real_ids(["resp_own", "msg_own", "resp_mapped", "resp_other", "msg_other"])
            assert found == {"msg_own": "msg_real", "resp_mapped": "resp_real"}

    with_ids(ledger_setting, use)
    assert lookups == [["msg_other", "resp_mapped", "resp_other"], ["resp_other"]]


@pytest.mark.parametrize("odd", ["resp_\0", "resp_\ud800", "".join(map(str, range(9000)))], ids=["NUL", "half", "long"])
def test_an_id_that_no_database_takes_harms_no_other(ledger, ledger_setting, odd):
    ledger.map_ids({"resp_earlier": "real"}, "2999")

    async def use(ids, recorder):
        assert await ids.real_ids([odd, "resp_earlier"]) == {"resp_earlier": "real"}
        await asyncio.gather(ids.save(odd, "real"), ids.save("resp_later", "real"))
        assert await ids.real_ids([odd]) == {odd: "real"}
        assert not recorder.writer.unsaved_mappings
        assert await stored(recorder, "resp_later") == "real"

    with_ids(ledger_setting, use)


def test_a_mapping_works_while_the_ledger_is_locked_and_is_written_by_itself_afterwards(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)
    monkeypatch.setattr(writer, "_RETRY_SECONDS", 0.05)
    path = tmp_path / "turns.db"

    async def use(ids, recorder):
        await recorder.flush()
        with closing(sqlite3.connect(path)) as rival:
            rival.execute("BEGIN EXCLUSIVE")
            await ids.save("shown", "real")
            assert await ids.real_ids(["shown"]) == {"shown": "real"}
        await asyncio.to_thread(wait_for, lambda: not recorder.writer.unsaved_mappings)
        assert await stored(recorder, "shown") == "real"

    with_ids(path, use)


def test_a_mapping_belongs_to_its_upstream(tmp_path):
    async def use(ids, recorder):
        await ids.save("shown", "real")
        assert await stored(recorder, "shown", "http://127.0.0.1:2/v1") is None
        assert await stored(recorder, "shown", f"{UPSTREAM}/?api-version=2") == "real"

    with_ids(tmp_path / "turns.db", use)
