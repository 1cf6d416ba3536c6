"""Observe mode: nothing changes, and the record says what would have."""

import pytest

from tests.support.play import Playbook, Played
from tests.support.script import (
    LEAK,
    call,
    cut_call,
    error_body,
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
