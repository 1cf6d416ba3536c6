"""Observe mode: nothing changes, and the record says what would have."""

import pytest

from proxy.guard.verdict import NO_TERMINAL_EVENT
from proxy.turn.signals import Broke, HungUp, Opened
from tests.support.play import Playbook, Played
from tests.support.script import (
    LEAK,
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
        (unfinished(say()), "stream_cut", []),
        (stream(say(), output=[]), "stop", ["empty_output"]),
    ],
)
def test_a_stream_passes_and_is_judged(events, reason, would):
    played = observed(events)
    assert (played.raw, len(played.sent), played.reason, played.record.would) == (sse(events), 1, reason, would)
    assert (played.retried, played.dropped, played.record.repairs) == ([], [], {})


def test_nothing_is_held_and_no_heartbeat_is_added():
    turn, events = Playbook(mode="observe"), unfinished(think(), call())
    assert (turn.read(events).events, turn.wait(100).raw) == (events, b"")


def test_the_end_of_a_response_is_still_recorded_after_a_fault():
    record = observed(stream(say(LEAK * 3), call())).record
    assert (record.usage["total_tokens"], record.leaked_calls, record.outcome) == (29, ["save_note"], "lost")


def test_a_reply_in_one_piece_passes_and_is_judged():
    played = observed(reply := whole(say(LEAK)))
    assert (played.body, played.record.would) == (reply, ["retry"])


def test_repairs_and_heals_are_named():
    refusal = error_body("Unsupported parameter: 'top_p'")
    played = observed((400, refusal), fields={"input": [call()], "top_p": 1})
    assert (played.body, played.record.would) == (refusal, ["orphan_call", "unsupported_parameter"])


def test_the_record_counts_one_request_and_says_what_passed_and_why_there_would_be_no_retry():
    record = observed(unfinished(say())).record
    assert (record.upstream_requests, record.output_released, record.not_retried) == (1, True, "answer_released")
    assert not observed(stream()[:2]).record.output_released


@pytest.mark.parametrize(
    ("events", "crashed", "reason"),
    [
        (unfinished(call()), False, "client_closed"),
        (unfinished(call()), True, "proxy_error"),
        (stream(say(LEAK))[:-1], False, "scaffolding_leak"),
    ],
)
def test_a_turn_that_is_left_keeps_any_verdict_that_it_had(events, crashed, reason):
    turn = Playbook(mode="observe")
    turn.read(events)
    turn.tell(HungUp(crashed))
    assert turn.record.finish_reason == reason


def test_the_turn_ends_with_its_terminal_event():
    turn = Playbook(mode="observe")
    turn.read(stream(*real_turn()))
    assert turn.finish.untouched


def test_what_cannot_be_judged_any_further_is_left_to_pass():
    turn = Playbook(mode="observe")
    turn.tell(Opened("opaque"))
    assert turn.finish.untouched
    turn = Playbook(mode="observe", max_held_bytes=5000)
    turn.read([b"data: " + b"x" * 1024 * 1024])
    assert turn.finish.untouched


def test_a_cut_call_in_a_reply_in_one_piece_would_be_dropped():
    assert observed(whole(cut_call(), cut_by="content_filter")).record.would == ["drop"]


def test_an_upstream_that_never_answers_gives_a_502():
    turn = Playbook(mode="observe")
    turn.tell(Broke(NO_TERMINAL_EVENT))
    assert turn.finish.problem.status == 502


def test_a_suspect_call_would_be_retried():
    suspect = call('{"text":"Done.+#+#+#assistant to=functions.save_note"}')
    assert observed(stream(suspect)).record.would == ["retry"]


def test_the_cause_that_follows_a_failed_event_is_recorded():
    opening = stream()[:2]
    failed = {"type": "response.failed", "response": opening[0]["response"] | {"status": "failed"}}
    assert observed([*opening, failed, error_event("invalid_prompt")]).record.error_code == "invalid_prompt"
