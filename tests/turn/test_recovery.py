"""A task survives a fault wherever it comes, and the record says why when it does not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.play import FakeServices, Playbook, Played
from tests.support.promises import Seen
from tests.support.script import (
    LEAK,
    TEXT,
    as_llama_cpp,
    call,
    cut_call,
    error_body,
    error_event,
    failed_event,
    preamble,
    real_turn,
    say,
    search,
    sse,
    stream,
    think,
    unfinished,
    whole,
)
from tests.support.socket_upstream import too_old

JSON_ANSWER = {"text": {"format": {"type": "json_object"}}}
UNSTORED = {"store": False}


def hosted(kind, **fields):
    return {"type": kind, "id": f"{kind}_1", **fields}


def out_of_tokens(*items):
    return stream(*items, cut_by="max_output_tokens")


@st.composite
def faulty_attempts(draw):
    """A turn of reasoning, preamble and calls that is cut at any event, or has a leak at any place."""
    items = [make() for make in (think, preamble, search, think) if draw(st.booleans())]
    items += [call() for _ in range(draw(st.integers(1, 3)))]
    dialect, piece = draw(st.sampled_from([list, list, as_llama_cpp])), draw(st.integers(1, 40))
    if draw(st.booleans()):
        events = dialect(stream(*items, piece=piece))
        return events[: draw(st.integers(1, len(events) - 1))]
    clean_start = TEXT[: draw(st.integers(0, len(TEXT)))]
    items.insert(draw(st.integers(0, len(items))), preamble(f"{clean_start}\n{LEAK}"))
    return dialect(stream(*items, piece=piece))


@given(faulty_attempts(), st.sampled_from(["hold", "live"]), st.booleans(), st.booleans())
def test_the_task_survives_any_fault_unless_the_record_says_why_not(faulty, reasoning, store, in_one_read):
    second = real_turn()
    played = Played(
        [sse(faulty)] if in_one_read else faulty, stream(*second), reasoning=reasoning, fields={"store": store}
    )
    call_ids = [each["call_id"] for each in played.calls]
    assert played.response
    assert len(call_ids) == len(set(call_ids))
    assert "to=functions" not in played.raw.decode()
    if played.record.not_retried is None:
        assert played.response["status"] == "completed"
        assert played.items[-4:] == second
        assert played.calls == second[2:]
        assert played.sent[0] == played.sent[1]
    else:
        assert played.record.not_retried in ("call_released", "effects")
        assert played.calls or "web_search_call" in str(faulty)


def test_a_retry_follows_what_the_client_has_under_the_same_id():
    first, second = [think(), preamble()], real_turn()
    cut, good = unfinished(*first, call()), stream(*second)
    played = Played(cut, good)
    shown, real = cut[0]["response"]["id"], good[0]["response"]["id"]
    assert played.response["output"] == [*first, *second]
    assert played.response["id"] == shown
    assert played.aliases == {shown: real}
    assert played.record.response_id == shown
    assert played.record.upstream_response_id == real
    assert played.record.outcome == "saved"
    assert played.record.retried_calls == ["save_note"]
    assert played.dropped == []


def test_an_open_message_is_closed_with_its_clean_text_and_every_step():
    played = Played(stream(say(f"{TEXT}\n{LEAK}"), piece=50), stream(call()))
    closing = played.types[played.types.index("response.output_text.done") :][:3]
    assert closing == ["response.output_text.done", "response.content_part.done", "response.output_item.done"]
    assert played.response["output"][0]["content"][0]["text"] == f"{TEXT}\n"
    assert played.items[0]["status"] == "completed"


def test_open_reasoning_is_closed_with_what_was_shown_and_without_its_partial_secret():
    thought = think()
    played = Played(unfinished(thought), stream(call()), reasoning="live")
    shown = "".join(event["delta"] for event in played.of_type("response.reasoning_summary_text.delta"))
    closed = {"id": thought["id"], "type": "reasoning", "summary": [{"type": "summary_text", "text": shown}]}
    assert played.response["output"][0] == closed
    assert len(shown) == 6


@pytest.mark.parametrize(
    "first",
    [
        unfinished(say(), call()),
        as_llama_cpp(stream(say(), call()))[:-6],
        unfinished(call(), call()),
        stream(preamble(), call(), say(LEAK)),
        *(
            unfinished(hosted(kind), call())
            for kind in ("file_search_call", "tool_search_call", "compaction", "current_time_reminder")
        ),
    ],
)
def test_these_do_not_give_up_the_retry(first):
    made = call()
    assert Played(first, stream(made)).calls == [made]


@pytest.mark.parametrize(
    ("first", "options", "why"),
    [
        (unfinished(preamble(), call()), {"max_retries": 0}, "budget"),
        (unfinished(call()), {"fields": {"conversation": "conv_1"}}, "effects"),
        (
            unfinished(call()),
            {"fields": {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}},
            "effects",
        ),
        (unfinished(hosted("code_interpreter_call"), call()), {"hold": "all"}, "effects"),
        (unfinished(hosted("never_heard_of"), call()), {}, "effects"),
        (stream(search())[:3], {}, "effects"),
        (unfinished(call(), preamble(), call()), {"on_cut_call": "fail"}, "call_released"),
        (unfinished(call(**{"async": True}), call()), {"on_cut_call": "fail"}, "call_released"),
        (unfinished(say()), {"retry_after_text": False}, "answer_released"),
        (stream(say(f"{TEXT}\n{LEAK}")), {"fields": JSON_ANSWER}, "answer_released"),
        (unfinished(preamble(), call()), {"retry_after_text": False}, "answer_released"),
        ([*unfinished(call()), error_event("insufficient_quota")], {}, "lasting"),
        ([*unfinished(call()), error_event("rate_limit_exceeded", "Please try again in 11s.")], {}, "lasting"),
    ],
)
def test_a_turn_that_is_not_retried_says_why(first, options, why):
    played = Played(first, stream(call()), **options)
    assert played.response["status"] == "failed"
    assert len(played.sent) == 1
    assert played.record.not_retried == why


def test_a_healthy_turn_needs_no_excuse():
    assert Played(stream(*real_turn())).record.not_retried is None
    assert Played(out_of_tokens(say())).record.not_retried is None


def test_one_budget_covers_every_cause_but_heals():
    refusal = (400, error_body("Unsupported parameter: 'top_p'"))
    faults = unfinished(preamble(), call()), refusal, stream(say(LEAK)), unfinished(call())
    played = Played(*faults, stream(call()), max_retries=2, fields={"top_p": 1})
    record = played.record
    assert record.retried == ["stream_cut", "scaffolding_leak"]
    assert record.attempts == 3
    assert record.upstream_requests == 4
    assert played.response["status"] == "failed"
    assert record.not_retried == "budget"
    assert record.leaked_calls == ["save_note"]


@pytest.mark.parametrize("order", [list, reversed])
def test_an_error_and_its_failed_response_may_come_in_either_order(order):
    opening, good = stream()[:2], stream(call())
    failed = {"type": "response.failed", "response": opening[0]["response"] | {"status": "failed"}}
    played = Played([*opening, *order([failed, error_event("too_many_requests")])], good)
    assert played.bytes == sse(good)
    played = Played([*opening, *order([failed, error_event("insufficient_quota")])], good)
    assert played.types[-2:] == ["error", "response.failed"]
    assert played.record.error_code == "insufficient_quota"


@pytest.mark.parametrize("ending", [[], [error_event("server_error")], [failed_event(stream(), "request_timeout")]])
def test_whole_calls_are_salvaged_when_there_is_no_retry(ending):
    kept = real_turn()
    played = Played([*unfinished(*kept, think(), call(name="deploy")), *ending], fields=UNSTORED)
    *items, notice = played.response["output"]
    assert played.response["status"] == "completed"
    assert items == kept
    assert "deploy" in notice["content"][0]["text"]
    assert played.response["usage"]["total_tokens"] == 0
    assert "error" not in played.types
    assert played.problem is None
    assert played.record.salvaged
    assert played.dropped == ["deploy"]
    assert played.record.outcome == "lost"


def test_a_salvage_that_drops_no_call_has_no_notice_and_is_a_save():
    kept = real_turn()
    played = Played(unfinished(*kept, think()), fields=UNSTORED)
    assert played.response["output"] == kept
    assert played.reason == "stream_cut"
    assert played.record.outcome == "saved"


@pytest.mark.parametrize(
    ("first", "options"),
    [
        (unfinished(call(), call()), {"fields": {"previous_response_id": "resp_1"}}),
        (unfinished(call(), call()), {"on_cut_call": "fail"}),
        (unfinished(preamble(), call()), {}),
        ([*(opening := stream()[:2]), failed_event(opening, "server_error", [call()])], {}),
        (unfinished(call(), say()), {}),
        ([*unfinished(call(), call()), error_event("invalid_prompt")], {}),
    ],
    ids=["chained", "fail", "no-whole-call", "never-streamed", "open-item", "lasting"],
)
def test_when_there_is_no_salvage(first, options):
    played = Played(first, **{"fields": UNSTORED} | options)
    assert played.response["status"] == "failed"
    assert played.record.salvaged is False


def test_a_failure_that_invites_a_retry_says_server_error_and_a_final_one_does_not():
    transient = [*unfinished(call()), error_event("slow_down")]
    for played in (Played(unfinished(call())), Played(transient)):
        assert "server error" in played.response["error"]["message"]
    assert "server error" not in Played(out_of_tokens(cut_call()), on_cut_call="fail").response["error"]["message"]


@pytest.mark.parametrize("reason", ["interrupted", "steered"])
def test_a_response_that_the_client_stopped_is_no_fault(reason):
    said = preamble()
    played = Played(stream(said, cut_call(), cut_by=reason), stream(call()))
    assert played.response["output"] == [said]
    assert played.reason == reason
    assert played.record.outcome == "ok"


def test_a_turn_that_the_client_interrupted_is_never_retried():
    turn = Playbook(on_socket=True)
    turn.interrupt()
    turn.reply(unfinished(call()))
    assert len(turn.sent) == 1
    assert turn.record.not_retried == "interrupted"


def test_a_socket_is_renewed_once_for_free_even_in_the_middle_of_a_response():
    expired = [*unfinished(preamble(), call()), too_old()]
    assert Played(expired, stream(call()), on_socket=True, max_retries=0).response["status"] == "completed"
    played = Played(expired, stream(say(LEAK)), stream(call()), on_socket=True, max_retries=1)
    assert played.response["status"] == "completed"
    played = Played([too_old()], [too_old()], stream(call()), on_socket=True)
    assert played.events == [too_old()]
    assert len(played.sent) == 2


def test_on_a_socket_an_error_is_the_whole_ending_and_nothing_is_salvaged():
    turn = Playbook(UNSTORED, on_socket=True, max_retries=0)
    assert turn.read([*unfinished(call(), call()), error_event("server_error")]).types == ["error"]


def test_a_background_request_is_never_sent_again():
    turn = Playbook({"background": True})
    turn.fail()
    assert len(turn.sent) == 1
    assert turn.record.not_retried == "effects"


def test_nothing_is_healed_after_an_item():
    refusal = "Unsupported parameter: 'top_p'"
    late = [*unfinished(call()), error_event("unsupported_parameter", refusal)]
    assert len(Played(late, stream(call()), fields={"top_p": 1}).sent) == 1


def test_a_heal_is_remembered_only_once_upstream_has_accepted_it():
    refusal, fields = (400, error_body("Item with id 'rs_1' not found.")), {"input": [think(id="rs_1"), say()]}
    for last, is_remembered in (((401, error_body("No.")), False), (stream(say()), True)):
        services = FakeServices()
        Played(refusal, last, fields=fields, services=services)
        assert bool(Played(stream(say()), fields=fields, services=services).record.repairs) == is_remembered


def test_a_call_that_is_cut_beside_a_leak_is_told_of():
    played = Played(whole(call(), say(LEAK), cut_call(), cut_by="max_output_tokens"), whole(call()))
    assert played.sent[1]["input"][-1]["content"].startswith("[turnguard]")


def test_the_ending_of_a_cut_follows_the_envelope_of_an_attempt_that_was_then_refused():
    turn, refused = Playbook(), stream()[:2]
    turn.reply(out_of_tokens(call(), cut_call()))
    turn.read(refused)
    turn.wait(30)
    turn.reply([error_event("invalid_prompt")])
    response = Seen(turn.raw).response
    assert response["id"] == refused[0]["response"]["id"]
    assert response["status"] == "incomplete"


def test_a_stream_goes_on_with_a_retry_that_comes_in_one_piece():
    played = Played(unfinished(preamble(), call()), whole(made := call()))
    assert played.response["status"] == "completed"
    assert played.calls == [made]


def test_a_retry_that_fails_maps_no_id():
    assert Played(*[unfinished(preamble(), call()) for _ in range(2)]).aliases == {}


def test_a_suspect_call_in_a_reply_in_one_piece_is_retried():
    suspect = call('{"text":"Done.+#+#+#assistant to=functions.save_note"}')
    assert Played(whole(suspect), whole(call())).retried == ["scaffolding_leak"]


def test_an_obstacle_that_has_passed_is_not_recorded():
    *events, last = stream(call(), say(LEAK), search())
    searching = [event for event in events if event.get("output_index") == 2]
    interleaved = [*events[:2], *(event for event in events[2:] if event not in searching)]
    interleaved.insert(3, searching[0])
    played = Played([*interleaved, searching[1], last], stream(call()), hold="all")
    assert played.retried == ["scaffolding_leak"]
    assert played.record.not_retried is None


def test_text_that_has_ended_is_not_ended_again_when_its_message_is_closed():
    played = Played(stream(preamble())[:-3], stream(call()))
    assert played.types.count("response.output_text.done") == 1
    assert played.response["status"] == "completed"


def test_a_message_that_was_never_announced_is_closed_as_one_that_can_be_replayed():
    leaking = say(f"{TEXT}\n{LEAK}")
    events = [event for event in stream(leaking) if not event["type"].endswith(".added")]
    assert Played(events, stream(call())).items[0] == say(f"{TEXT}\n") | {"id": leaking["id"]}


def test_upstream_has_the_last_word_on_a_background_turn_over_a_socket():
    refusal = error_event("invalid_value") | {"status": 400}
    assert Played([refusal], on_socket=True, fields={"background": True}).events == [refusal]


def test_an_answer_that_is_still_held_does_not_give_up_the_retry():
    assert Played(unfinished(say("a short answer, all held.")), stream(call())).retried == ["stream_cut"]


def test_a_refusal_of_the_retry_keeps_its_cause_and_maps_no_id():
    retry = stream()[:2]
    played = Played(unfinished(preamble(), call()), [*retry, failed_event(retry, "invalid_prompt")])
    assert played.response["error"]["code"] == "invalid_prompt"
    assert played.aliases == {}
    played = Played(unfinished(preamble(), call()), (401, error_body("No.", "invalid_api_key")))
    assert played.response["error"]["code"] == "invalid_api_key"


@pytest.mark.parametrize(
    ("second", "is_remembered"), [(unfinished(call()), True), ([error_event("invalid_prompt")], False)]
)
def test_a_heal_counts_as_accepted_once_the_model_has_begun(second, is_remembered):
    refusal = (400, error_body("Item with id 'rs_1' not found."))
    options = {"fields": {"input": [think(id="rs_1"), say()]}, "services": FakeServices(max_retries=0)}
    Played(refusal, second, **options)
    assert bool(Played(stream(say()), **options).record.repairs) == is_remembered


def test_a_call_that_is_malformed_is_not_one_that_the_limit_cut():
    played = Played(whole(call(), call("{")), (400, error_body("No.")))
    assert played.sent[0] == played.sent[1]
    assert played.reason == "malformed_call"


def test_a_blank_message_that_has_left_is_no_answer():
    assert Played([*stream(say(" "), search())[:-1], stream(say(" "))[4]], stream(call())).retried == ["stream_cut"]


def test_a_turn_that_the_client_interrupted_is_not_healed():
    turn = Playbook({"top_p": 1}, on_socket=True)
    turn.interrupt()
    turn.reply([error_event("unsupported_parameter", "Unsupported parameter: 'top_p'")])
    assert len(turn.sent) == 1


def test_a_socket_that_expires_before_any_item_costs_no_attempt():
    record = Played([too_old()], stream(call()), on_socket=True).record
    assert record.attempts == 1
    assert record.upstream_requests == 2
    assert record.retried == []


def test_a_suspect_call_that_is_delivered_says_why_it_was_not_retried():
    suspect = call('{"text":"Done.+#+#+#assistant to=functions.save_note"}')
    assert Played(stream(suspect)).record.not_retried == "budget"


def test_a_preamble_whose_end_is_held_behind_a_call_does_not_prevent_a_salvage():
    played = Played(as_llama_cpp(stream(preamble(), call(), call()))[:-2], fields=UNSTORED)
    assert played.response["status"] == "completed"
    assert len(played.calls) == 1
    assert played.record.salvaged


def test_a_stored_response_is_salvaged_if_its_client_is_not_seen_to_chain():
    kept = real_turn()
    assert Played(unfinished(*kept, call())).calls == kept[2:]


@pytest.mark.parametrize("ending", [[], [error_event("request_timeout")]], ids=["reset", "timeout"])
@pytest.mark.parametrize("closed", [call("{}"), call(""), call(status="in_progress")])
def test_a_call_that_upstream_closed_as_it_broke_off_is_not_salvaged(closed, ending):
    kept = real_turn()
    played = Played([*stream(*kept, closed)[:-1], *ending], fields=UNSTORED)
    assert played.calls == kept[2:]
    assert played.dropped == ["save_note"]


@pytest.mark.parametrize("kind", ["additional_tools", "configuration_update", "video_read_call"])
def test_an_item_that_only_declares_or_reads_does_not_give_up_the_retry(kind):
    assert Played(unfinished(hosted(kind), call()), stream(call())).retried == ["stream_cut"]


def test_a_request_that_uses_up_an_audio_buffer_is_sent_once():
    heard = {"role": "user", "content": [{"type": "content_part_buffer_reference", "buffer_id": "buf_1"}]}
    fields = {"type": "response.create", "input": [heard]}
    assert Played(unfinished(call()), stream(call()), fields=fields, on_socket=True).record.not_retried == "effects"


def test_a_turn_with_effects_is_sent_on_a_new_socket_only_if_it_had_not_begun():
    options = {"fields": {"conversation": "conv_1"}, "on_socket": True}
    assert len(Played([too_old()], stream(call()), **options).sent) == 2
    assert len(Played([*stream()[:2], too_old()], stream(call()), **options).sent) == 1
