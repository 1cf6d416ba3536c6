"""The id mapping, with each kind of ledger."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from proxy.record import writer
from proxy.record.ledger import Ledger
from proxy.record.record import Record
from proxy.turn.ids import IdMapping
from tests.record.test_recorder import with_recorder
from tests.support.running import wait_for


def with_ids(ledger, use):
    async def with_both(recorder):
        with closing(IdMapping(recorder)) as ids:
            await use(ids, recorder)

    with_recorder(ledger, with_both)


def test_an_id_is_mapped_while_pruning_goes_on(ledger, ledger_setting):
    ledger.write([Record(time="2020-01-01T00:00:00.000Z") for _ in range(6 * writer.BATCH_ROWS)])

    async def use(ids, recorder):
        await recorder.flush()
        await ids.save("shown", "real")
        assert ledger.real_ids(["shown"]) == {"shown": "real"}
        assert ledger.turns(limit=1)
        await asyncio.to_thread(wait_for, lambda: not ledger.turns(limit=1))

    with_ids(ledger_setting, use)


@pytest.fixture
def lookups(monkeypatch):
    """The ids of each query to the ledger."""
    asked, real_ids = [], Ledger.real_ids
    monkeypatch.setattr(Ledger, "real_ids", lambda ledger, ids: asked.append(sorted(ids)) or real_ids(ledger, ids))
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
        assert ledger.real_ids(["resp_later"]) == {"resp_later": "real"}

    with_ids(ledger_setting, use)


def test_a_mapping_works_while_the_ledger_is_locked_and_is_written_by_itself_afterwards(tmp_path):
    path = tmp_path / "turns.db"

    async def use(ids, recorder):
        await recorder.flush()
        with closing(sqlite3.connect(path)) as rival:
            rival.execute("BEGIN EXCLUSIVE")
            await ids.save("shown", "real")
            assert await ids.real_ids(["shown"]) == {"shown": "real"}
        await asyncio.to_thread(wait_for, lambda: Ledger(path).real_ids(["shown"]) == {"shown": "real"})

    with_ids(path, use)
