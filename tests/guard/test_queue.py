"""What leaves, and when."""

import pytest

from tests.support.play import Played, feed, guard_for
from tests.support.script import LEAK, TEXT, as_llama_cpp, call, say, search, sse, stream, think, unfinished


def start_of_item(events, index):
    return next(at for at, event in enumerate(events) if event.get("output_index") == index)


def test_envelope_and_reasoning_wait_for_what_they_lead_to():
    guard, events = guard_for(), stream(think(), say("  "), search())
    at = start_of_item(events, 2)
    assert feed(guard, events[:at]).events == []
    assert feed(guard, [events[at]]).events == events[: at + 1]


def test_live_reasoning_leaves_at_once():
    events = unfinished(think())
    assert feed(guard_for(reasoning="live"), events).events == events


@pytest.mark.parametrize(("model", "deltas"), [("gpt-5.4", 4), ("OpenAI/GPT-OSS-20b", 4), ("llama-3", 1)])
def test_text_leaves_once_its_head_is_clean(model, deltas):
    guard, events = guard_for({"model": model}), stream(say("x" * 80), piece=10, model=model)
    assert feed(guard, events[: 3 + deltas]).events == []
    assert feed(guard, [events[3 + deltas]]).text == "x" * 10 * deltas


def test_a_delta_that_could_start_a_leak_waits_for_the_next():
    guard, events = guard_for(), stream(say("x" * 47 + " today is fine"), piece=50)
    assert feed(guard, events[:5]).text == ""
    assert feed(guard, events[5:6]).text.endswith(" today is fine")


def test_a_short_message_leaves_when_it_ends():
    guard, events = guard_for(), stream(say("Yes."))
    assert feed(guard, events[:-2]).events == []
    assert feed(guard, events[-2:-1]).text == "Yes."


def test_a_whole_call_leaves_when_a_later_item_starts():
    first = call()
    guard, events = guard_for(), stream(first, call())
    at = start_of_item(events, 1)
    assert feed(guard, events[:at]).events == []
    assert feed(guard, events[at:-1]).calls == [first]


def test_hold_all_releases_nothing_before_the_end():
    assert feed(guard_for(hold="all"), stream(say(), search(), call(), say())[:-1]).events == []


def test_a_full_queue_is_released_but_never_half_a_call():
    thought = think(summary=[{"type": "summary_text", "text": "hm " * 200}])
    seen = feed(guard_for(hold="all", max_held_bytes=5000), unfinished(thought, call()))
    assert (seen.items, len(seen.of_type("response.output_item.added"))) == ([thought], 1)


def test_a_call_that_outgrows_the_limit_is_retried_with_its_reasoning():
    good = stream(call())
    played = Played(stream(think(), call(f'{{"a":"{"x" * 900}"}}')), good, max_held_bytes=5000)
    assert (played.bytes, played.retried) == (sse(good), ["malformed_call"])


def rotate_ids(events):
    return [event | {"item_id": f"id_{n}"} if "item_id" in event else event for n, event in enumerate(events)]


def one_index(events):
    return [event | {"output_index": 0} if "output_index" in event else event for event in events]


def without_added(events):
    return [event for event in events if not event["type"].endswith(".added")]


def without_deltas(events):
    return [event for event in events if "delta" not in event]


DIALECTS = [as_llama_cpp, rotate_ids, one_index, without_added, without_deltas, lambda events: [events[0], events[-1]]]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_healthy_stream_passes_in_any_dialect(dialect):
    events = dialect(stream(think(), say(), call(), call()))
    played = Played(events, [])
    assert (played.bytes, played.reason) == (sse(events), "tool_calls")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("bad", "reason"), [(say(LEAK), "scaffolding_leak"), (call("{"), "malformed_call")])
def test_a_fault_is_seen_in_any_dialect(dialect, bad, reason):
    good = stream(say(TEXT))
    played = Played(dialect(stream(think(), bad)), good)
    assert (played.bytes, played.retried) == (sse(good), [reason])


def test_a_heartbeat_is_the_envelope_then_in_progress_then_keepalive():
    guard, events = guard_for(), stream(call(), call())
    at, beats = start_of_item(events, 1), []
    for heard in (events[:4], [], events[4 : at + 1]):
        feed(guard, heard)
        guard.keep_awake()
        beats += [(event["type"], event["sequence_number"]) for event in feed(guard, []).events]
    assert beats == [("response.created", 0), *[("response.in_progress", 1)] * 2, ("keepalive", at - 1)]


def test_a_retry_behind_a_sent_envelope_looks_like_the_same_response():
    first, lost = guard_for(), [event | {"sequence_number": 50 + n} for n, event in enumerate(unfinished(call()))]
    feed(first, lost)
    first.keep_awake()
    first.outlet.take()
    seen = feed(guard_for(outlet=first.outlet), [event | {"response_id": "resp_new"} for event in stream(say())])
    assert seen.types[0] == "response.output_item.added"
    assert [event["sequence_number"] for event in seen.events] == list(range(52, 52 + len(seen.events)))
    assert {event["response_id"] for event in seen.events} == {lost[0]["response"]["id"]}
