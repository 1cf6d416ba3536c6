"""Messages of several parts, text that comes in odd places, and the messages that the proxy writes or closes."""

import pytest

from tests.support.play import Playbook, Played
from tests.support.script import LEAK, TEXT, call, cut_call, preamble, say, sse, stream, think, whole


def in_parts(*texts):
    return preamble() | {"content": [part for text in texts for part in say(text)["content"]]}


def without(events, *kinds):
    return [event for event in events if not event["type"].endswith(kinds)]


def texts_of(message):
    return [part["text"] for part in message["content"]]


def test_each_part_is_scanned_on_its_own():
    events = stream(in_parts("```\nAn example that is never closed.", LEAK))
    played = Played(events)
    assert played.reason == "scaffolding_leak"
    assert "to=" not in played.text


@pytest.mark.parametrize("piece", [1, 1000])
def test_a_later_part_is_closed_with_its_own_clean_text(piece):
    played = Played(stream(in_parts(TEXT, f"And so on.\n{LEAK}"), piece=piece), stream(call()))
    assert texts_of(played.response["output"][0]) == [TEXT, "And so on.\n"]
    later = [event for event in played.of_type("response.output_text.delta") if event["content_index"] == 1]
    assert "".join(event["delta"] for event in later) == "And so on.\n"


def test_a_leak_that_only_the_end_of_its_part_has_does_not_leave():
    clean = say()
    (leaked,) = [e for e in stream(say(LEAK) | {"id": clean["id"]}) if e["type"] == "response.content_part.done"]
    played = Played([leaked if event["type"] == leaked["type"] else event for event in stream(clean)])
    assert played.reason == "scaffolding_leak"
    assert b"to=functions" not in played.raw


def test_a_leak_that_only_the_end_of_its_item_has_does_not_leave_when_the_agent_goes_on():
    clean = say()
    events = stream(call(), clean)
    events[-2] = events[-2] | {"item": say(LEAK) | {"id": clean["id"]}}
    played = Played(events)
    assert played.response["status"] == "completed"
    assert b"to=functions" not in played.raw


def test_a_leak_at_the_very_end_of_text_that_is_never_ended_is_caught():
    events = without(stream(say("to=functions.save_note {}"), output=[]), ".done")
    assert Played(events).reason == "scaffolding_leak"


def test_leading_whitespace_is_no_part_of_the_head():
    turn, events = Playbook(), stream(say("\n" * 35 + "x" * 80), piece=5)
    assert turn.read(events[: 4 + 14]).events == []
    assert turn.read(events[4 + 14 : 4 + 15]).text == "\n" * 35 + "x" * 40


def test_a_refusal_that_was_not_streamed_is_something_to_show():
    refusal = say() | {"content": [{"type": "refusal", "refusal": "No."}]}
    assert Played(whole(call(), refusal, cut_call(), cut_by="content_filter")).body["output"][1] == refusal


def test_the_notice_comes_in_every_step_that_a_strict_client_needs():
    played = Played(stream(cut_call(), cut_by="content_filter"))
    steps = "output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done"
    assert played.types[2:-1] == [f"response.{step}" for step in steps.split()]
    assert {event["output_index"] for event in played.events[2:-1]} == {0}


def test_the_clean_rest_of_a_message_has_its_index_and_is_never_an_empty_delta():
    for text, piece in ((f"{TEXT}\n{LEAK}", 50), (f"{'x' * 49}\n{LEAK}", 50)):
        deltas = Played(stream(think(), say(text), piece=piece), stream(call())).of_type("response.output_text.delta")
        assert all(event["delta"] and event["output_index"] == 1 for event in deltas)


def test_a_part_with_no_text_yet_is_closed():
    thought = think()
    played = Played(stream(thought)[:4], stream(call()), reasoning="live")
    assert played.of_type("response.reasoning_summary_part.done")[0]["part"] == {"type": "summary_text", "text": ""}


def test_text_whose_part_was_never_announced_is_closed_as_what_it_is():
    events = without(stream(think())[:6], "part.added")
    played = Played(events, stream(call()), reasoning="live")
    assert played.of_type("response.reasoning_summary_text.done")[0]["text"] == "A note will "
    assert played.items[0]["summary"] == [{"type": "summary_text", "text": "A note will "}]


def test_an_item_with_no_part_yet_is_closed_empty_and_keeps_a_status_if_it_had_one():
    played = Played(stream(think(status="in_progress"))[:3], stream(call()), reasoning="live")
    closed = played.items[0]
    assert closed["summary"] == []
    assert closed.get("content") is None
    assert closed["status"] == "completed"


def test_a_part_is_closed_with_the_fields_that_it_was_announced_with():
    message = say(f"{TEXT}\n{LEAK}")
    message["content"][0]["logprobs"] = []
    assert Played(stream(message), stream(call())).items[0]["content"][0]["logprobs"] == []


def test_a_terminal_event_that_lists_more_than_the_item_had_passes_as_it_is():
    said = say()
    events = stream(said, output=[said | {"phase": "final_answer"}])
    assert Played(events).bytes == sse(events)


def test_a_later_part_that_breaks_off_is_closed_as_that_part():
    played = Played(stream(in_parts(TEXT, f"And so on. {LEAK}"), piece=30)[:-4], stream(call()))
    assert [event["content_index"] for event in played.of_type("response.output_text.delta")][-2:] == [0, 1]


@pytest.mark.parametrize("kind", ["response.output_text.done", "response.content_part.done"])
def test_the_end_of_a_later_part_frees_its_last_word(kind):
    turn, events = Playbook(), stream(in_parts(TEXT, "I would like to"))
    *events, end = [event for event in events[:-2] if event["type"] == kind or not event["type"].endswith(".done")]
    turn.read(events)
    assert turn.read([end]).text.endswith("to")


def test_a_part_whose_end_has_no_text_keeps_what_was_streamed():
    events = stream(call(), in_parts(TEXT, LEAK))
    emptied = [event | {"text": ""} if event["type"] == "response.output_text.done" else event for event in events]
    assert texts_of(Played(without(emptied, "part.done"), hold="all").response["output"][1])[0] == TEXT


def test_a_delta_with_no_text_passes():
    events = stream(say())
    events.insert(4, {name: value for name, value in events[4].items() if name not in ("delta", "sequence_number")})
    assert Played(events).text == TEXT


def test_closed_text_has_the_logprobs_that_the_sdks_types_ask_for():
    played = Played(stream(say(f"{TEXT}\n{LEAK}")), stream(call()))
    assert played.of_type("response.output_text.done")[0]["logprobs"] == []


def test_the_terminal_event_lists_a_message_as_the_proxy_closed_it():
    message = say(f"{TEXT}\n{LEAK}")
    message["content"][0]["logprobs"] = []
    assert Played(stream(call(), message)).response["output"][1]["content"][0]["logprobs"] == []
