"""Heartbeats, stalls and the time that events are held."""

import pytest

from tests.support.play import Playbook
from tests.support.promises import Seen
from tests.support.script import (
    TEXT,
    as_llama_cpp,
    call,
    error_event,
    failed_event,
    preamble,
    say,
    search,
    stream,
    think,
    unfinished,
    whole,
)


def test_the_first_heartbeat_is_the_envelope_and_later_ones_repeat_it():
    turn, events = Playbook(), stream(think(), call())
    turn.read(events[:3])
    assert turn.wait(29).events == []
    assert turn.wait(1).events == events[:2]
    turn.read(events[3:4])
    assert [(each["type"], each["sequence_number"]) for each in turn.wait(30).events] == [("response.in_progress", 1)]


def test_a_heartbeat_between_items_lists_what_the_client_has():
    turn, said = Playbook(), preamble()
    events = unfinished(said, call())
    turn.read(events[:-1])
    turn.read(events[-1:])
    (beat,) = turn.wait(30).events
    assert beat["type"] == "response.in_progress"
    assert beat["response"]["output"] == [said]


def test_a_heartbeat_inside_a_message_has_its_text_so_far():
    turn, said = Playbook(), preamble()
    events = as_llama_cpp(stream(said, call()))[:-6]
    turn.read(events[:-1])
    turn.read(events[-1:])
    (beat,) = turn.wait(30).events
    assert beat["response"]["output"] == [said | {"status": "in_progress"}]


@pytest.mark.parametrize(("kind", "beats"), [("web_search_call", ["response.in_progress"]), ("shell_call_output", [])])
def test_a_heartbeat_inside_a_hosted_item_is_never_a_keepalive(kind, beats):
    turn, events = Playbook(), as_llama_cpp(stream(search() | {"type": kind}, call()))[:-4]
    turn.read(events[:-1])
    turn.read(events[-1:])
    assert turn.wait(30).types == beats


def test_a_heartbeat_on_a_socket_is_a_keepalive():
    turn = Playbook(on_socket=True)
    turn.read(unfinished(call()))
    assert turn.wait(30).types == ["keepalive"]


def test_a_silent_upstream_gives_a_silent_proxy_and_then_a_retry():
    turn = Playbook()
    turn.read(unfinished(call()))
    turn.wait(30)
    assert turn.wait(569).events == []
    assert len(turn.sent) == 1
    turn.wait(1)
    assert turn.record.retried == ["stalled"]


def test_an_error_waits_only_briefly_for_its_failed_response():
    turn = Playbook()
    turn.read([*stream()[:2], error_event("invalid_prompt")])
    assert turn.wait(1.9).types == []
    assert turn.wait(0.1).types[-2:] == ["error", "response.failed"]


def test_a_retry_behind_a_sent_envelope_looks_like_the_same_response():
    turn, lost = Playbook(), [event | {"sequence_number": 50 + n} for n, event in enumerate(unfinished(call()))]
    turn.read(lost)
    turn.wait(30)
    turn.reply([])
    seen = turn.read([event | {"response_id": "resp_new"} for event in stream(say())])
    assert [event["sequence_number"] for event in seen.events] == list(range(52, 52 + len(seen.events)))
    assert {event["response_id"] for event in seen.events} == {lost[0]["response"]["id"]}
    assert Seen(turn.raw).response["output"][0]["content"][0]["text"] == TEXT


def test_only_the_time_in_which_something_waits_counts_as_held():
    turn, events = Playbook(), stream(think(), say())
    turn.read(events[:3])
    turn.wait(2)
    turn.read(events[3:-1])
    turn.wait(5)
    turn.read(events[-1:])
    assert turn.record.held_ms == 2000
    assert turn.record.duration_ms == 7000


def test_a_client_that_leaves_before_any_output_has_abandoned_its_turn():
    for events, outcome in ((unfinished(call()), "abandoned"), (unfinished(preamble(), call()), "lost")):
        turn = Playbook()
        turn.read(events)
        turn.hang_up()
        assert turn.record.finish_reason == "client_closed"
        assert turn.record.outcome == outcome


def test_text_that_flows_is_neither_a_stall_nor_a_silence():
    turn, events = Playbook(idle_seconds=35), stream(preamble("x" * 200), call(), piece=10)
    turn.read(events[:9])
    for event in events[9:24]:
        turn.wait(20)
        assert turn.read([event]).events == [event]
    turn.read(
        [
            {
                "type": "response.output_text.delta",
                "output_index": 0,
                "content_index": 0,
                "item_id": events[9]["item_id"],
                "delta": " to",
            }
        ]
    )
    assert turn.wait(29).types == []
    assert turn.wait(2).types == ["response.in_progress"]
    assert len(turn.sent) == 1


def test_no_heartbeat_is_owed_for_an_attempt_that_left_no_trace():
    turn = Playbook()
    turn.reply(unfinished(call()))
    assert turn.wait(60).raw == b""


def test_a_reply_in_one_piece_may_stall_only_once_it_has_begun():
    turn = Playbook({"stream": False})
    turn.wait(1000)
    assert turn.record.retried == []
    turn.open("whole")
    turn.wait(600)
    assert turn.record.retried == ["stalled"]


def test_upstreams_comments_are_answered_with_one_once_the_silence_is_long():
    turn = Playbook()
    assert turn.read([b": ping\n\n"]).raw == b""
    turn.wait(30)
    assert turn.read([b": pi"]).raw == b""
    assert turn.read([b"ng\n\n"]).raw == b": keep-alive\n"


def test_after_a_comment_has_left_a_json_reply_still_makes_a_stream():
    turn = Playbook()
    turn.wait(30)
    turn.read([b": ping\n\n"])
    turn.reply([])
    turn.reply(whole(call()))
    assert turn.finish.body is None
    assert Seen(turn.raw).types[-1] == "response.completed"


def test_an_error_that_waits_for_its_failed_response_does_not_leave_with_a_heartbeat():
    turn = Playbook(max_silence_seconds=1)
    turn.read([*stream()[:2], error_event("server_error")])
    assert turn.wait(1).types == ["response.created", "response.in_progress"]


def test_on_a_socket_a_heartbeat_is_still_owed_after_a_retry():
    turn = Playbook(on_socket=True)
    turn.reply(unfinished(call()))
    assert turn.wait(30).types == ["keepalive"]


def test_with_no_envelope_to_send_a_heartbeat_is_a_comment():
    turn = Playbook()
    turn.read([{"type": "response.metadata"}])
    assert turn.wait(30).raw == b": keep-alive\n"


def test_a_heartbeat_that_falls_due_in_the_pause_before_a_retry_is_on_time():
    turn, events = Playbook(), unfinished(think())
    turn.read(events)
    turn.wait(29.9)
    turn.read([failed_event(events, "server_error")])
    assert turn.wait(0.2).events == events[:2]


def test_a_retry_waits_for_as_long_as_the_replys_headers_ask():
    turn, events = Playbook(), unfinished(call())
    turn.open(retry_after="3")
    turn.read([*events, failed_event(events, "server_error")])
    turn.wait(5)
    assert turn.delays == [3]
