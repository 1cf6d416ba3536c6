"""What gateways and broken servers send."""

import pytest

from tests.support.play import Playbook, Played
from tests.support.script import (
    LEAK,
    TEXT,
    as_llama_cpp,
    call,
    cut_call,
    error_event,
    failed_event,
    say,
    search,
    sse,
    stream,
    think,
    unfinished,
    whole,
)

MIB = 1024 * 1024
SMALL = {"max_held_bytes": 5000}


def test_a_terminal_event_with_no_response_ends_the_turn():
    events = [*stream(think())[:-1], {"type": "response.completed"}]
    assert Played(events).types[-1] == "response.completed"


def test_an_output_that_is_no_list_hides_no_call():
    made = call()
    assert Played(stream(made, output="none")).calls == [made]


def test_an_output_with_other_ids_is_matched_by_order():
    first, second = call(), call()
    events = stream(first, second, output=[first, second | {"id": "fc_other", "call_id": "call_other"}])
    played = Played(events, [])
    assert played.bytes == sse(events)
    assert played.retried == []
    events = stream(first, cut_call(), cut_by="content_filter", output=[first, cut_call()])
    assert Played(events).dropped == ["save_note"]


def test_a_leak_that_only_the_output_has_is_left_out():
    leak, made = say(LEAK), call()
    played = Played(stream(made, output=[leak, made]))
    assert played.response["output"] == [made]
    assert played.reason == "scaffolding_leak"


def test_an_event_of_no_item_does_not_wait_with_a_call():
    turn, events = Playbook(), unfinished(call())
    note = {"type": "response.rate_limits"}
    turn.read([*events, note])
    turn.reply([failed_event(events, "invalid_prompt")])
    assert b"rate_limits" in turn.raw


def test_a_reply_in_one_piece_with_no_status_is_judged_by_its_error():
    assert Played(whole(call(), status=None)).reason == "tool_calls"
    assert Played(whole(call(), status=None, error={"code": "invalid_prompt"})).reason == "upstream_error"


@pytest.mark.parametrize(
    ("status", "fields"), [("queued", {}), ("in_progress", {}), ("completed", {"background": True})]
)
def test_a_response_that_runs_in_the_background_passes_unjudged(status, fields):
    reply = whole(cut_call(), status=status)
    played = Played(reply, fields=fields)
    assert played.body == reply
    assert played.reason == "background"


def test_a_suspect_call_is_no_reason_to_retry_a_reply_that_failed_for_good():
    suspect = call('{"text":"Done.+#+#+#assistant to=functions.save_note"}')
    played = Played(whole(suspect, status="failed", error={"code": "invalid_prompt"}), whole(call()))
    assert played.retried == []
    assert played.record.suspect_calls == []


def test_a_long_call_with_spaces_in_it_is_no_runaway():
    assert Played(whole(call(f'{{"text":"{"a " * 20_000}"}}'))).reason == "tool_calls"


def test_a_failed_event_with_a_cause_needs_no_error_event():
    turn, events = Playbook(), unfinished(call())
    assert turn.read([*events, failed_event(events, "invalid_prompt")]).types[-1] == "response.failed"


def test_of_two_errors_the_first_is_the_cause():
    turn, events = Playbook(), unfinished(call())
    failed = {"type": "response.failed", "response": events[0]["response"] | {"status": "failed"}}
    seen = turn.read([*events, error_event("invalid_prompt"), error_event("server_error"), failed])
    assert seen.types[-2:] == ["error", "response.failed"]
    assert turn.record.error_code == "invalid_prompt"


def test_nothing_after_a_failed_event_with_no_cause_undoes_it():
    turn, (*events, last) = Playbook(), stream(call(), search())
    failed = {"type": "response.failed", "response": events[0]["response"] | {"status": "failed"}}
    turn.read([*events[:-2], failed, *events[-2:], last])
    turn.wait(2)
    assert turn.record.finish_reason == "upstream_error"
    assert b"web_search" not in turn.raw


def test_a_failed_event_with_no_cause_waits_only_briefly_for_one():
    turn, events = Playbook(), unfinished(call())
    turn.read([*events, {"type": "response.failed", "response": events[0]["response"] | {"status": "failed"}}])
    assert turn.wait(1.9).types == []
    assert turn.wait(0.1).types[-1] == "response.failed"


def test_upstreams_failure_completes_a_call_that_had_begun_to_leave():
    events = as_llama_cpp(stream(call(), say(), call()))[:-2]
    assert len(Played([*events, failed_event(events, "invalid_prompt")]).calls) == 1


def test_a_leak_before_a_call_ends_the_attempt_at_once():
    events = stream(say(LEAK * 3), call())
    opening_of_call = next(event for event in events if event.get("output_index") == 1)
    turn = Playbook(max_retries=0)
    turn.read([*events[:3], opening_of_call, *events[3 : events.index(opening_of_call) - 3]])
    assert turn.record.finish_reason == "scaffolding_leak"


def test_a_cut_in_a_turn_with_effects_still_invites_the_client_to_try_again():
    assert Played(unfinished(call()), fields={"conversation": "conv_1"}).problem.status == 502


def test_live_reasoning_does_not_let_calls_go_early():
    assert Playbook(reasoning="live").read(stream(call(), call())[:-1]).events == []


@pytest.mark.parametrize(
    ("opening", "reason"),
    [(unfinished(call()), "malformed_call"), (stream(call())[:-1], "upstream_error"), (stream()[:2], "upstream_error")],
)
def test_an_endless_event_is_blamed_on_a_call_only_inside_one(opening, reason):
    assert Played([*opening, b"data: " + b"x" * MIB], **SMALL).reason == reason


@pytest.mark.parametrize(
    ("opening", "reason"),
    [
        (unfinished(call()), "malformed_call"),
        (stream(call(), say(LEAK))[:-1], "scaffolding_leak"),
        (stream(say(f"{TEXT} to"))[:-4], "upstream_error"),
    ],
)
def test_a_queue_that_grows_without_end_is_blamed_on_what_blocks_it(opening, reason):
    played = Played([*opening, *[{"type": "response.note", "text": "x" * 100_000}] * 12, stream()[-1]], **SMALL)
    assert played.reason == reason
    assert played.types[-1] == "response.failed"


def test_a_full_queue_of_events_of_no_item_is_released():
    notes = [{"type": "response.note", "text": "x" * 3000}] * 2
    assert Playbook(**SMALL).read([*stream()[:2], *notes]).events[-2:] == notes


def test_items_without_end_meet_the_limit():
    found = [search() | {"results": "x" * 100_000} for _ in range(12)]
    assert "a response larger" in Played(stream(*found), **SMALL).problem.message


def test_an_output_in_another_order_is_matched_by_id_or_by_call_id():
    for missing in ("id", "call_id"):
        kept, cut = ({name: value for name, value in call(name=tool).items() if name != missing} for tool in "ab")
        events = stream(kept, cut, cut_by="content_filter", output=[cut | {"status": "incomplete"}, kept])
        assert Played(events).dropped == ["b"]


def test_an_output_with_entries_that_are_no_items_passes():
    events = stream(made := call(), output=[None, made])
    assert Played(events).bytes == sse(events)


def test_events_that_name_no_item_belong_to_the_last_one():
    nameless = [{k: v for k, v in event.items() if k not in ("item_id", "output_index")} for event in stream(say(LEAK))]
    played = Played(nameless)
    assert played.reason == "scaffolding_leak"
    assert played.text == ""


def test_an_item_of_another_type_at_the_index_of_an_open_one_is_a_new_item():
    events = [*stream(say())[:-2], *unfinished(call())[2:]]
    assert Played(events).dropped == ["save_note"]


def test_a_terminal_event_with_an_index_still_ends_the_response():
    *events, last = stream(call())
    assert Played([*events, last | {"output_index": 0}]).reason == "tool_calls"


def test_whitespace_in_a_call_is_a_runaway_only_if_nothing_breaks_it():
    assert Played(stream(call(f'{{"text":"{("a" + " " * 999) * 20}"}}'), piece=500)).reason == "tool_calls"


def test_a_runaway_after_a_whole_call_ends_the_attempt_at_once():
    turn = Playbook(max_retries=0)
    turn.read(unfinished(call(), call("{" + " " * 18_000), piece=500))
    assert turn.record.finish_reason == "malformed_call"


def test_a_call_with_a_garbled_name_does_not_let_the_agent_go_on():
    played = Played(whole(call(name="parallel"), say(LEAK)))
    assert played.problem.status == 502


def test_a_failed_event_with_no_cause_ends_with_the_error_after_it():
    turn, events = Playbook(), unfinished(call())
    failed = {"type": "response.failed", "response": events[0]["response"] | {"status": "failed"}}
    assert turn.read([*events, failed, error_event("invalid_prompt")]).types[-1] == "response.failed"


def test_a_retry_keeps_sequence_numbers_that_rise_already():
    retry = [event | {"sequence_number": 1000 + 2 * n} for n, event in enumerate(stream(call()))]
    played = Played(stream(search(), call())[:-2], retry)
    assert played.events[-1]["sequence_number"] == retry[-1]["sequence_number"]


def test_a_retry_behind_items_with_no_envelope_does_not_repeat_their_indexes():
    played = Played(stream(search(), call())[2:-2], stream(call()))
    assert [event["output_index"] for event in played.of_type("response.output_item.added")] == [0, 1]
