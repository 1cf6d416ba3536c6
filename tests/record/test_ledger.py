"""What a ledger promises. Each test runs against SQLite and against PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from proxy.record.cost import Cost
from proxy.record.ledger import Ledger, Share
from proxy.record.record import Record, timestamp
from proxy.record.selection import EVERY_TURN, Selection, client_name

OLD = Record(
    time="2026-01-01T00:10:00.000Z",
    finish_reason="stalled",
    model="small",
    label="nightly",
    session="s1",
    injected="stall",
)
LOST = Record(
    time="2026-02-01T09:10:00.000Z",
    finish_reason="max_output_tokens",
    dropped_calls=["deploy"],
    model="big",
    client="codex/0.130.0 (Linux)",
    session="s2",
    trace_id="ab" * 16,
    response_id="resp_shown",
    upstream_response_id="resp_real",
    upstream_request_id="req_1",
    earlier_request_ids=["req_0", "req_0"],
    earlier_response_ids=["resp_0"],
    upstream="api.example:443",
)
OBSERVED = Record(time="2026-02-01T09:40:00.000Z", finish_reason="stop", model="big", would=["orphan_call"])
# It began before the two above, and ended after them.
FINE = Record(time="2026-02-01T08:59:00.000Z", finish_reason="stop", model="big", session="s2", repairs={"notice": 1})
ALL = [OLD, LOST, OBSERVED, FINE]


def listed(ledger, selection=EVERY_TURN, **options):
    return [record.json() for _, record in reversed(ledger.turns(selection, **{"limit": -1} | options))]


def texts(*records):
    return [record.json() for record in records]


def total(ledger, selection=EVERY_TURN):
    return sum(turns for _, _, turns in ledger.counts_by_hour(selection))


def test_a_ledger_that_was_never_written_is_empty_until_it_is(ledger, location):
    assert listed(ledger, Selection(since="2026")) == []
    assert ledger.find("x") is None
    assert ledger.last_position() == 0
    assert ledger.real_ids(["x"]) == {}
    with closing(Ledger(location)) as writer:
        writer.write([OLD])
    assert listed(ledger) == texts(OLD)


def test_each_filter_selects_its_turns_and_counts_them(ledger):
    ledger.write(ALL[:2])
    ledger.write(ALL[2:])
    for filters, expected in [
        ({}, ALL),
        ({"problems": True}, [OLD, LOST, OBSERVED]),
        ({"outcome": ("lost", "failed")}, [OLD, LOST]),
        ({"outcome": ("ok",)}, [OBSERVED, FINE]),
        ({"cause": "stalled"}, [OLD]),
        ({"would": "repair"}, [OBSERVED]),
        ({"label": "nightly"}, [OLD]),
        ({"upstream": "api.example:443"}, [LOST]),
        ({"tool": "deploy"}, [LOST]),
        ({"tool": "req_0"}, []),
        ({"drills": True}, [OLD]),
        ({"drills": False, "problems": True}, [LOST, OBSERVED]),
        ({"client": "codex"}, [LOST]),
        ({"client": LOST.client}, [LOST]),
        ({"client": "code"}, []),
        ({"model": "big", "problems": True}, [LOST, OBSERVED]),
        ({"session": "s2"}, [LOST, FINE]),
        ({"trace_id": LOST.trace_id}, [LOST]),
        ({"since": "2026-02-01T09"}, [LOST, OBSERVED]),
        ({"since": "2026-02-01T08", "until": "2026-02-01T09", "session": "s2"}, [FINE]),
        ({"since": "2027"}, []),
        ({"label": "' OR 1=1 --%s?"}, []),
    ]:
        selection = Selection(**filters)
        assert list(filter(selection.includes, ALL)) == expected, filters
        assert listed(ledger, selection) == texts(*expected), filters
        assert total(ledger, selection) == len(expected), filters
    assert listed(ledger, Selection(since="2026-02-01T09:20:00.000Z")) == texts(OBSERVED)


def test_positions_give_pages(ledger):
    ledger.write(ALL)
    assert listed(ledger, limit=2) == texts(*ALL[2:])
    assert listed(ledger, up_to=2) == texts(*ALL[:2])
    assert listed(ledger, after=3) == texts(FINE)
    assert ledger.last_position() == 4


def test_problems_are_counted_beside_all_the_turns_of_the_same_kind(ledger):
    ledger.write(ALL)
    assert ledger.shares(EVERY_TURN)["model"] == [Share("big", 1, 2, 3), Share("small", 1, 1, 1)]
    assert ledger.shares(Selection(outcome=("lost",)))["model"] == [Share("big", 1, 1, 3), Share("small", 0, 0, 1)]
    assert ledger.shares(Selection(session="s2"))["cause"] == [Share("max_output_tokens", 1, 1, 1), Share("", 0, 0, 1)]


@pytest.mark.parametrize(
    ("name", "agents"),
    [
        ("OpenAI/Python", ["OpenAI/Python 2.31.0", "OpenAI/Python 3.1"]),
        ("codex_exec", ["codex_exec/0.130.0 (Debian 12; x86_64) xterm", "codex_exec/0.9.0"]),
        ("pi", ["pi (linux 6.1; x64)", "pi"]),
    ],
)
def test_the_versions_of_a_client_are_one_client(ledger, name, agents):
    others = ["OpenAI/JS 7.0", "OpenAI", "codex_exec_two/1", "pip/25"]
    ledger.write([Record(client=agent, finish_reason="stop") for agent in agents + others])
    assert {client_name(agent) for agent in agents} == {name}
    assert ledger.shares(EVERY_TURN)["client"][0] == Share(name, 0, 0, 2)
    assert total(ledger, Selection(client=name)) == 2
    assert total(ledger, Selection(client="OpenAI")) == 1


def test_more_ids_than_one_query_takes_are_all_looked_up(ledger):
    ledger.map_ids({"msg_0": "first", "msg_69999": "last"}, OLD.time)
    assert ledger.real_ids([f"msg_{number}" for number in range(70_000)]) == {"msg_0": "first", "msg_69999": "last"}


def test_a_turn_is_found_by_any_of_its_ids(ledger):
    ledger.write(ALL)
    keys = (LOST.id, "resp_shown", "resp_real", "req_1", "req_0", "resp_0")
    assert [ledger.find(key).json() for key in keys] == texts(LOST) * 6


def test_the_cost_is_summed_over_batches_for_the_selected_turns(ledger):
    def costly(**fields):
        usage = {"input_tokens": 100, "output_tokens": 7}
        return Record(retried=["stream_cut"], extra_usage=usage, unmetered_attempts=1, extra_ms=50, **fields)

    assert ledger.cost(EVERY_TURN) == (Cost(), 0)
    for _ in range(2):
        ledger.write([costly(finish_reason="stop", session="s"), costly(finish_reason="stalled")])
    assert ledger.cost(EVERY_TURN) == (Cost(400, 28, 4, 200), 2)
    assert ledger.cost(Selection(outcome=("failed",))) == (Cost(200, 14, 2, 100), 0)
    assert ledger.cost(Selection(session="s")) == (Cost(200, 14, 2, 100), 2)
    assert ledger.cost(Selection(label="none")) == (Cost(), 0)


def test_no_count_of_tokens_can_fail_a_batch(ledger):
    ledger.write([Record(extra_usage={"input_tokens": 2**53 - 1}) for _ in range(1100)])
    assert total(ledger) == 1100


def test_a_batch_that_is_written_twice_counts_once(ledger):
    ledger.write(ALL[:3])
    ledger.write(ALL)
    assert listed(ledger) == texts(*ALL)
    assert total(ledger) == 4


def test_no_name_can_fail_a_batch(ledger):
    long = "".join(chr(0x1F300 + (n * n * 7919) % 60_000) for n in range(600))
    odd = [Record(model="a\0b", response_id="\0"), Record(model=long[:200], client=long[200:400], label=long[400:])]
    ledger.write(odd)
    assert listed(ledger) == texts(*odd)
    assert listed(ledger, Selection(model="a\0b")) == texts(odd[0])


def test_pruning_goes_in_batches_and_takes_the_counts_along(ledger):
    ledger.write([*(Record(time=OLD.time) for _ in range(5)), LOST])
    assert ledger.prune("2026-01-15", most=2)
    assert len(listed(ledger)) == 4
    while ledger.prune("2026-01-15", most=2):
        pass
    ledger.write([FINE])
    assert listed(ledger) == texts(LOST, FINE)
    assert total(ledger) == 2


def test_a_mapping_is_replaced_and_lasts_30_days_whatever_the_retention(ledger):
    def ago(days):
        return timestamp(datetime.now(UTC) - timedelta(days))

    for shown, real, age in [("a", "first", 40), ("a", "second", 29), ("b", "old", 31)]:
        ledger.map_ids({shown: real}, ago(age))
    ledger.prune(ago(35), most=10)
    assert ledger.real_ids(["b"]) == {"b": "old"}
    ledger.prune(ago(1), most=10)
    assert ledger.real_ids(["a", "b"]) == {"a": "second"}


def test_writers_that_start_together_lose_nothing_and_a_follower_misses_nothing(ledger, location):
    def write():
        with closing(Ledger(location)) as own:
            for _ in range(15):
                own.write([Record() for _ in range(5)])

    seen, last = 0, 0
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write) for _ in range(4)]
        while True:
            done, newest = all(writer.done() for writer in writers), ledger.last_position()
            seen, last = seen + len(listed(ledger, after=last, up_to=newest)), newest
            if done:
                break
    assert [writer.exception() for writer in writers] == [None] * 4
    assert seen == 300
    assert total(ledger) == 300


def test_pruning_forgets_the_ids_and_tools_of_old_turns(ledger):
    ledger.write([LOST])
    while ledger.prune("2027", most=1):
        pass
    assert ledger._database.read("SELECT * FROM terms") == []
