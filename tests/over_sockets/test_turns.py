"""Turns on a socket: the same repair, guard and record."""

import json
import threading

import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support.running import wait_for
from tests.support.script import (
    LEAK,
    TEXT,
    ask,
    call,
    cut_call,
    error_event,
    failed_event,
    preamble,
    real_turn,
    result,
    say,
    stream,
    think,
    unfinished,
)
from tests.support.socket_client import SocketClient
from tests.support.socket_upstream import Close, error_frame, too_old
from tests.support.upstream import HANG, RESET


def continuing(answer, **fields):
    return {"input": [result(each) for each in answer.calls], "previous_response_id": answer.response["id"], **fields}


def test_a_healthy_chain_passes_frame_for_frame(proxy, upstream):
    before, after = {"type": "codex.rate_limits"}, {"type": "responsesapi.websocket_timing"}
    first, second = stream(*real_turn()), stream(say())
    upstream.will_send([before, *first, after], second)
    with SocketClient(proxy, headers={"x-turnguard-record": ""}) as client:
        sent = [client.create(generate=False, store=False, model="warm-up")]
        parent = client.read().response["id"]
        sent.append(client.create(store=False, previous_response_id=parent))
        assert client.read(until=[after["type"]]).frames == list(map(json.dumps, [before, *first, after]))
        outputs = [result(each) for each in first[-1]["response"]["output"][2:]]
        sent.append(client.create(*outputs, store=False, previous_response_id=first[0]["response"]["id"]))
        assert client.read().frames == list(map(json.dumps, second))
    assert upstream.received == sent
    assert len(upstream.handshakes) == 1
    assert "warm-up" not in [record["model"] for record in proxy.records()]


def test_a_warm_up_is_repaired(client, upstream):
    assert client.turn(call(), generate=False).records == []
    assert len(upstream.creates[0]["input"]) == 2


@pytest.mark.parametrize("store", [True, False])
@pytest.mark.parametrize(
    "first",
    [
        [*unfinished(think(), preamble(), call()), Close(1011)],
        [*unfinished(preamble(), call(), call()), RESET],
        [*stream(preamble(), say(LEAK * 5))[:-4], HANG],
        [*unfinished(preamble(), call()), error_event("server_error", "Try again in 1ms.")],
        stream(preamble(), cut_call(), cut_by="max_output_tokens"),
    ],
    ids=["close", "reset", "leak", "error", "limit"],
)
def test_a_fault_after_a_preamble_is_retried_on_a_new_socket_and_the_chain_goes_on(client, upstream, first, store):
    second = real_turn()
    upstream.will_send(first, stream(*second), stream(say()))
    answer = client.turn(store=store)
    assert answer.response["output"][-4:] == second
    assert answer.calls == second[2:]
    assert len(upstream.handshakes) == 2
    assert answer.record["transport"] == "websocket"
    assert answer.record["outcome"] == ("suspect" if answer.record["shortened_calls"] else "saved")
    assert client.turn(**continuing(answer, store=store)).text == TEXT


def test_a_warm_up_is_healed(client, upstream):
    upstream.will_send(stream(*real_turn()))
    parent = client.turn().response["id"]
    assert client.turn(ask("Stop."), previous_response_id=parent, generate=False).types[-1] == "response.completed"
    assert [item["type"] for item in upstream.creates[-1]["input"][:2]] == ["function_call_output"] * 2


@pytest.mark.parametrize(
    ("fault", "failure"),
    [([error_frame("Busy.", "rate_limit_exceeded", 429)], 429), ([*stream()[:2], Close(1011)], 502)],
    ids=["outage", "close"],
)
def test_a_warm_up_is_neither_waited_for_nor_retried(client, upstream, monkeypatch, fault, failure):
    monkeypatch.setattr(upstream, "_reply_to", lambda *_: fault)
    assert client.turn(generate=False).failure[0] == failure
    assert len(upstream.creates) == 1


def test_only_livekit_is_spared_a_wait_past_its_timeout(proxy, upstream):
    upstream.will_send([error_frame("Try again in 6s.", "rate_limit_exceeded", 429)])
    with SocketClient(proxy, user_agent_header="Python/3.12 aiohttp/3.12.1") as livekit:
        assert livekit.turn(model="for-livekit").record["waited_ms"] == 0
    with SocketClient(proxy, user_agent_header="my-agent aiohttp/3.12.1") as other:
        other.create(model="for-another")
        wait_for(lambda: "waiting_turns 1" in proxy.client.get("/_turnguard/metrics").text)


def test_a_model_that_only_claims_to_have_made_its_cut_call_fails_the_turn(client, upstream):
    upstream.will_send(stream(think(), cut_call(), cut_by="max_output_tokens"), stream(think(), say("I saved it all.")))
    answer = client.turn()
    assert answer.failure == (400, "invalid_prompt")
    assert answer.record["dropped_calls"] == ["save_note"]
    assert b"saved it all" not in answer.raw


@pytest.mark.parametrize("store", [True, False])
def test_an_unknown_tool_that_comes_back_is_delivered_as_it_first_came_and_can_be_continued(client, upstream, store):
    first = stream(think(), made := call(name="no_such_tool"))
    upstream.will_send(first, stream(think(), call(name="no_such_tool")), stream(say()))
    answer = client.turn(store=store)
    assert answer.events == first
    assert client.turn(**continuing(answer, store=store)).text == TEXT
    assert upstream.history_of(upstream.creates[-1])[-2:] == [made, result(made)]


def test_a_stored_response_that_was_retried_can_be_chained_from_another_socket(proxy, client, upstream):
    upstream.will_send([*unfinished(preamble(), call()), Close()], stream(call()), stream(say()))
    answer = client.turn()
    with SocketClient(proxy) as another:
        assert another.turn(**continuing(answer)).text == TEXT


def test_the_sixty_minute_error_costs_no_retry(client, upstream):
    good = stream(*real_turn())
    upstream.will_send([too_old(), Close()], stream(say(LEAK)), good)
    answer = client.turn()
    assert answer.events == good
    assert answer.record["retried"] == ["scaffolding_leak"]
    assert answer.record["upstream_requests"] == 3


def test_an_orphan_behind_a_stored_parent_is_healed(client, upstream):
    upstream.will_send(stream(*real_turn()), stream(say()))
    answer = client.turn(ask("Stop."), previous_response_id=client.turn().response["id"])
    assert answer.text == TEXT
    assert answer.record["repairs"] == {"orphan_call": 2}


def test_a_failure_is_one_frame_and_the_socket_goes_on(client, upstream):
    cut, good = [*unfinished(call(), call()), Close(1011)], stream(say())
    upstream.will_send(cut, cut, stream({"type": "mcp_call", "id": "mcp_1"}, say(LEAK)), good)
    assert client.turn(store=False).failure == (502, "server_error")
    assert client.turn().failure == (400, "invalid_prompt")
    assert client.turn().events == good


@pytest.mark.parametrize("order", [list, reversed])
def test_upstreams_own_failure_passes_once(client, upstream, order):
    opening, good = stream()[:2], stream(say())
    ending = list(order([error_frame("Too long.", "context_length_exceeded"), failed_event(opening, "invalid_prompt")]))
    upstream.will_send([*opening, *ending, {"type": "codex.rate_limits"}], good)
    assert client.turn().events[-1] == ending[0]
    assert client.turn().events[1:] == good


@pytest.mark.parametrize(
    ("sent", "failure"),
    [
        ({"type": "error", "code": "invalid_prompt", "message": "No."}, (400, "invalid_prompt")),
        (error_frame("Invalid `previous_response_id`."), (400, "previous_response_not_found")),
    ],
    ids=["flat", "lost-parent"],
)
def test_upstreams_error_is_given_what_clients_need(client, upstream, sent, failure):
    upstream.will_send([sent])
    assert client.turn().failure == failure


def test_what_the_proxy_writes_fits_the_sdks_types(start_proxy, upstream):
    proxy, heard = start_proxy(max_silence_seconds=0.05, reasoning="live", max_retries=2), threading.Event()
    slow = unfinished(cut_call())
    upstream.will_send(
        [*slow[:-1], 0.1, slow[-1], heard, Close()],
        [*unfinished(think()), Close()],
        stream(preamble(f"{TEXT}\n{LEAK}")),
        [*unfinished(preamble(TEXT)), Close()],
        stream(cut_call(), cut_by="content_filter"),
    )
    with SocketClient(proxy) as client:
        client.create(stream_id="a")
        assert client.read(until=["keepalive"]).events == [
            {"type": "keepalive", "sequence_number": 0, "stream_id": "a"}
        ]
        heard.set()
        seen = [*client.read().events, *client.turn(stream_id="a").events, *client.turn(stream_id="a").events]
    assert {event["stream_id"] for event in seen} == {"a"}
    closings = [
        event
        for event in seen
        if event["type"].endswith((".done", "error")) or "turnguard" in str(event.get("item_id"))
    ]
    assert len(closings) > 10
    assert any("turnguard" in str(event.get("item_id")) for event in closings)
    for event in closings:
        TypeAdapter(ResponseStreamEvent).validate_python(event)


def test_an_interrupt_reaches_upstream_at_once_under_the_real_id(client, upstream):
    second, interrupted = stream(say(TEXT * 2), cut_by="interrupted"), threading.Event()
    real = second[0]["response"]["id"]
    accepted = {"type": "response.interrupt.accepted", "response_id": real}
    upstream.will_send([*unfinished(preamble(), call()), Close()], [*second[:-4], interrupted, accepted, *second[-4:]])
    client.create()
    shown = client.read(until=["response.output_item.done"]).events[0]["response"]["id"]
    client.read(until=["response.output_text.delta"])
    client.send("response.interrupt", response_id=shown)
    wait_for(lambda: len(upstream.received) == 3)
    interrupted.set()
    answer = client.read()
    assert json.loads(upstream.received[2])["response_id"] == real
    assert answer.of_type(accepted["type"])[0]["response_id"] == shown
    assert answer.record["outcome"] == "ok"


def test_a_steered_turn_is_not_retried_and_its_successor_is_guarded(client, upstream):
    steered, successor = threading.Event(), stream(say(LEAK))
    first = stream(preamble(), cut_call(), cut_by="steered")
    upstream.will_send([*first[:-1], steered, first[-1], *successor])
    client.create()
    client.read(until=["response.output_item.done"])
    client.send("response.steer", previous_response_id=first[0]["response"]["id"], input="No, Monday.")
    wait_for(lambda: len(upstream.received) == 2)
    steered.set()
    assert client.read().record["outcome"] == "ok"
    assert client.read().failure == (502, "server_error")
    assert len(upstream.creates) == 1


def test_a_command_does_not_overtake_the_create_before_it(client, upstream):
    upstream.will_send(stream(say()))
    sent = [client.create(ask("x" * 400_000)), client.send("content_part_buffer.delete"), b"\x00"]
    client.socket.send(sent[-1])
    wait_for(lambda: len(upstream.received) == 3)
    assert upstream.received == sent


def test_observing_passes_every_frame_and_every_close(start_proxy, upstream):
    proxy, leak, opening = start_proxy(mode="observe"), stream(preamble(), say(LEAK)), stream()[:2]
    failure = [*opening, error_event("server_error"), failed_event(opening, "server_error")]
    upstream.will_send(leak, failure, [*(cut := unfinished(call())), Close(4001)])
    with SocketClient(proxy) as client:
        answer = client.turn()
        assert answer.events == leak
        assert answer.record["would"] == ["retry"]
        client.create()
        assert client.read(until=["response.failed"]).events == failure
        client.create()
        assert [json.loads(client.socket.recv(9)) for _ in cut] == cut
        assert client.close_code() == 4001
    assert len(upstream.creates) == 3
