"""A socket keeps its `store: false` chains, and sends the whole history when upstream has lost one."""

import threading

import pytest

from tests.support.running import wait_for
from tests.support.script import (
    LEAK,
    TEXT,
    ask,
    call,
    cut_call,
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
from tests.support.upstream import HANG

MIB = 1024 * 1024
FAULTS = {
    "leak": lambda: stream(say(LEAK)),
    "close": lambda: [*unfinished(preamble(), call()), Close(1011)],
    "too-old": lambda: [too_old(), Close()],
    "outage": lambda: [error_frame("Try again in 1ms.", "rate_limit_exceeded", 429)],
    "evicted": lambda: [error_frame("Invalid `previous_response_id`.")],
}


def continuing(answer, *said, **fields):
    history = [*map(result, answer.calls), *said]
    return {"input": history, "previous_response_id": answer.response["id"], "store": False, **fields}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_third_turn_is_retried_with_the_whole_history(client, upstream, fault):
    first, second = real_turn(), [think(), call()]
    upstream.will_send(stream(*first), stream(*second), FAULTS[fault](), stream(say()), stream(say("Good.")))
    warmed = client.turn(ask("The rules."), generate=False, store=False)
    third = client.turn(**continuing(client.turn(**continuing(client.turn(**continuing(warmed, input="The task."))))))
    outputs = [result(each) for each in first[2:]]
    assert upstream.creates[-1]["input"] == [
        ask("The rules."),
        ask("The task."),
        *first,
        *outputs,
        *second,
        result(second[1]),
    ]
    assert "previous_response_id" not in upstream.creates[-1]
    assert third.text.endswith(TEXT)
    assert client.turn(**continuing(third, ask("Thanks."))).text == "Good."


def test_a_chain_that_has_been_sent_whole_can_be_sent_whole_again(client, upstream):
    made = [call() for _ in range(3)]
    upstream.will_send(stream(made[0]), FAULTS["leak"](), stream(made[1]), FAULTS["leak"](), stream(made[2]))
    client.turn(**continuing(client.turn(**continuing(client.turn(store=False)))))
    assert upstream.creates[-1]["input"] == [ask(), made[0], result(made[0]), made[1], result(made[1])]


def test_a_chain_that_begins_at_a_stored_response_keeps_that_parent(client, upstream):
    upstream.will_send(stream(say()), stream(made := call()), FAULTS["leak"](), stream(say()))
    stored = client.turn()
    client.turn(**continuing(client.turn(**continuing(stored, ask("More.")))))
    assert upstream.creates[-1]["previous_response_id"] == stored.response["id"]
    assert upstream.creates[-1]["input"] == [ask("More."), made, result(made)]


def test_a_warm_up_whose_parent_is_lost_is_sent_with_the_whole_history(client, upstream):
    upstream.will_send(stream(said := say()))
    parent = client.turn(store=False)
    upstream.histories.clear()
    assert client.turn(**continuing(parent, ask("More."), generate=False)).types[-1] == "response.completed"
    assert upstream.creates[-1]["input"] == [ask(), said, ask("More.")]


def test_the_output_of_a_shortened_call_has_its_reminder_once_even_in_a_chain_sent_whole(client, upstream):
    cut = stream(cut_call(), cut_by="max_output_tokens")
    upstream.will_send(cut, stream(think(), call()), stream(say()), FAULTS["leak"](), stream(say("Good.")))
    second = client.turn(**continuing(client.turn(store=False)))
    (reminded,) = upstream.creates[-1]["input"]
    assert reminded["output"].startswith("saved\n[turnguard]")
    assert client.turn(**continuing(second, ask("Thanks."))).text == "Good."
    assert [item for item in upstream.creates[-1]["input"] if "[turnguard]" in str(item)] == [reminded]


def test_an_interrupted_tool_does_not_wedge_the_chain(client, upstream):
    upstream.will_send(stream(*real_turn()), stream(say()))
    answer = client.turn(**continuing(client.turn(store=False), input=[ask("Stop.")]))
    assert answer.text == TEXT
    assert answer.record["repairs"] == {"orphan_call": 2}


def test_a_salvaged_answer_can_be_continued(client, upstream):
    said = say() | {"phase": "final_answer"}
    upstream.will_send([*stream(said)[:-1], Close(1011)], stream(say("Good.")))
    assert client.turn(**continuing(client.turn(store=False), ask("Thanks."))).text == "Good."
    assert upstream.creates[-1]["input"] == [ask(), said, ask("Thanks.")]


def test_a_chain_gives_way_to_turns_and_its_client_is_then_asked_for_the_history(start_proxy, upstream):
    proxy, made = start_proxy(max_buffered_bytes=3 * MIB), call()
    upstream.will_send(stream(made), stream(say()), [error_frame("Busy now.", "server_error", 503)])
    with SocketClient(proxy) as client, SocketClient(proxy) as other:
        parent = client.turn(ask("x" * 2 * MIB), store=False)
        assert other.turn(ask("y" * 2 * MIB)).text == TEXT
        answer = client.turn(**continuing(parent))
    assert answer.failure == (502, "server_error")
    assert answer.events[-1]["message"].endswith("Send the whole history. Upstream said: Busy now.")
    assert answer.record["not_retried"] == "parent_lost"


def test_a_chain_is_not_sent_again_without_what_was_injected_into_it(client, upstream):
    events, injected = stream(say()), threading.Event()
    upstream.will_send([*events[:-1], injected, events[-1]], FAULTS["leak"]())
    client.create(store=False)
    client.read(until=["response.output_item.done"])
    client.send("response.inject", response_id=events[0]["response"]["id"], input=[ask("Also this.")])
    wait_for(lambda: len(upstream.received) == 2)
    injected.set()
    parent = client.read().events[-1]["response"]["id"]
    assert client.turn(store=False, previous_response_id=parent).record["not_retried"] == "parent_lost"


def test_a_tool_that_an_earlier_turn_declared_is_known_after_the_chain_is_sent_whole(client, upstream):
    declared = {"type": "additional_tools", "tools": [{"type": "function", "name": "lookup"}]}
    upstream.will_send(stream(say()), FAULTS["outage"](), stream(made := call(name="lookup")))
    answer = client.turn(**continuing(client.turn(declared, ask(), store=False, tools=[]), ask(), tools=[]))
    assert answer.calls == [made]
    assert answer.record["retried"] == []


def test_a_stall_does_not_wedge_its_lane_and_the_other_lanes_chain_goes_on(start_proxy, upstream):
    upstream.will_send(stream(say()), [*unfinished(call()), HANG], stream(made := call()), stream(say("Good.")))
    with SocketClient(start_proxy(idle_seconds=2)) as client:
        parent = client.turn(stream_id="a", store=False)
        assert client.turn(stream_id="b").calls == [made]
        assert client.turn(**continuing(parent, ask(), stream_id="a")).text == "Good."
