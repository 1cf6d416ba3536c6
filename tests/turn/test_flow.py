"""Deltas that pass the turn by."""

from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from proxy.guard.flow import Flow
from tests.support.play import Playbook
from tests.support.script import LEAK, TEXT, as_llama_cpp, call, preamble, real_turn, say, stream, think, unfinished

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
    return heard, replace(turn.record, time="")


@given(
    st.lists(st.sampled_from(ITEMS), min_size=1, max_size=3, unique_by=id), st.integers(2, 9), paces, options, st.data()
)
def test_a_flow_changes_nothing_that_the_client_or_the_record_can_tell(items, piece, pace, options, data):
    events = data.draw(st.sampled_from([list, as_llama_cpp]))(stream(*items, piece=piece))
    attempts = [events[: data.draw(st.none() | st.integers(2, len(events)))], stream(*real_turn())]
    with patch.object(Flow, "takes", return_value=False):
        one_by_one = heard_over_time(attempts, pace, options)
    assert heard_over_time(attempts, pace, options) == one_by_one


@pytest.mark.parametrize("mode", ["guard", "observe"])
def test_nearly_all_of_a_long_answer_flows(mode):
    turn, events = Playbook(mode=mode), stream(think(), say(LONG * 40), piece=5)
    turn.reply(events)
    assert len(turn.flowed) > 0.8 * len(events)


@pytest.mark.parametrize("stranger", [{"output_index": 1}, {"content_index": 1}, {"item_id": "msg_other"}])
def test_a_delta_of_another_place_does_not_flow(stranger):
    turn, events = Playbook(), unfinished(say("Water them. " * 20))
    for event in [*events, events[-1] | stranger]:
        turn.read([event])
    assert turn.flowed[-1].sequence_number == turn.flowed[-2].sequence_number + 1


def test_text_that_flows_without_end_meets_the_limit():
    turn, events = Playbook(max_held_bytes=1000), unfinished(say("Water them. " * 20))
    turn.reply([*events, *[events[-1] | {"delta": "Water them. " * 100}] * 2000])
    assert "larger than MAX_HELD_BYTES" in turn.finish.problem.message
