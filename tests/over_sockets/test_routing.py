"""Each frame reaches the response that it belongs to, every turn ends, and every command is heard."""

import json
import threading

import pytest

from tests.support.running import wait_for
from tests.support.script import LEAK, TEXT, ask, call, failed_event, preamble, real_turn, say, stream, unfinished
from tests.support.socket_client import SocketClient
from tests.support.socket_upstream import Close, error_frame, too_old
from tests.support.upstream import HANG


def script(upstream, **replies_by_lane):
    upstream.answer = lambda body: replies_by_lane[body.get("stream_id", "default")].pop(0)


def commands(upstream):
    return [body for body in map(json.loads, upstream.received) if body["type"] != "response.create"]


@pytest.mark.parametrize("opening", [2, 0], ids=["after-created", "as-first-frame"])
def test_the_second_frame_of_a_failure_goes_to_no_other_lane(client, upstream, opening):
    dead, has_failed, good = stream()[:2], threading.Event(), stream(*real_turn())
    failure = [*dead[:opening], error_frame("No.", "invalid_prompt"), failed_event(dead, "invalid_prompt")]
    script(upstream, a=[[has_failed, *good]], default=[[*failure, {"type": "codex.rate_limits"}]])
    client.create(stream_id="a")
    client.create()
    assert client.read(until=["codex.rate_limits"]).types == ["error", "codex.rate_limits"]
    has_failed.set()
    assert client.read().calls == good[-1]["response"]["output"][2:]


@pytest.mark.parametrize("opening", [2, 0], ids=["after-created", "as-first-frame"])
def test_nor_is_it_the_next_turns_answer(client, upstream, opening):
    dead, good = stream()[:2], stream(say())
    upstream.will_send(
        [*dead[:opening], error_frame("No.", "invalid_prompt")], [failed_event(dead, "invalid_prompt"), *good]
    )
    client.turn()
    assert client.turn().events == good


@pytest.mark.parametrize(
    "opening", [2, pytest.param(0, marks=pytest.mark.slow)], ids=["after-created", "as-first-frame"]
)
def test_a_lone_failure_after_an_earlier_error_ends_its_turn(client, upstream, opening):
    lone = failed_event(stream(), "invalid_prompt")
    upstream.will_send([*stream()[:opening], error_frame("No.", "invalid_prompt")], [lone])
    client.turn()
    assert client.turn().events == [lone]


@pytest.mark.parametrize(("headers", "fields"), [({"x-turnguard-mode": "observe"}, {}), ({}, {"generate": False})])
def test_a_failure_with_no_cause_ends_a_turn_that_is_not_guarded(proxy, upstream, headers, fields, monkeypatch):
    opening = stream()[:2]
    failed = {"type": "response.failed", "response": opening[0]["response"] | {"status": "failed"}}
    replies = [[*opening, failed], stream(say())]
    monkeypatch.setattr(upstream, "_reply_to", lambda *_: replies.pop(0))
    with SocketClient(proxy, headers=headers) as client:
        assert client.turn(**fields).events[-1] == failed
        assert client.turn().text == TEXT


def test_the_error_of_an_audio_buffer_ends_only_a_turn_that_uses_it(client, upstream):
    error, good = error_frame("Bad audio.", "invalid_audio"), stream(*real_turn())
    error["error"]["details"] = {"buffer_id": "buf_1"}
    upstream.will_send([*good[:-1], error, good[-1]], [error])
    assert client.turn().events[-1] == error
    assert client.read().record["outcome"] == "ok"
    heard = {"role": "user", "content": [{"type": "content_part_buffer_reference", "buffer_id": "buf_1"}]}
    assert client.turn(heard).record["error_code"] == "invalid_audio"


def test_a_multi_agent_turn_gets_its_call_while_upstream_waits_for_the_output(client, upstream):
    events, injected = stream(*real_turn()), threading.Event()
    upstream.will_send([*events[:-1], injected, events[-1]])
    client.create(multi_agent={"enabled": True})
    while not client.read(until=["response.output_item.done"]).calls:
        pass
    injected.set()
    assert client.read().record["outcome"] == "ok"


@pytest.mark.parametrize("command", ["response.interrupt", "response.cancel"])
def test_an_interrupt_ends_the_wait_for_a_retry(client, upstream, command):
    dead = unfinished(preamble(), call())
    upstream.will_send([*dead, Close(1011)], [error_frame("Try again in 30s.", "rate_limit_exceeded", 429)])
    client.create(model=f"waits-for-{command}")
    wait_for(lambda: len(upstream.creates) == 2)
    client.send(command, response_id=dead[0]["response"]["id"])
    assert client.read().record["not_retried"] == "interrupted"
    assert len(upstream.creates) == 2


@pytest.mark.parametrize("command", ["response.interrupt", "response.inject"])
def test_a_command_waits_for_the_id_of_the_retry(client, upstream, command):
    dead, retry, was_sent = unfinished(preamble(), call()), stream(say()), threading.Event()
    upstream.will_send([*dead, Close(1011)], [was_sent, *retry[:2], HANG])
    client.create()
    client.read(until=["response.output_item.done"])
    wait_for(lambda: len(upstream.creates) == 2)
    client.send(command, response_id=dead[0]["response"]["id"])
    assert client.socket.ping().wait(20)
    was_sent.set()
    assert wait_for(lambda: commands(upstream)) == [{"type": command, "response_id": retry[0]["response"]["id"]}]


def test_an_interrupt_that_names_nothing_stops_the_retries_of_a_named_lane(client, upstream):
    was_heard = threading.Event()
    upstream.will_send([*unfinished(preamble(), call()), was_heard, Close(1011)], stream(call()))
    client.create(stream_id="a")
    client.read(until=["response.output_item.done"])
    client.send("response.interrupt")
    wait_for(lambda: commands(upstream))
    was_heard.set()
    assert client.read().record["not_retried"] == "interrupted"
    assert len(upstream.creates) == 1


def test_an_interrupt_of_the_default_lane_leaves_other_lanes_their_retries(client, upstream):
    was_heard, made = threading.Event(), call()
    leak = stream(say(LEAK))
    script(upstream, default=[[HANG]], a=[[was_heard, *leak], stream(made)])
    client.create()
    client.create(stream_id="a")
    client.send("response.interrupt")
    wait_for(lambda: commands(upstream))
    was_heard.set()
    assert client.read().calls == [made]


def test_long_ids_are_mapped_whole_both_ways(client, upstream):
    shown, real, was_heard = f"resp_{'x' * 300}1", f"resp_{'x' * 300}2", threading.Event()
    retry = stream(say(), id=real)
    news = {"type": "response.metadata", "response_id": real}
    upstream.will_send(
        [*unfinished(preamble(), call(), id=shown), Close(1011)], [*retry[:-1], was_heard, news, retry[-1]]
    )
    client.create()
    client.read(until=["response.output_item.done"])
    client.read(until=["response.output_item.done"])
    client.send("response.interrupt", response_id=shown)
    assert wait_for(lambda: commands(upstream)) == [{"type": "response.interrupt", "response_id": real}]
    was_heard.set()
    answer = client.read()
    assert answer.of_type(news["type"]) == [news | {"response_id": shown}]
    assert answer.events[-1]["response"]["id"] == shown


def test_an_answer_that_comes_after_a_retried_turn_has_the_id_that_the_client_knows(client, upstream):
    dead, retry = unfinished(preamble(), call()), stream(say())
    late = {"type": "response.inject.failed", "response_id": retry[0]["response"]["id"]}
    upstream.will_send([*dead, Close(1011)], [*retry, late])
    client.turn(store=False)
    assert client.read(until=[late["type"]]).events[-1]["response_id"] == dead[0]["response"]["id"]


def test_a_retry_spares_the_chain_that_another_lane_is_just_ending(client, upstream):
    parent, both_sent = stream(say()), threading.Event()
    busy = error_frame("Try again in 1ms.", "server_error", 500)
    script(upstream, a=[[both_sent, *parent], stream(say())], b=[[both_sent, busy], stream(say())])
    client.create(stream_id="a", store=False)
    client.create(stream_id="b", store=False)
    wait_for(lambda: len(upstream.creates) == 2)
    both_sent.set()
    client.read()
    client.read()
    chained = client.turn(ask(), stream_id="a", store=False, previous_response_id=parent[0]["response"]["id"])
    assert chained.record["upstream_requests"] == 1


def test_an_observed_expiry_arrives_once(proxy, upstream):
    both_sent = threading.Event()
    script(upstream, a=[[*stream()[:2], HANG]], b=[[both_sent, json.dumps(too_old()), {"type": "codex.rate_limits"}]])
    with SocketClient(proxy, headers={"x-turnguard-mode": "observe"}) as client:
        client.create(stream_id="a")
        client.create(stream_id="b")
        client.read(until=["response.in_progress"])
        both_sent.set()
        assert client.read(until=["codex.rate_limits"]).types == ["error", "codex.rate_limits"]


def test_a_turn_waits_until_upstream_takes_a_socket_again(client, upstream):
    good = stream(*real_turn())
    upstream.will_send([*unfinished(call()), Close(1011)], good)
    upstream.refuse_upgrade = 503
    client.create(model="waits-for-a-socket")
    wait_for(lambda: len(upstream.handshakes) == 2)
    upstream.refuse_upgrade = None
    answer = client.read()
    assert answer.events == good
    assert answer.record["waited_ms"] > 0


def test_a_late_interrupt_of_a_finished_response_leaves_the_next_turn_alone(client, upstream):
    was_heard = threading.Event()
    upstream.will_send(stream(say()), [was_heard, *unfinished(call()), Close(1011)], stream(made := call()))
    finished = client.turn().response["id"]
    client.create()
    client.send("response.interrupt", response_id=finished)
    wait_for(lambda: commands(upstream))
    was_heard.set()
    assert client.read().calls == [made]


def test_another_error_after_a_lone_failure_is_not_kept_in_doubt(start_proxy, upstream):
    opening, refusal = stream()[:2], error_frame("Too long.", "context_length_exceeded")
    upstream.will_send([*opening, failed_event(opening, "invalid_prompt")], [refusal])
    with SocketClient(start_proxy(idle_seconds=2.5)) as client:
        client.turn()
        assert client.turn().record["retried"] == []


def test_text_that_trails_a_failure_is_not_the_next_turns(client, upstream):
    dead, good = unfinished(say("Stale words. " * 5)), stream(say())
    upstream.will_send([*dead[:2], error_frame("No.", "invalid_prompt")], [dead[-1], *good])
    client.turn()
    assert client.turn().events == good


def test_text_that_names_its_response_goes_there_whatever_lane_it_names(client, upstream):
    good, has_begun = stream(say()), threading.Event()
    named = {"response_id": good[0]["response"]["id"], "stream_id": "b"}
    misnamed = [event | named if "delta" in event else event for event in good]
    script(upstream, a=[[has_begun, *(json.dumps({"stream_id": "a"} | event) for event in misnamed)]], b=[[HANG]])
    client.create(stream_id="a")
    client.create(stream_id="b")
    wait_for(lambda: len(upstream.creates) == 2)
    has_begun.set()
    assert [event["type"] for event in client.read().events] == [event["type"] for event in good]


@pytest.mark.slow
def test_text_with_no_opening_shows_that_a_failure_was_not_its_turns(client, upstream):
    good, longer_than_the_doubt = stream(say()), 3.3
    deltas = [event for event in good if "delta" in event]
    left_over = failed_event(stream(), "invalid_prompt")
    upstream.will_send([error_frame("No.", "invalid_prompt")], [left_over, *deltas, longer_than_the_doubt, *good[-4:]])
    client.turn()
    assert client.turn().response["output"] == good[-1]["response"]["output"]


@pytest.mark.parametrize("kind", ["ping", "heartbeat", "response.keep_alive"])
def test_a_gateways_pings_are_left_out_of_a_turn(client, upstream, kind):
    good, ping = stream(*real_turn()), {"type": kind}
    upstream.will_send([ping, *good[:5], ping, *good[5:]])
    assert client.turn().events == good


@pytest.mark.parametrize("kind", ["ping", "keepalive"])
def test_a_ping_between_the_two_frames_of_a_failure_does_not_part_them(client, upstream, kind):
    dead, good = stream()[:2], stream(say())
    late = [{"type": kind}, error_frame("No.", "invalid_prompt")]
    upstream.will_send([*dead, failed_event(dead, "invalid_prompt")], [*late, *good])
    client.turn()
    assert client.turn().events[-1] == good[-1]


@pytest.mark.slow
def test_a_ping_does_not_make_a_turn_lose_its_failure(client, upstream):
    lone = failed_event(stream(), "invalid_prompt")
    upstream.will_send([error_frame("No.", "invalid_prompt")], [lone, {"type": "ping"}])
    client.turn()
    assert [event["response"] for event in client.turn().events] == [lone["response"]]


def test_an_observed_turn_keeps_its_pings(proxy, upstream):
    good = stream(say())
    upstream.will_send(sent := [*good[:3], {"type": "ping"}, *good[3:]])
    with SocketClient(proxy, headers={"x-turnguard-mode": "observe"}) as client:
        assert client.turn().events == sent
