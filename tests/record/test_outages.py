"""Replicas that share a ledger, and a database that goes away under them."""

import re
import signal
import subprocess

import pytest

from tests.record.postgres import PASSWORD
from tests.support.running import TURNGUARD, wait_for
from tests.support.script import ask, call, cut_call, preamble, result, say, stream, think, unfinished, whole
from tests.support.upstream import plain


def metric(proxy, name):
    return float(re.search(rf"(?m)^{re.escape(name)} (\S+)", proxy.client.get("/_turnguard/metrics").text)[1])


def retried_turn(proxy, upstream):
    """Returns the client's answer, and the id by which upstream knows it."""
    second = stream(think(), preamble(), call(), call())
    upstream.will_send(unfinished(think(), preamble(), call(), call()), second)
    return proxy.turn(), second[-1]["response"]["id"]


def chain_to(answer, proxy, upstream):
    outputs = [result(item) for item in answer.response["output"] if item["type"] == "function_call"]
    upstream.will_send(stream(say()))
    return proxy.turn(*outputs, previous_response_id=answer.response["id"])


def test_a_turn_retried_on_one_replica_is_chained_on_the_other(start_proxy, upstream, ledger_setting):
    one, other = (start_proxy(ledger=ledger_setting) for _ in range(2))
    answer, real_id = retried_turn(one, upstream)
    assert answer.record["outcome"] == "saved"
    assert answer.response["id"] != real_id
    assert chain_to(answer, other, upstream).record["outcome"] == "ok"
    assert upstream.received[-1].json["previous_response_id"] == real_id
    for replica in (one, other):
        wait_for(lambda replica=replica: sorted(each["outcome"] for each in replica.records()) == ["ok", "saved"])
    assert answer.told("id") in other.command("show", real_id).stdout


def test_an_id_that_was_unknown_is_looked_up_again(start_proxy, upstream, ledger_setting):
    one, other = (start_proxy(ledger=ledger_setting) for _ in range(2))
    first, second = unfinished(preamble(), call()), stream(call())
    shown_id, real_id = (events[0]["response"]["id"] for events in (first, second))
    upstream.will_send(plain({}), first, second, plain({}))
    other.client.get(f"/v1/responses/{shown_id}")
    one.turn()
    other.client.get(f"/v1/responses/{shown_id}")
    assert [upstream.received[at].target.rpartition("/")[2] for at in (0, -1)] == [shown_id, real_id]


def test_a_mapping_is_found_straight_after_the_database_restarts(start_proxy, upstream, postgres):
    url = postgres.empty_database()
    one, other = (start_proxy(ledger=url) for _ in range(2))
    answer, _ = retried_turn(one, upstream)
    assert chain_to(answer, other, upstream).status == 200
    with postgres.stopped():
        assert chain_to(answer, one, upstream).status == 200  # it remembers its own
    assert chain_to(answer, other, upstream).status == 200


@pytest.mark.parametrize("outage", ["stopped", pytest.param("frozen", marks=pytest.mark.slow)])
def test_a_turn_is_retried_during_an_outage_and_its_mapping_is_written_after_it(
    start_proxy, upstream, postgres, outage
):
    url = postgres.empty_database()
    one, other = (start_proxy(ledger=url) for _ in range(2))
    with getattr(postgres, outage)():
        answer, real_id = retried_turn(one, upstream)
        assert answer.record["outcome"] == "saved"
        assert chain_to(answer, one, upstream).record["outcome"] == "ok"
    wait_for(lambda: "being written again" in one.log)
    chain_to(answer, other, upstream)
    assert upstream.received[-1].json["previous_response_id"] == real_id


@pytest.mark.parametrize(
    ("outage", "cause"),
    [("stopped", "Connection refused"), pytest.param("frozen", "does not answer", marks=pytest.mark.slow)],
)
def test_turns_go_on_through_an_outage_and_are_recorded_after_it(start_proxy, upstream, postgres, outage, cause):
    url = postgres.empty_database()
    one, other = (start_proxy(ledger=url, on_cut_call="notice") for _ in range(2))
    with getattr(postgres, outage)():
        upstream.will_send(stream(say()), stream(say()), stream(cut_call(), cut_by="max_output_tokens"))
        first = one.turn()
        chained = other.turn(ask(), previous_response_id=first.response["id"])
        lost = one.turn()
        assert [each.record["outcome"] for each in (first, chained, lost)] == ["ok", "ok", "lost"]
        page = one.client.get("/_turnguard/")
        assert page.status_code == 503
        assert cause in page.text
        assert "save_note" in page.text
        assert metric(one, "turnguard_ledger_waiting_records") == 2
        assert metric(one, 'turnguard_ledger_failures_total{operation="write"}') >= 1
        wait_for(lambda: metric(other, 'turnguard_ledger_failures_total{operation="lookup"}') == 1)
        told = one.command("log").stderr
    wait_for(lambda: len(other.command("log", "--json").stdout.splitlines()) == 3)
    wait_for(lambda: "being written again" in one.log)
    assert cause in one.log
    assert "cannot be used" in told
    assert PASSWORD not in one.log + other.log + page.text + told


@pytest.mark.slow
def test_a_frozen_database_does_not_keep_the_proxy_from_stopping(start_proxy, upstream, postgres):
    proxy = start_proxy(ledger=postgres.empty_database())
    with postgres.frozen():
        upstream.will_send(whole(say()))
        proxy.turn(stream=False)
        wait_for(lambda: "does not answer" in proxy.log)
        proxy.process.send_signal(signal.SIGTERM)
        assert proxy.process.wait(20) == 0
    assert "1 records could not be written" in proxy.log


@pytest.mark.slow
def test_following_the_log_waits_out_an_outage(start_proxy, upstream, postgres):
    proxy = start_proxy(ledger=postgres.empty_database())
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*TURNGUARD, "log", "--follow"], env=proxy.environment, **pipes) as follower:
        try:
            assert "No turns" in follower.stderr.readline()
            with postgres.stopped():
                assert "cannot be used" in follower.stderr.readline()
                upstream.will_send(whole(say()))
                answer = proxy.turn(stream=False)
            assert answer.told("id") in follower.stdout.readline()
        finally:
            follower.kill()


def test_a_proxy_starts_before_its_database(start_proxy, upstream, postgres):
    url = postgres.empty_database()
    with postgres.stopped():
        proxy = start_proxy(ledger=url)
        upstream.will_send(whole(say()))
        answer = proxy.turn(stream=False)
    assert proxy.record_of(answer)["outcome"] == "ok"
