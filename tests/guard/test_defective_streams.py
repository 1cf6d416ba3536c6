"""The guards behind the shaper: what it fills in must let a whole call through, and never a cut one."""

import json

import pytest

from tests.support.play import FakeServices, Playbook, Played
from tests.support.script import (
    HALF_ARGUMENTS,
    LEAK,
    TEXT,
    call,
    custom_call,
    preamble,
    real_turn,
    say,
    sse,
    stream,
    think,
    unfinished,
    whole,
)
from tests.wire.shape import damage
from tests.wire.shape.damage import DAMAGES, SERVERS, damaged
from tests.wire.shape.strict import follow, said

SHAPES = {each.__name__: [each] for each in DAMAGES} | SERVERS
in_each_shape = pytest.mark.parametrize("shape", SHAPES)
LIMIT = {"cut_by": "max_output_tokens"}
CUT_CALLS = {
    "at the limit": lambda: stream(think(), call(), **LIMIT),
    "closed with {}": lambda: stream(think(), call("{}"), **LIMIT),
    "custom": lambda: stream(think(), custom_call("rm -r /tmp/"), **LIMIT),
    "half its JSON": lambda: stream(think(), call(HALF_ARGUMENTS)),
    "no arguments": lambda: stream(think(), call("")),
}


def in_shape(shape, events):
    return damaged(events, *SHAPES[shape])


@in_each_shape
@pytest.mark.parametrize("on_socket", [False, True])
def test_a_real_turn_reaches_the_client_well_formed(shape, on_socket):
    turn = real_turn()
    played = Played(in_shape(shape, stream(*turn)), [], on_socket=on_socket)
    assert list(map(said, follow(played.events))) == list(map(said, turn))
    assert [each["status"] for each in played.calls] == ["completed"] * 2
    assert played.retried == []


@in_each_shape
@pytest.mark.parametrize("cut", CUT_CALLS)
def test_a_cut_call_with_no_status_is_withheld(shape, cut):
    played = Played(damaged(CUT_CALLS[cut](), *SHAPES[shape], damage.no_status))
    assert b"call_id" not in played.raw
    assert len(played.dropped) == 1


@pytest.mark.parametrize("cut", [call(), custom_call("rm -r /tmp/")])
def test_a_call_that_never_ended_is_cut_by_the_limit_whatever_the_listing_calls_it(cut):
    played = Played(damaged(stream(think(), cut, **LIMIT), damage.no_closings))
    assert b"call_id" not in played.raw
    assert len(played.dropped) == 1


@pytest.mark.parametrize("shape", [name for name in SHAPES if name != "only_the_ending"])
def test_a_call_in_a_stream_that_breaks_off_is_withheld_and_recorded(shape):
    events = damaged(stream(preamble(), call()), *SHAPES[shape], damage.no_status)
    played = Played(events[:-1], fields={"store": False})
    assert b"call_id" not in played.raw
    assert len(played.dropped) == 1


@in_each_shape
@pytest.mark.parametrize(("bad", "reason"), [(say(LEAK), "scaffolding_leak"), (call("{"), "malformed_call")])
def test_a_fault_is_retried_and_leaves_no_trace(shape, bad, reason):
    good = stream(say(TEXT))
    played = Played(in_shape(shape, stream(think(), bad)), good)
    assert played.bytes == sse(good)
    assert played.retried == [reason]


@pytest.mark.parametrize("server", SERVERS)
def test_a_retry_behind_a_preamble_makes_one_well_formed_response(server):
    first, made = preamble(), call()
    played = Played(in_shape(server, stream(first, call()))[:18], in_shape(server, stream(made)))
    assert list(map(said, follow(played.events))) == [said(first), said(made)]


@pytest.mark.parametrize("missing", ["output_item.done", ".done"])
def test_a_call_that_the_completed_response_lists_whole_is_whole(missing):
    made = call()
    events = [event for event in stream(made) if not event["type"].endswith(missing)]
    played = Played(events, [])
    assert played.calls == [made]
    assert played.retried == []


def test_reasoning_with_several_open_parts_is_closed_part_by_part():
    summary = [{"type": "summary_text", "text": text} for text in ("First this.", "And then all of that.")]
    cut = damaged(unfinished(think(summary=summary)), damage.no_part_events)
    played = Played(cut, stream(call()), reasoning="live")
    assert said(follow(played.events)[0]) == ("reasoning", "First this.And then all")


@pytest.mark.parametrize("shape", ["no_opening", "new_ids_each_time"])
def test_the_id_that_the_client_was_shown_leads_to_upstreams_last(shape):
    events = in_shape(shape, stream(say()))
    played = Played(events)
    assert played.aliases[played.response["id"]] == events[-1]["response"]["id"]


def test_a_messages_id_leads_to_the_one_that_it_is_stored_under():
    played = Played(in_shape("new_ids_at_the_end", stream(answer := say())))
    assert played.aliases == {answer["id"]: f"{answer['id']}_stored"}


def test_a_later_reference_to_reasoning_names_the_id_that_it_is_stored_under():
    services = FakeServices()
    events = in_shape("new_ids_each_time", stream(think(), say()))
    reference = {"type": "item_reference", "id": Played(events, services=services).items[0]["id"]}
    later = Played(stream(say()), services=services, fields={"input": [reference]})
    assert later.sent[0]["input"][0]["id"] == events[-1]["response"]["output"][0]["id"]


@pytest.mark.parametrize(
    ("mode", "repairs", "would"), [("guard", ["stream_shape"], []), ("observe", [], ["stream_shape"])]
)
def test_the_record_says_what_was_filled_in_and_has_no_problem(mode, repairs, would):
    record = Played(in_shape("sparse_usage", stream(*real_turn())), mode=mode).record
    assert record.filled_in == ["usage"]
    assert list(record.repairs) == repairs
    assert record.would == would
    assert record.outcome == "ok"


def test_a_json_reply_to_a_streaming_request_becomes_a_stream():
    reply = whole(*real_turn())
    turn = Playbook()
    turn.reply(reply)
    assert (b"content-type", b"text/event-stream") in turn.finish.reply.headers
    assert Played(reply, fields={"stream": True}).response == reply


def test_a_json_reply_in_which_a_tool_has_acted_is_not_sent_again():
    mail = {"type": "mcp_call", "id": "mcp_1", "name": "send"}
    assert len(Played(whole(say(LEAK), mail), whole(say()), fields={"stream": True}).sent) == 1


@in_each_shape
def test_an_observed_stream_keeps_its_bytes_and_its_id(shape):
    events = in_shape(shape, stream(say(TEXT * 3), call()))
    played = Played(events, mode="observe")
    assert played.raw == sse(events)
    assert played.record.response_id == events[-1]["response"]["id"]


def test_an_observed_json_reply_stays_json():
    reply = whole(call())
    turn = Playbook(mode="observe")
    turn.reply(reply)
    assert json.loads(turn.finish.body) == reply


def with_another_first_call_id(made):
    events = stream(made)
    events[2] = events[2] | {"item": events[2]["item"] | {"call_id": "call_provisional"}}
    return events


@pytest.mark.parametrize("make", [call, custom_call])
def test_a_call_opens_with_the_call_id_that_it_ends_with(make):
    played = Played(with_another_first_call_id(made := make()))
    assert {event["item"]["call_id"] for event in played.events if "item" in event} == {made["call_id"]}
    assert played.record.filled_in == ["ids"]


def test_a_tool_search_keeps_both_its_call_ids():
    search = {"type": "tool_search_call", "id": "tsc_1", "call_id": "call_last", "execution": "client"}
    events = with_another_first_call_id(search | {"arguments": {"goal": "mail"}, "status": "completed"})
    assert Played(events).events == events
