"""What the record says of a turn."""

import tracemalloc
from unittest.mock import patch

import pytest

from proxy.turn.memory import MemoryShare
from tests.support.play import Playbook, Played
from tests.support.script import call, error_body, preamble, real_turn, say, sse, stream, think, unfinished, whole


def test_a_healthy_turn_has_upstreams_ids():
    turn, events = Playbook(), stream(*real_turn())
    turn.open(x_request_id="req_1")
    turn.read(events)
    assert turn.record.ids[1:] == (events[0]["response"]["id"], None, "req_1")


def test_a_turn_that_delivers_nothing_has_upstreams_id_too():
    events = unfinished(call())
    assert Played(events).record.response_id == events[0]["response"]["id"]


def test_an_open_turn_says_whether_the_client_has_output():
    turn, events = Playbook(), unfinished(preamble(), call())
    turn.read(events[:3])
    assert not turn.record.output_released
    turn.read(events[3:])
    assert turn.record.output_released
    assert turn.record.response_id == events[0]["response"]["id"]


def test_a_failure_of_the_proxys_own_has_its_code():
    assert Played(unfinished(call())).record.error_code == "server_error"


def test_usage_counts_though_the_client_has_left():
    turn, events = Playbook(), stream(call())
    turn.read([events[0], events[1] | {"response": events[-1]["response"]}])
    turn.hang_up()
    assert turn.record.usage["total_tokens"] == 29


def test_a_retry_under_the_same_id_maps_none():
    played = Played(unfinished(preamble(), call(), id="resp_1"), stream(call(), id="resp_1"))
    assert played.aliases == {}
    assert played.record.upstream_response_id is None


def test_an_http_error_and_a_reply_that_cannot_be_read_pass_untouched():
    assert Played((401, refusal := error_body("No."))).body == refusal
    turn = Playbook()
    turn.open("opaque")
    assert turn.finish.untouched
    assert turn.record.error_code == "unreadable_reply"
    turn = Playbook()
    turn.reply(b"<html>")
    assert turn.finish.untouched
    assert turn.finish.body == b"<html>"


def test_a_reply_in_one_piece_is_output_and_a_repair_names_its_calls():
    record = Played(whole(call()), fields={"input": [call(name="deploy")]}).record
    assert record.output_released
    assert record.repaired_calls == ["deploy"]


def test_a_crash_is_a_proxy_error():
    turn = Playbook()
    with pytest.raises(ZeroDivisionError):
        turn.fail(ZeroDivisionError())
    assert turn.record.finish_reason == "proxy_error"


@pytest.mark.parametrize(("items", "empty"), [([think()], True), ([think(), say()], False), ([call(), think()], False)])
def test_the_record_says_whether_a_truncated_turn_left_anything(items, empty):
    assert Played(stream(*items, cut_by="max_output_tokens")).record.empty == empty


def test_an_open_turn_is_held_then_streaming_then_waiting():
    turn, events = Playbook(), unfinished(think(), preamble())
    turn.read(events[:3])
    turn.read(events[3:])
    turn.fail()
    turn.reply((503, error_body("Busy.")))
    assert turn.services.recorder.activities == ["held", "streaming", "waiting"]


def test_the_memory_that_held_deltas_are_counted_for_is_what_they_take():
    turn, frames = Playbook(), [sse([each]) for each in unfinished(call("x" * 40_000), piece=4)]
    turn.open()
    with patch.object(MemoryShare, "resize", autospec=True, side_effect=MemoryShare.resize) as counted:
        tracemalloc.start()
        for start in range(0, len(frames), 100):
            turn.read(frames[start : start + 100])
        taken, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert counted.call_args.args[1] == pytest.approx(taken, rel=0.15)


def test_heartbeats_during_a_wait_do_not_end_its_count():
    played = Played(unfinished(preamble()), (503, error_body("Busy."), {"retry_after": "30"}), stream(*real_turn()))
    assert played.record.waited_ms == pytest.approx(played.delays[1] * 1000, abs=5)


def test_a_healthy_turn_costs_nothing_extra():
    record = Played(stream(*real_turn())).record
    assert (record.extra_usage, record.unmetered_attempts, record.extra_ms) == (None, 0, 0)


def test_an_attempt_that_was_given_up_is_extra():
    turn = Playbook()
    turn.wait(3)
    turn.reply(stream(call("{")))
    turn.wait(5)
    turn.reply(stream(call()))
    assert turn.record.usage["total_tokens"] == 58
    assert turn.record.extra_usage["total_tokens"] == 29
    assert turn.record.extra_ms == 3000


def test_a_retry_that_gives_way_is_the_extra_one():
    turn = Playbook()
    turn.wait(3)
    turn.reply(stream(call(name="post")))
    turn.wait(5)
    turn.reply(stream(say(), usage={"total_tokens": 7}))
    assert turn.record.usage["total_tokens"] == 36
    assert turn.record.extra_usage["total_tokens"] == 7
    assert turn.record.extra_ms == 5000


def test_a_cut_attempt_is_unmetered_and_a_refusal_is_not():
    assert Played((429, b""), unfinished(call()), stream(call())).record.unmetered_attempts == 1


def test_the_ids_of_earlier_attempts_are_kept():
    turn, first = Playbook(), unfinished(call())
    turn.open(x_request_id="req_1")
    turn.reply(first)
    turn.open(x_request_id="req_2")
    turn.reply(stream(call()))
    assert turn.record.earlier_request_ids == ["req_1"]
    assert turn.record.earlier_response_ids == [first[0]["response"]["id"]]


def test_each_of_upstreams_errors_is_counted():
    turn = Playbook()
    for reply in [(429, b""), unfinished(call()), stream(call())]:
        turn.reply(reply)
    assert turn.services.recorder.errors == [429, "stream_cut"]
