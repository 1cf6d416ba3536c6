"""Heals, retries and timers, end to end."""

import sqlite3
import threading
import time
from contextlib import closing
from dataclasses import replace

import pytest

from tests.support.script import (
    LEAK,
    TEXT,
    ask,
    call,
    custom_call,
    cut_call,
    error_body,
    error_event,
    result,
    say,
    sse,
    stream,
    think,
    unfinished,
    whole,
)
from tests.support.upstream import HANG, RESET, Reply, plain

IMPATIENT = {"x-stainless-read-timeout": "0.1"}


def after_the_client_has(marker, before, after):
    """A reply that goes on only once the client has these bytes, and the callback that tells it so."""
    has_it = threading.Event()
    return [*before, has_it, *after], lambda raw: marker in raw and has_it.set()


def cut_behind_its_envelope(upstream, *later_replies):
    reply, on_data = after_the_client_has(b"response.created", unfinished(call()), [])
    upstream.will_send(reply, *later_replies)
    return {"on_data": on_data, "headers": IMPATIENT}


@pytest.mark.parametrize("link", ["previous_response_id", "conversation"])
def test_a_conversation_wedged_upstream_comes_back(proxy, upstream, link):
    upstream.histories["held"] = [ask(), call(), call()]
    upstream.will_send(stream(say()))
    answer = proxy.turn(input="Go on.", **{link: "held"})
    assert answer.text == TEXT
    assert answer.told("repairs") == "orphan_call=2"
    assert answer.told("attempts") == "1"


def test_a_refusal_inside_a_stream_is_healed_without_spending_the_retry(proxy, upstream):
    good = stream(say())
    upstream.will_send([*stream()[:2], error_event("invalid_encrypted_content")], unfinished(call()), good)
    answer = proxy.turn(think(), ask())
    assert answer.bytes == sse(good)
    assert answer.record["repairs"] == {"bad_encrypted_content": 1}


def test_the_last_refusal_passes_unchanged(proxy, upstream):
    last = error_body("Something else.")
    upstream.will_send(plain(error_body("Unsupported parameter: 'top_p'"), 400), *[plain(last, 400)] * 11)
    answer = proxy.turn(top_p=0.5)
    assert answer.status == 400
    assert answer.json == last
    assert answer.told("repairs") == "unsupported_parameter=1"


@pytest.mark.parametrize("route", ["compact", "input_tokens"])
def test_other_routes_with_a_history_get_the_up_front_repairs(proxy, upstream, route):
    upstream.will_send({"object": "counted"})
    answer = proxy.send("POST", f"/v1/responses/{route}", json={"input": [custom_call()]})
    assert answer.json == {"object": "counted"}
    assert len(upstream.received[0].json["input"]) == 2


def test_a_large_history_is_repaired(proxy, upstream):
    history = [ask("x" * 500_000), call(), ask("y" * 500_000)]
    upstream.will_send(stream(say()))
    assert proxy.turn(*history).text == TEXT
    assert [item for item in upstream.received[0].json["input"] if "output" not in item] == history


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        ([*unfinished(call()), RESET], "stream_cut"),
        ([*stream(say(LEAK * 3))[:-4], HANG], "scaffolding_leak"),
        ([*unfinished(call("{" + " " * 17_000), piece=64), HANG], "malformed_call"),
        ([*unfinished(think()), error_event("slow_down", "Try again in 1ms."), HANG], "upstream_error"),
    ],
)
def test_a_fault_is_retried_with_the_same_bytes(proxy, upstream, first, reason):
    good = stream(think(), call())
    upstream.will_send(first, good)
    answer = proxy.turn(call())
    assert answer.bytes == sse(good)
    assert answer.record["retried"] == [reason]
    assert answer.told("attempts") == "2"
    assert upstream.received[0].body == upstream.received[1].body


def test_the_delay_that_upstream_states_is_waited_out(proxy, upstream):
    arrivals, busy = [], Reply([*unfinished(call()), error_event("slow_down")], headers=[("retry-after-ms", "700")])
    upstream.answer = lambda received: arrivals.append(time.monotonic()) or busy
    assert proxy.turn().response["error"]["code"] == "slow_down"
    assert arrivals[1] - arrivals[0] >= 0.69


@pytest.mark.parametrize("silent", [Reply([HANG], status=None), [*unfinished(call()), HANG]])
def test_a_stall_is_retried(start_proxy, upstream, silent):
    upstream.will_send(silent, stream(say()))
    answer = start_proxy(idle_seconds=0.5).turn()
    assert answer.text == TEXT
    assert answer.record["retried"] == ["stalled"]


def test_a_reply_in_one_piece_may_take_longer_than_a_stall(start_proxy, upstream):
    upstream.will_send(replace(plain(whole(say())), thinks_for=0.8))
    assert start_proxy(idle_seconds=0.3).turn(stream=False).told("finish-reason") == "stop"


def test_a_lasting_fault_ends_in_a_failure_and_a_dropped_connection(proxy, upstream):
    upstream.will_send(unfinished(call()), stream(say(LEAK)), stream(say()))
    answer = proxy.turn()
    assert answer.response["status"] == "failed"
    assert answer.dropped
    assert len(upstream.received) == 2
    assert answer.told("finish-reason") == "scaffolding_leak"


def test_a_failure_with_no_envelope_is_an_http_error(proxy, upstream):
    upstream.will_send([], [], [error_event("insufficient_quota")])
    cut, spent = proxy.turn(), proxy.turn()
    assert cut.status == 502
    assert cut.json["error"]["code"] == "server_error"
    assert spent.status == 429
    assert spent.headers["x-should-retry"] == "false"
    assert spent.json["error"] == error_event("insufficient_quota")["error"]


def test_a_reply_in_one_piece_is_retried_and_its_usage_summed(proxy, upstream):
    good = whole(call())
    upstream.will_send(whole(say(LEAK)), good)
    answer = proxy.turn(stream=False)
    usage = proxy.record_of(answer)["usage"]
    assert answer.json == good
    assert usage["output_tokens"] == 18
    assert usage["input_tokens_details"] == {"cached_tokens": 4}


def test_headers_are_pending_only_if_they_had_to_leave(proxy, upstream):
    events = stream(say(), cut_call(name="é,\r\n"), cut_by="content_filter")
    reply, on_data = after_the_client_has(b"output_text.delta", events[:-1], events[-1:])
    upstream.will_send(reply, [*events[:-1], 0.05, events[-1]])
    early, held = proxy.turn(on_data=on_data), proxy.turn(headers={"x-turnguard-hold": "ALL"})
    assert early.told("finish-reason") == "pending"
    assert early.record["finish_reason"] == "content_filter"
    assert held.told("finish-reason") == "content_filter"
    assert held.told("dropped-calls") == "%C3%A9%2C%0D%0A"


def test_a_hold_header_that_means_nothing_is_refused(proxy, upstream):
    answer = proxy.turn(headers={"x-turnguard-hold": "most"})
    assert answer.status == 400
    assert "x-turnguard-hold" in answer.json["error"]["message"]


def test_heartbeats_stop_when_upstream_does(proxy, upstream):
    events = stream(call())
    upstream.will_send([*events[:3], 0.2, events[3], 0.8, *events[4:]])
    answer = proxy.turn(headers=IMPATIENT)
    assert answer.response["status"] == "completed"
    assert 2 <= answer.types.count("response.in_progress") <= 4  # and not the twenty that would fit


def test_held_comments_still_keep_the_connection_alive(proxy, upstream):
    heard = threading.Event()
    upstream.will_send([0.1, b": ping\n\n", heard, *stream(say())])
    assert proxy.turn(headers=IMPATIENT, on_data=lambda raw: heard.set()).text == TEXT


def test_a_retry_behind_heartbeats_can_be_chained_even_after_a_restart(start_proxy, upstream):
    proxy, kept = start_proxy(), call()
    second = stream(kept)
    answer = proxy.turn(**cut_behind_its_envelope(upstream, second, stream(say()), {}))
    shown, real = answer.response["id"], second[0]["response"]["id"]
    assert answer.calls == [kept]
    assert answer.record["response_id"] == shown
    assert answer.record["upstream_response_id"] == real
    proxy.kill()
    proxy.start()
    assert proxy.turn(result(kept), previous_response_id=shown).text == TEXT
    proxy.send("GET", f"/v1/responses/{shown}/input_items")
    assert upstream.received[-1].target == f"/api/v1/responses/{real}/input_items"


def test_a_retry_and_its_chain_go_on_while_the_ledger_is_locked(start_proxy, upstream):
    proxy, kept = start_proxy(), call()
    with closing(sqlite3.connect(proxy.folder / "turns.db")) as rival:
        rival.execute("BEGIN IMMEDIATE")
        answer = proxy.turn(**cut_behind_its_envelope(upstream, stream(kept), stream(say())))
        assert proxy.turn(result(kept), previous_response_id=answer.response["id"]).text == TEXT


def test_an_http_error_after_the_headers_have_left_becomes_the_failure_ending(proxy, upstream):
    answer = proxy.turn(**cut_behind_its_envelope(upstream, plain(error_body("Spent.", "insufficient_quota"), 429)))
    assert answer.response["error"] == {"code": "insufficient_quota", "message": "Spent."}
    assert answer.dropped


def test_a_refusal_after_released_items_is_not_healed(proxy, upstream):
    upstream.will_send([*stream(say())[:-1], error_event("invalid_encrypted_content")], stream(say()))
    answer = proxy.turn(think(), ask())
    assert answer.response["status"] == "failed"
    assert len(upstream.received) == 1


def test_a_heartbeat_goes_out_in_the_pause_before_a_retry(proxy, upstream):
    busy = [*unfinished(think()), error_event("slow_down", "Try again in 700ms.")]
    upstream.will_send(busy, stream(say()))
    answer = proxy.turn(headers={"x-stainless-read-timeout": "1"})
    assert answer.response["id"] == busy[0]["response"]["id"]
    assert answer.text == TEXT


def test_a_client_that_pauses_is_not_taken_for_an_upstream_that_stalls(start_proxy, upstream):
    events, pauses = stream(say("word " * 1_500_000), piece=50_000), [1.5]
    upstream.will_send(events)
    answer = start_proxy(idle_seconds=0.7).turn(on_data=lambda raw: pauses and time.sleep(pauses.pop()))
    assert answer.record["finish_reason"] == "stop"


def test_a_retry_that_gets_no_reply_ends_the_stream_with_a_failure(proxy, upstream):
    dead = Reply([RESET], status=None)
    assert proxy.turn(**cut_behind_its_envelope(upstream, dead, dead)).response["status"] == "failed"
