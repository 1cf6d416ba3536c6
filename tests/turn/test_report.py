"""What the record says of a turn."""

from proxy.turn.signals import HungUp, Opened, WholeReply
from tests.support.play import Playbook, Played
from tests.support.script import call, error_body, preamble, real_turn, stream, unfinished, whole


def test_a_healthy_turn_has_upstreams_ids():
    turn, events = Playbook(), stream(*real_turn())
    turn.read([])
    turn.tell(Opened("stream", "req_1"))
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
    assert (turn.record.output_released, turn.record.response_id) == (True, events[0]["response"]["id"])


def test_a_failure_of_the_proxys_own_has_its_code():
    assert Played(unfinished(call())).record.error_code == "server_error"


def test_usage_counts_though_the_client_has_left():
    turn, events = Playbook(), stream(call())
    turn.read([events[0], events[1] | {"response": events[-1]["response"]}])
    turn.tell(HungUp())
    assert turn.record.usage["total_tokens"] == 29


def test_a_retry_under_the_same_id_maps_none():
    played = Played(unfinished(preamble(), call(), id="resp_1"), stream(call(), id="resp_1"))
    assert (played.aliases, played.record.upstream_response_id) == ({}, None)


def test_an_http_error_and_a_reply_that_cannot_be_read_pass_untouched():
    assert Played((401, refusal := error_body("No."))).body == refusal
    turn = Playbook()
    turn.tell(Opened("opaque"))
    assert (turn.finish.untouched, turn.record.error_code) == (True, "unreadable_reply")
    turn = Playbook()
    turn.tell(Opened("whole"))
    turn.tell(WholeReply(200, b"<html>"))
    assert (turn.finish.untouched, turn.finish.body) == (True, b"<html>")


def test_a_reply_in_one_piece_is_output_and_a_repair_names_its_calls():
    record = Played(whole(call()), fields={"input": [call(name="deploy")]}).record
    assert (record.output_released, record.repaired_calls) == (True, ["deploy"])


def test_a_driver_that_fails_is_a_proxy_error():
    turn = Playbook()
    turn.tell(HungUp(crashed=True))
    assert turn.record.finish_reason == "proxy_error"
