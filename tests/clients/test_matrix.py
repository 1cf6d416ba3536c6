"""Every major client through every case over HTTP, with and without the proxy. Run it with `tests/clients/run`."""

import pytest

from tests.clients.manual import assert_no_harm, assert_results, compare, documented, in_words
from tests.clients.programs import CodingAgent, codex
from tests.clients.roster import HTTP_CLIENTS as CLIENTS
from tests.support.task import Job
from tests.support.task_model import HTTP_CASES, LIMIT_CASES, SLOW_IN_AN_OPEN_ITEM, Model

CAN_CHAIN = ["Python `create`", "Python `stream`", "Node `stream`", "Agents SDK", "Pydantic AI", "LangChain", "AI SDK"]
CHAINED_CASES = [
    "Healthy",
    "Leak after preamble",
    "Cut in second call",
    "Slow cut",
    "Limit",
    "Cut answer",
    "Lasting limit",
]
CELLS = [(client, case) for client in CLIENTS for case in HTTP_CASES if (client, case) != ("opencode", "Orphan")]
# A coding agent takes seconds to start. It runs these only guarded, since nothing alone could be better than their ✓.
VARIANTS = ["Slow", "Leak after preamble", "Cut after preamble", "Cut in second call", "Slow cut", "Stored salvage"]


def run(client, case, upstream, base_url, **options):
    model = Model.over_http(upstream, case, client)
    client(job := case.job(base_url, **options))
    assert model.faults or not case.fault, job
    if case is HTTP_CASES["Cut answer"] and base_url != upstream.url:
        assert model.remembers_the_answer()
    if case is HTTP_CASES["Limit"] and base_url != upstream.url:
        assert model.reminders() >= 1
    if case is HTTP_CASES["Unknown tool"]:
        assert not any(b"[turnguard]" in received.body for received in upstream.received)
    return job


@pytest.mark.parametrize(("client", "case"), CELLS)
def test_what_the_user_sees(proxy_for, upstream, client, case):
    expected = documented("Over HTTP", client, case)
    guarded = run(CLIENTS[client], HTTP_CASES[case], upstream, proxy_for(HTTP_CASES[case]).url)
    if isinstance(CLIENTS[client], CodingAgent) and case in VARIANTS:
        assert in_words(guarded) == expected[1] == "✓", guarded
    else:
        compare(run(CLIENTS[client], HTTP_CASES[case], upstream, upstream.url), guarded, expected)


@pytest.mark.parametrize("case", CHAINED_CASES)
@pytest.mark.parametrize("client", CAN_CHAIN)
def test_a_chained_client_fares_the_same(proxy_for, upstream, client, case):
    job = run(CLIENTS[client], HTTP_CASES[case], upstream, proxy_for(HTTP_CASES[case]).url, chained=True)
    assert in_words(job) == documented("Over HTTP", client, case)[1], job
    assert any(received.json.get("previous_response_id") for received in upstream.received)


@pytest.mark.parametrize("client", CAN_CHAIN)
def test_a_salvage_does_a_chained_client_no_harm(proxy, upstream, client):
    case = HTTP_CASES["Stored salvage"]
    alone, guarded = (run(CLIENTS[client], case, upstream, url, chained=True) for url in (upstream.url, proxy.url))
    assert_no_harm(alone, guarded)


@pytest.mark.parametrize("case", LIMIT_CASES)
@pytest.mark.parametrize("client", ["pi", "AI SDK"])
def test_clients_that_tell_the_model_of_a_cut_call_themselves(proxy, upstream, client, case):
    alone, guarded = (run(CLIENTS[client], LIMIT_CASES[case], upstream, url) for url in (upstream.url, proxy.url))
    if case != "Four cuts":  # the proxy gives up there, and these clients alone never do
        assert_no_harm(alone, guarded)
    assert_results(alone, guarded, documented("The limit", client, case))


def test_the_ai_sdk_names_a_dead_attempts_items_by_reference(proxy, upstream):
    job = run(CLIENTS["AI SDK"], HTTP_CASES["Cut after preamble"], upstream, proxy.url)
    assert job.outcomes() == ["done"]
    assert "unknown_item" in str(proxy.records(1)[0]["repairs"])
    assert any(item.get("type") == "item_reference" for item in upstream.received[-1].json["input"])


@pytest.mark.parametrize(("case", "status"), [(HTTP_CASES["Slow"], "completed"), (SLOW_IN_AN_OPEN_ITEM, "in_progress")])
def test_a_slow_case_brings_heartbeats_that_hold_the_preamble(proxy_for, upstream, case, status):
    Model.over_http(upstream, case)
    beats = [event["response"] for event in proxy_for(case).turn().events if event["type"] == "response.in_progress"]
    assert status in [item["status"] for beat in beats for item in beat["output"] if item["type"] == "message"]


@pytest.mark.parametrize("client", CLIENTS)
def test_every_client_takes_a_heartbeat_inside_an_open_item(proxy_for, upstream, client):
    job = run(CLIENTS[client], SLOW_IN_AN_OPEN_ITEM, upstream, proxy_for(SLOW_IN_AN_OPEN_ITEM).url)
    assert job.outcomes() == ["done"], job


def test_codex_stops_at_once_on_a_final_failure(start_proxy, upstream):
    """It rests on how Codex is seen to treat `invalid_prompt`, which nothing documents."""
    Model.over_http(upstream, HTTP_CASES["Limit"], codex)
    codex(job := Job(start_proxy(on_cut_call="fail").url))
    assert "max_output_tokens" in job.replies[0]["error"]
    assert len(upstream.received) == 1
