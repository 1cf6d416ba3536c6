"""The record of a turn, and who may read it."""

import json
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.running import KEY
from tests.support.script import ask, call, cut_call, error_body, real_turn, say, stream, think, unfinished, whole
from tests.support.upstream import Reply, plain


def test_comment_log_and_ledger_hold_the_same_record_and_no_content(start_proxy, upstream):
    proxy, events = start_proxy(on_cut_call="notice"), stream(say(), cut_call(), cut_by="max_output_tokens")
    upstream.will_send(unfinished(call()), Reply(events, headers=[("x-request-id", "req_7")]))
    answer = proxy.turn(ask("a private prompt"), call())
    assert answer.record == proxy.record_of(answer) == json.loads(proxy.log.splitlines()[-1])
    assert (
        answer.record.items()
        >= {
            "model": "gpt-5.4",
            "stream": True,
            "status": 200,
            "response_id": answer.response["id"],
            "upstream_request_id": "req_7",
            "finish_reason": "max_output_tokens",
            "attempts": 2,
            "retried": ["stream_cut"],
            "repairs": {"orphan_call": 1},
            "dropped_calls": ["save_note"],
        }.items()
    )
    on_disk = b"".join(path.read_bytes() for path in proxy.folder.iterdir())
    assert not [secret for secret in (KEY, "private prompt", "plants") if secret.encode() in on_disk]


def test_turns_are_listed_newest_first(proxy, upstream):
    upstream.will_send(whole(say()), whole(say()))
    ids = [proxy.turn(stream=False).told("id") for _ in range(2)]
    assert [record["id"] for record in proxy.records(limit=2)] == ids[::-1]


def test_the_list_takes_filters(proxy, upstream):
    upstream.will_send(whole(say()), whole(say()))
    ids = [proxy.turn(stream=False, model=model).told("id") for model in ("listed", "other")]
    found = proxy.client.get("/_turnguard/turns", params={"model": "listed", "outcome": "ok"}).json()["data"]
    assert [record["id"] for record in found] == ids[:1]


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("turns/turn_none", 404),
        ("turns?limit=0", 400),
        ("?bar=0001-01-01T00", 400),
        ("?up_to=1e30", 400),
        ("nothing", 404),
    ],
)
def test_the_proxys_own_errors_have_openais_shape(proxy, upstream, path, status):
    response = proxy.client.get(f"/_turnguard/{path}")
    assert response.status_code == status
    assert set(response.json()["error"]) == {"message", "type", "param", "code"}
    assert upstream.received == []


@pytest.mark.parametrize("path", ["turns", ""])
@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]:1", 200), ("127.0.0.1", 200), ("example.org", 403), ("127.0.0.1.example.org", 403)],
)
def test_without_a_token_records_need_a_loopback_host(proxy, path, host, status):
    assert proxy.client.get(f"/_turnguard/{path}", headers={"host": host}).status_code == status


def test_with_a_token_records_need_it_and_probes_do_not(start_proxy):
    client = start_proxy(admin_token="sésame").client
    for path in ("turns", "", "turn?id=x", "turns/x"):
        assert client.get(f"/_turnguard/{path}").status_code == 401
    assert client.get(
        "/_turnguard/turns", headers={"authorization": "Bearer sésame".encode(), "host": "a.b"}
    ).is_success
    assert client.get("/_turnguard/", auth=("anyone", "sésame")).is_success
    assert client.get("/_turnguard/health").is_success
    assert client.get("/_turnguard/metrics").is_success


def test_a_wrong_token_is_called_wrong(start_proxy):
    client = start_proxy(admin_token="open-up").client
    del client.headers["authorization"]
    assert "need the admin token" in client.get("/_turnguard/turns").text
    assert "token is wrong" in client.get("/_turnguard/turns", headers={"authorization": "Bearer shut"}).text
    assert "Basic" in client.get("/_turnguard/sign-in", auth=("", "shut")).headers["www-authenticate"]
    assert client.get("/_turnguard/sign-in", auth=("", "open-up")).is_redirect


def test_metrics_count_turns_under_bounded_labels(start_proxy, upstream):
    proxy, in_flight = start_proxy(), []

    def samples():
        families = text_string_to_metric_families(proxy.client.get("/_turnguard/metrics").text)
        return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}

    events = stream(say(), cut_call(), cut_by="a_new_reason")
    upstream.will_send(unfinished(call()), events)
    upstream.answer = lambda received, answer=upstream.answer: in_flight.append(samples()) or answer(received)
    proxy.turn(call())
    assert in_flight[0]["turnguard_streams_in_flight",] == 1
    assert (
        samples().items()
        >= {
            ("turnguard_turns_total", "other"): 1,
            ("turnguard_outcomes_total", "lost"): 1,
            ("turnguard_outcomes_total", "failed"): 0,
            ("turnguard_tokens_total", "input"): 20,
            ("turnguard_tokens_total", "cached"): 2,
            ("turnguard_retries_total", "stream_cut"): 1,
            ("turnguard_repairs_total", "orphan_call"): 1,
            ("turnguard_dropped_calls_total",): 1,
            ("turnguard_held_seconds_count",): 1,
            ("turnguard_streams_in_flight",): 0,
        }.items()
    )


def test_the_page_keeps_names_as_text(proxy, upstream):
    upstream.will_send(whole(cut_call(name="<img src=x>"), cut_by="max_output_tokens"))
    answer = proxy.turn(stream=False, model="<script>x</script>")
    for path in ("", f"turn?id={answer.told('id')}"):
        page = proxy.client.get(f"/_turnguard/{path}").text
        assert "&lt;script&gt;x" in page
        assert "<img" not in page
        assert "<script>x" not in page


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (plain(b"404 page not found", 404), "TURNGUARD_UPSTREAM="),
        (Reply([b"<html>Welcome</html>"], headers=[("content-type", "text/html")]), "TURNGUARD_UPSTREAM="),
        (plain(b"no healthy backend", 503), "it is an outage"),
        (plain(error_body("No.", "invalid_api_key"), 401), "refused the client's key"),
        (plain(error_body("No.", "invalid_value", "tools[0].name"), 400), "parameter tools[0].name"),
    ],
    ids=["404", "web page", "503", "401", "400"],
)
def test_show_tells_a_wrong_upstream_from_an_outage_and_a_refusal(start_proxy, upstream, reply, advice):
    proxy = start_proxy(max_wait_seconds=0)
    upstream.answer = lambda received: reply
    record = proxy.record_of(proxy.turn())
    assert advice in proxy.command("show", record["id"]).stdout


@pytest.mark.parametrize(
    ("first", "mode", "words"),
    [
        (plain(error_body("Slow down.", "rate_limit_exceeded"), 429), "guard", "from 429 rate_limit_exceeded."),
        (plain(error_body("Slow down.", "rate_limit_exceeded"), 429), "observe", "would have waited"),
        (plain(b"{}", 503, [("retry-after", "3600")]), "guard", "TURNGUARD_MAX_WAIT_SECONDS="),
        (unfinished(say()), "guard", "The answer was resumed"),
        (unfinished(*real_turn()), "observe", "cut off or broken: save_note"),
        (stream(think()), "guard", "gave no message and no call"),
        (stream(call(name="made_up")), "guard", "a tool that the request does not declare"),
    ],
    ids=["waited", "would wait", "outage", "resumed", "observed loss", "no answer", "unknown tool"],
)
def test_show_tells_of_each_recovery(start_proxy, upstream, first, mode, words):
    proxy = start_proxy()
    upstream.will_send(first, stream(say()))
    record = proxy.record_of(proxy.turn(headers={"x-turnguard-mode": mode}))
    assert words in proxy.command("show", record["id"]).stdout


def test_show_tells_of_an_upstream_that_cannot_be_reached(start_proxy):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        proxy = start_proxy(upstream=f"http://127.0.0.1:{unused.getsockname()[1]}/v1")
        record = proxy.record_of(proxy.turn())
    assert "Upstream could not be reached" in proxy.command("show", record["id"]).stdout
