"""Several responses at once on one socket."""

import json
import threading
from collections import defaultdict

from tests.support.running import wait_for
from tests.support.script import LEAK, TEXT, call, error_event, preamble, real_turn, result, say, stream, unfinished
from tests.support.socket_client import SocketAnswer
from tests.support.socket_upstream import Close, error_frame, too_old


def answers_by_lane(client, count):
    frames = defaultdict(list)
    for frame in (frame for _ in range(count) for frame in client.read().frames):
        frames[json.loads(frame)["stream_id"]].append(frame)
    return {lane: SocketAnswer(its_frames) for lane, its_frames in frames.items()}


def script(upstream, **replies_by_lane):
    upstream.answer = lambda body: replies_by_lane[body["stream_id"]].pop(0)


def slowly(events):
    return [step for event in events for step in (event, 0.001)]


def test_lanes_interleave_and_a_fault_in_one_is_retried_on_the_same_socket(client, upstream):
    healthy, second, finish = stream(say(TEXT * 3)), real_turn(), threading.Event()
    leaking = stream(preamble(), say(LEAK * 4), call())
    script(upstream, a=[[*slowly(healthy[:-1]), finish, healthy[-1]]], b=[slowly(leaking), slowly(stream(*second))])
    client.create(stream_id="a")
    client.create(stream_id="b")
    wait_for(lambda: len(upstream.creates) == 3)
    finish.set()
    answers = answers_by_lane(client, 2)
    assert answers["a"].events == [event | {"stream_id": "a"} for event in healthy]
    assert answers["b"].response["output"][1:] == second
    assert len(upstream.handshakes) == 1


def test_turns_of_one_lane_queue(client, upstream):
    good = [stream(say()), stream(call())]
    upstream.will_send(stream(say(LEAK)), *good)
    client.create()
    client.create()
    assert [client.read().events, client.read().events] == good


def test_a_retry_spares_the_unstored_chain_of_an_idle_lane(client, upstream):
    made = call()
    script(upstream, a=[stream(made), stream(say())], b=[stream(say(LEAK)), stream(say())])
    parent = client.turn(stream_id="a", store=False).response["id"]
    assert client.turn(stream_id="b").text == TEXT
    assert client.turn(result(made), stream_id="a", store=False, previous_response_id=parent).text == TEXT


def test_when_the_socket_ends_every_lane_is_retried_on_one_new_socket(client, upstream):
    both_began = threading.Event()
    for ending in ([Close(1011)], [json.dumps(too_old()), Close()]):
        both_began.clear()
        before, sockets = len(upstream.creates), len(upstream.handshakes)
        script(upstream, a=[[*unfinished(call()), both_began, *ending], stream(say())], b=[stream()[:2], stream(say())])
        client.create(stream_id="a")
        client.create(stream_id="b")
        wait_for(lambda: len(upstream.creates) == before + 2)  # noqa: B023
        both_began.set()
        assert [answer.text for answer in answers_by_lane(client, 2).values()] == [TEXT] * 2
        assert len(upstream.handshakes) == sockets + 1


def test_an_answer_that_names_no_lane_still_reaches_its_turn(client, upstream):
    good = stream(say())
    upstream.will_send(list(map(json.dumps, good)), [json.dumps(error_frame("No.", "invalid_stream_id"))])
    assert client.turn(stream_id="a").events == good
    assert client.turn(stream_id="b c").failure == (400, "invalid_stream_id")


def test_a_steer_concerns_only_the_lane_whose_response_it_names(client, upstream):
    steered, cut = threading.Event(), unfinished(preamble(), call())
    failing = [steered, error_event("server_error", "Try again in 1ms.")]
    script(upstream, a=[[*cut, *failing]], b=[[*unfinished(call()), *failing], stream(say())])
    client.create(stream_id="b")
    client.create(stream_id="a")
    client.read(until=["response.output_item.done"])
    client.send("response.steer", previous_response_id=cut[0]["response"]["id"], input="No.")
    wait_for(lambda: len(upstream.received) == 3)
    steered.set()
    answers = answers_by_lane(client, 2)
    assert answers["a"].record["not_retried"] == "interrupted"
    assert answers["b"].text == TEXT


def test_an_error_that_names_no_lane_does_not_end_a_response_that_is_under_way(client, upstream):
    good, of_a_command = stream(say()), error_frame("Unknown event type.", "invalid_value")
    upstream.will_send([*good[:-1], json.dumps(of_a_command), good[-1]], [json.dumps(error_frame("No.", "bad_lane"))])
    assert client.turn(stream_id="a").events[-1] == of_a_command
    assert client.read().record["outcome"] == "ok"
    assert client.turn(stream_id="b c").failure == (400, "bad_lane")
