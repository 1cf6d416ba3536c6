"""Replies that are not what their `Content-Type`, or their framing, says."""

import json
import threading

import pytest

from tests.support.script import HALF_ARGUMENTS, call, real_turn, request, say, sse, stream, unfinished, whole
from tests.support.upstream import RESET, Reply
from tests.wire.shape.strict import follow, said

AS_JSON = [("content-type", "application/json")]
AS_A_STREAM = [("content-type", "text/event-stream")]
OBSERVE = {"x-turnguard-mode": "observe"}


def as_json(*items):
    return json.dumps(whole(*items), indent=1).encode()


def test_a_stream_that_is_called_json_is_guarded(proxy, upstream):
    good = stream(made := call())
    upstream.will_send(Reply([sse(unfinished(call()))], headers=AS_JSON), Reply([sse(good)], headers=AS_JSON))
    assert proxy.turn().calls == [made]


def test_it_is_not_held_to_its_end(proxy, upstream):
    good, was_seen = stream(say("Some words. " * 30)), threading.Event()
    upstream.will_send(Reply([sse(good[:-2]), was_seen, sse(good[-2:])], headers=AS_JSON))
    with proxy.client.stream("POST", "/v1/responses", json=request(), timeout=5) as reply:
        assert any("output_text.delta" in line for line in reply.iter_lines())
    was_seen.set()


def test_json_that_breaks_off_before_its_first_byte_is_retried(proxy, upstream):
    upstream.will_send(Reply([RESET], headers=AS_JSON), stream(made := call()))
    assert proxy.turn().calls == [made]


@pytest.mark.parametrize("headers", [AS_A_STREAM, []], ids=["called-a-stream", "no-type"])
def test_json_in_place_of_events_becomes_a_stream(proxy, upstream, headers):
    turn = real_turn()
    upstream.will_send(Reply([as_json(*turn)], headers=headers))
    assert list(map(said, follow(proxy.turn().events))) == list(map(said, turn))


def test_a_cut_call_in_such_json_is_retried(proxy, upstream):
    upstream.will_send(Reply([as_json(call(HALF_ARGUMENTS))]), Reply([as_json(made := call())]))
    assert proxy.turn().calls == [made]


def test_such_json_passes_as_it_came_when_observing(proxy, upstream):
    upstream.will_send(Reply([sent := as_json(say())]))
    assert proxy.turn(headers=OBSERVE).raw == sent


@pytest.mark.parametrize("ping", [b"event: ping\ndata: ping\n\n", b"event: ping\n\n"])
def test_a_ping_that_holds_no_json_becomes_a_comment(proxy, upstream, ping):
    good = stream(say())
    upstream.will_send([sse(good[:4]), ping, sse(good[4:])])
    assert b"event: ping" not in proxy.turn().raw
