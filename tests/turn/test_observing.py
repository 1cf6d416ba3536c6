"""Observe mode: nothing changes, and the record says what would have."""

import pytest

from tests.support.play import FakeServices, Playbook, Played
from tests.support.script import (
    LEAK,
    TEXT,
    call,
    cut_call,
    error_body,
    error_event,
    preamble,
    real_turn,
    say,
    sse,
    stream,
    think,
    unfinished,
    whole,
)


def observed(reply, **options):
    return Played(reply, stream(call()), mode="observe", **options)


@pytest.mark.parametrize(
    ("events", "reason", "would"),
    [
        (stream(*real_turn()), "tool_calls", []),
        (stream(preamble(), say(LEAK), call()), "scaffolding_leak", ["retry"]),
        (unfinished(*real_turn()), "stream_cut", ["retry"]),
        (stream(cut_call(), cut_by="max_output_tokens"), "max_output_tokens", ["retry"]),
        (stream(cut_call(), cut_by="content_filter"), "content_filter", ["drop"]),
        (unfinished(call(), preamble(), call()), "stream_cut", ["drop"]),
        (unfinished(say()), "stream_cut", ["resume"]),
        (stream(think()), "no_answer", ["retry"]),
        (stream(call(name="missing")), "unknown_tool", ["retry"]),
        ([*stream()[:2], error_event("server_is_overloaded")], "upstream_error", ["wait"]),
        (stream(say(), output=[]), "stop", ["empty_output"]),
    ],
)
def test_a_stream_passes_and_is_judged(events, reason, would):
    played = observed(events)
    assert played.raw == sse(events)
    assert len(played.sent) == 1
    assert played.reason == reason
    assert played.record.would == would
    assert played.retried == []
    assert played.record.repairs == {}


def test_nothing_is_held_and_no_heartbeat_is_added():
    turn, events = Playbook(mode="observe"), unfinished(think(), call())
    assert turn.read(events).events == events
    assert turn.wait(100).raw == b""


def test_the_end_of_a_response_is_still_recorded_after_a_fault():
    record = observed(stream(say(LEAK * 3), call())).record
    assert record.usage["total_tokens"] == 29
    assert record.outcome == "lost"


@pytest.mark.parametrize("piece", [1, 7, 90, 999])
def test_a_leak_names_each_call_that_it_addresses_however_it_is_split(piece):
    leak = f"{LEAK}\n{TEXT * 6}\n{LEAK}\n{LEAK.replace('save_note', 'deploy')}"
    assert observed(stream(say(leak), piece=piece)).record.leaked_calls == ["save_note", "save_note", "deploy"]


def test_a_reply_in_one_piece_passes_and_is_judged():
    played = observed(reply := whole(say(LEAK)), fields={"stream": False})
    assert played.body == reply
    assert played.record.would == ["retry"]


def test_repairs_and_heals_are_named():
    refusal = error_body("Unsupported parameter: 'top_p'")
    played = observed((400, refusal), fields={"input": [call()], "top_p": 1})
    assert played.body == refusal
    assert played.record.would == ["orphan_call", "unsupported_parameter"]


def test_the_record_counts_one_request_and_says_what_passed_and_why_there_would_be_no_retry():
    record = observed(unfinished(say()), retry_after_text=False).record
    assert record.upstream_requests == 1
    assert record.output_released
    assert record.not_retried == "answer_released"
    assert not observed(stream()[:2]).record.output_released


@pytest.mark.parametrize(
    ("events", "reason"), [(unfinished(call()), "client_closed"), (stream(say(LEAK))[:-1], "scaffolding_leak")]
)
def test_a_turn_that_is_left_keeps_any_verdict_that_it_had(events, reason):
    turn = Playbook(mode="observe")
    turn.read(events)
    turn.hang_up()
    assert turn.record.finish_reason == reason


@pytest.mark.parametrize("events", [unfinished(*real_turn()), stream(call(), cut_call(), cut_by="max_output_tokens")])
def test_only_the_call_that_reached_the_client_cut_is_named_as_lost(events):
    assert observed(events).dropped == ["save_note"]


@pytest.mark.parametrize(("setting", "header"), [("guard", "observe"), ("observe", "guard")])
def test_a_header_chooses_the_mode_of_one_turn(setting, header):
    played = Played(stream(say(LEAK)), stream(call()), mode=setting, headers={"x-turnguard-mode": header.upper()})
    assert played.record.mode == header
    assert bool(played.retried) == (header == "guard")


def test_a_mode_that_is_not_known_is_refused():
    turn = Playbook(headers={"x-turnguard-mode": "watch"})
    assert "x-turnguard-mode must be 'guard' or 'observe'" in turn.finish.problem.message


def test_an_id_that_was_handed_out_while_guarding_still_works_and_nothing_else_is_repaired():
    services = FakeServices(mode="observe")
    services.ids.aliases["resp_shown"] = "resp_real"
    fields = {"previous_response_id": "resp_shown", "input": [orphan := call()]}
    (sent,) = Played(stream(say()), services=services, fields=fields).sent
    assert sent["previous_response_id"] == "resp_real"
    assert sent["input"] == [orphan]


def test_an_observed_turn_goes_on_when_memory_is_full():
    services, events = (
        FakeServices(mode="observe", max_buffered_bytes=100_000),
        stream(say("Word. " * 99_000), piece=9000),
    )
    Playbook(services=services).read(events[:-1])
    assert Played(events, services=services).reason == "stop"


def test_the_turn_ends_with_its_terminal_event():
    turn = Playbook(mode="observe")
    turn.read(stream(*real_turn()))
    assert turn.finish.untouched


def test_what_cannot_be_judged_any_further_is_left_to_pass():
    turn = Playbook(mode="observe")
    turn.open("opaque")
    assert turn.finish.untouched
    turn = Playbook(mode="observe", max_held_bytes=5000)
    turn.read([b"data: " + b"x" * 1024 * 1024])
    assert turn.finish.untouched


def test_a_cut_call_in_a_reply_in_one_piece_would_be_dropped():
    played = observed(whole(cut_call(), cut_by="content_filter"), fields={"stream": False})
    assert played.record.would == ["drop"]


def test_an_upstream_that_never_answers_gives_a_502():
    turn = Playbook(mode="observe")
    turn.fail()
    assert turn.finish.problem.status == 502


def test_a_suspect_call_would_be_retried():
    suspect = call('{"text":"Done.+#+#+#assistant to=functions.save_note"}')
    assert observed(stream(suspect)).record.would == ["retry"]


def test_the_cause_that_follows_a_failed_event_is_recorded():
    opening = stream()[:2]
    failed = {"type": "response.failed", "response": opening[0]["response"] | {"status": "failed"}}
    assert observed([*opening, failed, error_event("invalid_prompt")]).record.error_code == "invalid_prompt"
