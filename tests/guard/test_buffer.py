"""What leaves, and when."""

import pytest

from tests.support.play import Playbook, Played
from tests.support.script import TEXT, call, preamble, say, search, sse, stream, think, unfinished


def start_of_item(events, index):
    return next(at for at, event in enumerate(events) if event.get("output_index") == index)


def test_envelope_and_reasoning_wait_for_what_they_lead_to():
    turn, events = Playbook(), stream(think(), say("  "), search())
    at = start_of_item(events, 2)
    assert turn.read(events[:at]).events == []
    assert turn.read([events[at]]).events == events[: at + 1]


def test_live_reasoning_leaves_at_once():
    events = unfinished(think())
    assert Playbook(reasoning="live").read(events).events == events


@pytest.mark.parametrize(
    ("model", "deltas"),
    [
        *(
            (name, 4)
            for name in (
                "gpt-5.4",
                "OpenAI/GPT-OSS-20b",
                "us.openai.gpt-5.4",
                "databricks-gpt-oss-120b",
                "ft:gpt-5:a",
                "models/my_gpt-oss-20b.Q4.gguf",
            )
        ),
        ("llama-3", 1),
        ("notgpt-5", 1),
    ],
)
def test_text_leaves_once_its_head_is_clean(model, deltas):
    turn, events = Playbook({"model": model}), stream(say("x" * 80), piece=10, model=model)
    assert turn.read(events[: 3 + deltas]).events == []
    assert turn.read([events[3 + deltas]]).text == "x" * 10 * deltas


def test_a_delta_that_could_start_a_leak_waits_for_the_next():
    turn, events = Playbook(), stream(say("x" * 47 + " today is fine"), piece=50)
    assert turn.read(events[:5]).text == ""
    assert turn.read(events[5:6]).text.endswith(" today is fine")


def test_a_short_message_leaves_when_it_ends():
    turn, events = Playbook(), stream(say("yes."))
    assert turn.read(events[:-2]).events == []
    assert turn.read(events[-2:-1]).text == "yes."


def test_calls_leave_together_when_the_response_ends():
    turn, events = Playbook(), stream(think(), preamble(), call(), think(), call())
    at = start_of_item(events, 2)
    assert turn.read(events[:-1]).events == events[:at]
    assert turn.read(events[-1:]).events == events[at:]


@pytest.mark.parametrize("later", [say(), search(), call(**{"async": True})], ids=["message", "hosted", "async"])
def test_calls_leave_with_a_later_item_that_may_leave(later):
    items = [call(), call(), later]
    turn, events = Playbook(), stream(*items, call())
    assert turn.read(events[: start_of_item(events, 2)]).events == []
    assert turn.read(events[start_of_item(events, 2) : -1]).items == items


def test_deltas_that_come_in_one_read_leave_as_far_as_they_are_clean():
    text = f"{TEXT} {TEXT} to"
    turn, events = Playbook(), stream(say(text + "day"), piece=1)
    assert turn.read(events[: 4 + len(text)]).text == text.removesuffix("to")
    assert turn.read(events[4 + len(text) :]).text == "today"


def test_hold_all_releases_nothing_before_the_end():
    assert Playbook(hold="all").read(stream(say(), search(), call(), say())[:-1]).events == []


def test_a_full_queue_is_released_but_never_half_a_call():
    thought = think(summary=[{"type": "summary_text", "text": "hm " * 200}])
    seen = Playbook(hold="all", max_held_bytes=5000).read(unfinished(thought, call()))
    assert seen.items == [thought]
    assert len(seen.of_type("response.output_item.added")) == 1


def test_a_call_that_outgrows_the_limit_is_retried_with_its_reasoning():
    good = stream(call())
    played = Played(stream(think(), call(f'{{"a":"{"x" * 900}"}}')), good, max_held_bytes=5000)
    assert played.bytes == sse(good)
    assert played.retried == ["malformed_call"]
