"""The short way that clean deltas take."""

import re
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from proxy.guard.inspector import Inspector
from proxy.turn.memory import MemoryShare
from tests.support.play import Playbook
from tests.support.script import (
    LEAK,
    TEXT,
    as_llama_cpp,
    call,
    preamble,
    real_turn,
    say,
    sse,
    stream,
    think,
    unfinished,
)

LONG = f"{TEXT} " * 3
ITEMS = [think(), call(), preamble(LONG), say(LONG), say(f"{LONG}\n{LEAK}"), say(f"{LONG} `to=functions.a` {TEXT}")]
# How many events a read has, and how long upstream is silent before it.
paces = st.lists(st.tuples(st.sampled_from([1, 1, 1, 2, 9]), st.sampled_from([0, 0, 0, 1, 7, 12])), min_size=1)
options = st.fixed_dictionaries(
    {
        "mode": st.sampled_from(["guard", "guard", "observe"]),
        "on_socket": st.booleans(),
        "leak_models": st.sampled_from([("gpt-5*",), ("gpt-5*",), ()]),
    }
)


def heard_over_time(attempts, pace, options):
    turn, heard = Playbook(max_retries=1, max_silence_seconds=5, idle_seconds=15, **options), []
    for number, events in enumerate(attempts, 1):
        while events and not turn.finish and len(turn.sent) == number:
            count, silence = pace[len(heard) % len(pace)]
            heard.append(turn.wait(silence).raw + turn.read(events[:count]).raw)
            events = events[count:]
        while options["mode"] == "guard" and not turn.finish and len(turn.sent) == number:
            heard.append(turn.wait(1).raw)
    return [re.sub(rb"turn_\w+", b"", raw) for raw in heard], replace(turn.record, id="", time="")


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(ITEMS), min_size=1, max_size=3, unique_by=id), st.integers(2, 9), paces, options, st.data()
)
def test_the_short_way_changes_nothing_that_the_client_or_the_record_can_tell(items, piece, pace, options, data):
    events = data.draw(st.sampled_from([list, as_llama_cpp]))(stream(*items, piece=piece))
    attempts = [events[: data.draw(st.none() | st.integers(2, len(events)))], stream(*real_turn())]
    with patch.object(Inspector, "takes_clean_text", return_value=False):
        one_by_one = heard_over_time(attempts, pace, options)
    assert heard_over_time(attempts, pace, options) == one_by_one


@pytest.mark.parametrize("mode", ["guard", "observe"])
def test_nearly_all_of_a_long_answer_takes_the_short_way(mode):
    turn, events = Playbook(mode=mode), stream(think(), say(LONG * 4), piece=5)
    with patch.object(Inspector, "feed", autospec=True, side_effect=Inspector.feed) as the_long_way:
        turn.reply(events)
    assert the_long_way.call_count < 0.3 * len(events)


@pytest.mark.parametrize("stranger", [{"output_index": 1, "item_id": "msg_other"}, {"content_index": 1}])
def test_a_delta_of_another_place_takes_the_long_way(stranger):
    turn, events = Playbook(), unfinished(say("Water them. " * 20))
    turn.read(events)
    with patch.object(Inspector, "feed", autospec=True, side_effect=Inspector.feed) as the_long_way:
        turn.read([events[-1], events[-1] | stranger])
    assert [call.args[1].type for call in the_long_way.call_args_list].count("response.output_text.delta") == 1


def test_a_delta_of_another_part_is_not_run_into_the_text_before_it():
    turn, events = Playbook(), unfinished(say("Water them. " * 20))
    turn.read(events)
    last = events[-1]
    seen = turn.read([last | {"content_index": 1, "sequence_number": last["sequence_number"] + 1}])
    assert "response.content_part.added" in seen.types


def test_text_that_flows_without_end_meets_the_limit():
    turn, events = Playbook(max_held_bytes=1000), unfinished(say("Water them. " * 20))
    turn.reply([*events, *[events[-1] | {"delta": "Water them. " * 100}] * 2000])
    assert "larger than MAX_HELD_BYTES" in turn.finish.problem.message


def flowing(**settings):
    turn, events = Playbook(**settings), unfinished(preamble("Water them. " * 20))
    for event in events:
        turn.read([event])
    return turn, sse(events[-1:])


def test_part_of_a_delta_is_a_sign_of_life_but_no_word_to_the_client():
    turn, delta = flowing(idle_seconds=15, max_silence_seconds=30)
    for at in range(3):
        turn.wait(10)
        turn.read([delta[at : at + 1]])
    seen = turn.read(
        [delta[3:].replace(b"output_text", b"function_call_arguments").replace(b'index": 0', b'index": 1')]
    )
    assert seen.types == ["response.in_progress"]
    assert turn.record.retried == []


def test_only_deltas_flow():
    *events, ended = stream(say("Water them. " * 20))[:-3]
    turn = Playbook(max_retries=0)
    turn.reply([*events, ended | {"text": LEAK}])
    assert turn.record.finish_reason == "scaffolding_leak"
    assert b"to=functions" not in turn.raw


def test_text_that_flows_is_counted_as_it_grows():
    turn, delta = flowing()
    with patch.object(MemoryShare, "resize", autospec=True, side_effect=MemoryShare.resize) as counted:
        for _ in range(100):
            turn.read([re.sub(rb'"delta": ?"', rb"\g<0>" + b"Water them. " * 100, delta)])
    assert counted.called


def test_a_reply_in_one_piece_is_counted_as_it_grows_too():
    turn = Playbook({"stream": False})
    turn.open("whole")
    with patch.object(MemoryShare, "resize", autospec=True, side_effect=MemoryShare.resize) as counted:
        for _ in range(30):
            turn.read([b" " * 10_000])
    assert counted.called
