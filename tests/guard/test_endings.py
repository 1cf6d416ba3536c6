"""Verdicts, retries, and what the client gets when there is no retry."""

import json

import pytest

from tests.support.play import Played
from tests.support.script import (
    HALF_ARGUMENTS,
    LEAK,
    TEXT,
    as_llama_cpp,
    call,
    custom_call,
    cut_call,
    error_event,
    failed_event,
    say,
    sse,
    stream,
    think,
    unfinished,
    whole,
)

SUSPECT = call(json.dumps({"text": "Done.+#+#+#assistant to=functions.save_note"}))
MAIL = {"type": "mcp_call", "id": "mcp_1", "name": "send_mail"}
BAD_ITEMS = {
    "leak": (say(LEAK), "scaffolding_leak"),
    "half-json": (call(HALF_ARGUMENTS), "malformed_call"),
    "incomplete": (cut_call(), "malformed_call"),
    "wrapper": (call("{}", name="multi_tool_use.parallel"), "malformed_call"),
    "token-in-name": (call(name="save_note<" + "|channel|>x"), "malformed_call"),
}
with_each_bad_item = pytest.mark.parametrize(("bad", "reason"), BAD_ITEMS.values(), ids=BAD_ITEMS)


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        *((stream(think(), bad), reason) for bad, reason in BAD_ITEMS.values()),
        (stream(SUSPECT), "scaffolding_leak"),
        (unfinished(think(), call()), "stream_cut"),
        (stream(call())[:-1], "stream_cut"),
        ([*unfinished(call()), b"data: [DONE]\n\n"], "stream_cut"),
        ([*unfinished(call()), error_event("request_timeout")], "upstream_error"),
        (stream(cut_call(), status="incomplete"), "incomplete"),
        (unfinished(call("{" + " " * 17_000), piece=100), "malformed_call"),
    ],
)
def test_a_retry_leaves_no_trace(first, reason):
    good = stream(think(), call())
    played = Played(first, good)
    assert played.bytes == sse(good)
    assert played.retried == [reason]


def test_hold_all_retries_a_fault_after_text_or_a_call():
    good = stream(say())
    for first in (unfinished(say(), call()), stream(call(), say(LEAK))):
        assert Played(first, good, hold="all").bytes == sse(good)


def test_a_failure_is_told_in_every_way_that_some_client_notices():
    played = Played(unfinished(say(), think(), call()))
    error, failed = played.events[-2:]
    assert error["code"] == error["error"]["code"] == played.response["error"]["code"] == "server_error"
    assert "stream_cut" in error["message"] == failed["response"]["error"]["message"]
    assert "save_note" in error["message"]
    assert [item["type"] for item in played.items] == ["message"]


def test_a_leak_after_released_text_fails_and_leaves_the_message_open():
    played = Played(stream(say(f"{TEXT}\n{LEAK}")))
    assert played.response["status"] == "failed"
    assert played.items == []
    assert TEXT.startswith(played.text.strip())
    assert len(played.text) > 40


@with_each_bad_item
def test_a_fault_in_a_turn_with_effects_is_final(bad, reason):
    assert Played(stream(MAIL, bad)).response["error"]["code"] == "invalid_prompt"
    played = Played(whole(bad, MAIL))
    assert played.reason == reason
    assert played.problem.status == 400


@with_each_bad_item
@pytest.mark.parametrize("hold", ["head", "all"])
def test_a_bad_item_after_a_whole_call_is_left_out_with_its_reasoning(bad, reason, hold):
    first, last = call(), call()
    items = first, think(), bad, last
    played = Played(stream(*items), hold=hold)
    assert played.response["status"] == "completed"
    assert played.items == [first, last]
    assert played.reason == reason
    at_once = Played(whole(*items))
    assert at_once.reason == reason
    assert at_once.body["output"] == [first, last]
    assert at_once.dropped == played.dropped == ([] if bad["type"] == "message" else [played.dropped[0]])


@pytest.mark.parametrize("piece", [1, 7, 1000])
@pytest.mark.parametrize("hold", ["head", "all"])
@pytest.mark.parametrize("lead", ["", "\n\n"])
def test_an_open_message_after_a_whole_call_is_closed_with_its_clean_text(piece, hold, lead):
    items = call(), say(f"{lead}{TEXT} +#+#+#assistant {LEAK}"), call()
    played = Played(stream(*items, piece=piece), hold=hold)
    assert played.response["status"] == "completed"
    assert played.text == f"{lead}{TEXT} "
    assert len(played.calls) == 2
    assert Played(whole(*items)).body["output"] == played.items


def test_a_message_that_is_closed_clean_ends_where_upstream_ended_it():
    played = Played(as_llama_cpp(stream(call(), say(f"{TEXT}\n{LEAK}"))))
    assert [item["type"] for item in played.response["output"]] == ["function_call", "message"]


def test_runaway_whitespace_fails_even_after_a_whole_call():
    items = call(), call("{" + "\n" * 17_000 + "}")
    assert Played(stream(*items, piece=500)).response["status"] == "failed"
    assert Played(whole(*items)).problem.status == 502


def test_a_declared_tool_may_be_named_parallel():
    events = stream(call(name="parallel"))
    assert Played(events, fields={"tools": [{"type": "function", "name": "parallel"}]}).bytes == sse(events)


def test_a_suspect_call_is_delivered_and_named_when_it_cannot_be_retried():
    played = Played(stream(SUSPECT))
    assert played.calls == [SUSPECT]
    assert played.reason == "tool_calls"
    assert played.record.suspect_calls == ["save_note"]


@pytest.mark.parametrize(
    "cut", [cut_call(), call("{}"), call(status="in_progress"), custom_call(name="save_note", status=None)]
)
def test_a_call_cut_by_a_limit_gives_way_to_a_notice(cut):
    kept = call()
    items = kept, think(), cut
    played = Played(stream(*items, cut_by="content_filter"), [])
    assert played.response["incomplete_details"] == {"reason": "content_filter"}
    assert played.items[0] == kept
    assert played.items[1]["id"] == f"msg_turnguard_{played.record.id}"
    assert len(played.items) == 2
    assert played.reason == "content_filter"
    assert played.dropped == ["save_note"]
    assert played.text.startswith("[turnguard]")
    assert all(word in played.text for word in ("save_note", "content_filter"))
    assert Played(whole(*items, cut_by="content_filter")).body["output"] == played.items


def test_a_call_is_cut_if_only_the_terminal_event_says_so():
    made = call()
    played = Played(stream(made, cut_by="max_output_tokens", output=[made | {"status": "incomplete"}]))
    assert played.calls == []
    assert played.dropped == ["save_note"]


def test_a_cut_call_can_fail_the_turn_for_good():
    played = Played(stream(cut_call(), cut_by="max_output_tokens"), on_cut_call="fail")
    assert played.response["error"]["code"] == "invalid_prompt"
    assert played.reason == "max_output_tokens"


@pytest.mark.parametrize("items", [[say()], [think()], [call()], []])
def test_a_truncated_response_with_no_cut_call_is_untouched(items):
    events = stream(*items, cut_by="max_output_tokens")
    played = Played(events, [], on_cut_call="fail")
    assert played.bytes == sse(events)
    assert played.reason == "max_output_tokens"


@pytest.mark.parametrize("reason", ["tool_calls", "two\nlines", "x" * 100])
def test_a_reason_that_would_mislead_or_break_a_header_is_not_repeated(reason):
    assert Played(stream(say(), cut_by=reason)).reason == "incomplete"


def test_a_local_server_shows_truncation_only_in_its_usage():
    events = as_llama_cpp(stream(say("Sure."), call(), call(HALF_ARGUMENTS)))
    played = Played(events, fields={"max_output_tokens": 9})
    assert played.response["status"] == "completed"
    assert played.reason == "max_output_tokens"
    assert played.dropped == ["save_note"]
    assert len(played.calls) == 1
    assert played.text.startswith("Sure.[turnguard]")


def test_a_released_call_is_completed_though_interleaving_had_stranded_its_end():
    played = Played(as_llama_cpp(stream(call(), say(), call()))[:-2], on_cut_call="fail")
    assert played.response["status"] == "failed"
    assert len(played.calls) == 1
    assert played.dropped == ["save_note"]


def test_upstreams_own_failure_passes_without_the_held_items():
    events = unfinished(think(), call())
    ending = [error_event("invalid_prompt"), failed_event(events, "invalid_prompt")]
    assert Played([*events, *ending]).bytes == sse([*events[:2], *ending])
    played = Played([*events, failed_event(events, "invalid_prompt", [cut_call()])])
    assert played.response["output"] == []
    assert played.problem is None


def test_a_lone_error_keeps_its_code_and_message():
    played = Played([*unfinished(call()), error_event("context_length_exceeded", "Too long.")])
    assert played.response["error"] == {"code": "context_length_exceeded", "message": "Too long."}


@pytest.mark.parametrize("empty", [[], None])
def test_an_empty_terminal_output_is_filled(empty):
    items = [think(), say(), call()]
    played = Played(stream(*items, output=empty))
    assert played.response["output"] == items
    assert played.record.repairs == {"empty_output": 1}


def test_only_listed_models_are_scanned_by_either_name():
    assert Played(stream(say(LEAK), model="llama"), fields={"model": "llama"}).reason == "stop"
    assert Played(stream(say(LEAK)), fields={"model": "my-deployment"}).reason == "scaffolding_leak"
    assert Played(stream(say(LEAK), model="llama")).reason == "scaffolding_leak"


def test_a_leak_in_a_later_part_of_a_message_is_caught():
    message = say()
    message["content"] += say(LEAK)["content"]
    assert Played(stream(message)).reason == "scaffolding_leak"
    assert Played(stream(call(), message)).response["output"][1]["content"][0]["text"] == TEXT


def test_the_status_inside_a_completed_event_counts():
    def called_completed(events):
        return [*events[:-1], events[-1] | {"type": "response.completed"}]

    failed = stream(think(), call(), status="failed", error={"code": "invalid_prompt"})
    played = Played(called_completed(failed))
    assert played.reason == "upstream_error"
    assert played.calls == []
    played = Played(called_completed(stream(cut_call(), cut_by="content_filter")))
    assert played.reason == "content_filter"
    assert played.dropped == ["save_note"]


def test_a_failed_reply_in_one_piece_delivers_no_call():
    said = say()
    played = Played(whole(said, call(), status="failed", error={"code": "invalid_prompt"}))
    assert played.body["output"] == [said]
    assert played.dropped == ["save_note"]


def test_a_failure_lists_what_the_client_has():
    items = [think(), say()]
    assert Played(unfinished(*items, call())).response["output"] == items


@pytest.mark.parametrize("place", ["response.output_text.done", "response.output_item.done", "response.completed"])
def test_final_text_that_differs_from_the_deltas_is_scanned(place):
    clean = say("Yes.")
    leaked = {event["type"]: event for event in stream(say(LEAK) | {"id": clean["id"]})}
    events = [leaked[place] if event["type"] == place else event for event in stream(clean)]
    assert Played(events).reason == "scaffolding_leak"


def test_a_refusal_streams_like_text():
    opening = stream(say())[:3]
    events = [*opening, {"type": "response.refusal.delta", "output_index": 0, "content_index": 0, "delta": "No"}]
    assert [event["delta"] for event in Played(events).of_type("response.refusal.delta")] == ["No"]


def test_a_compaction_is_no_effect():
    good = stream(call())
    played = Played(unfinished({"type": "compaction", "id": "cmp_1"}, call()), good, hold="all")
    assert played.bytes == sse(good)


@pytest.mark.parametrize("status", ["completed", "incomplete"])
def test_response_done_is_terminal_by_its_status(status):
    *events, last = stream(say(), call() if status == "completed" else cut_call(), status=status)
    played = Played([*events, last | {"type": "response.done"}], on_cut_call="notice")
    assert played.types[-1] == "response.done"
    assert len(played.calls) == (status == "completed")
    assert played.problem is None


def test_only_a_count_equal_to_the_limit_hints_at_a_cut():
    events = stream(call("{}"))
    assert Played(events, fields={"max_output_tokens": 8}).bytes == sse(events)


@pytest.mark.parametrize("place", ["item", "part"])
def test_text_that_comes_with_the_announcement_of_its_item_or_part_is_scanned(place):
    leak = say(f"{TEXT}\n{LEAK}")
    *events, last = stream(call(), leak)
    events = [event for event in events if event["type"] != "response.output_text.delta"]
    announcement = [event for event in events if event["type"].endswith(f"{place}.added")][-1]
    announcement[place] = leak if place == "item" else leak["content"][0]
    played = Played([*events, last])
    assert played.reason == "scaffolding_leak"
    assert b"to=functions" not in played.raw
    assert played.response["output"][1]["content"][0]["text"] == f"{TEXT}\n"


def test_an_error_with_nothing_before_it_keeps_its_fields_and_invites_a_retry_only_if_one_could_help():
    def problem_of(code):
        return Played(
            [{"type": "error", "error": {"code": code, "type": code, "param": "input", "message": "No."}}]
        ).problem

    assert problem_of("context_length_exceeded").detail() == {
        "code": "context_length_exceeded",
        "type": "context_length_exceeded",
        "param": "input",
        "message": "No.",
    }
    codes = ("context_length_exceeded", "insufficient_quota", "server_error", "unheard_of")
    assert [problem_of(code).status for code in codes] == [400, 429, 502, 502]


def test_a_call_that_has_left_is_not_called_cut_afterwards():
    events = stream(call("{}", **{"async": True}), cut_by="max_output_tokens")
    played = Played(events, [], on_cut_call="fail")
    assert played.bytes == sse(events)
    assert played.record.not_retried is None


def test_an_error_is_not_undone_by_a_completed_event_after_it():
    *events, last = stream(call())
    played = Played([*events, error_event("invalid_prompt"), last])
    assert played.response["status"] == "failed"
    assert played.calls == []
