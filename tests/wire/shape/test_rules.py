"""What is filled in, and what must be left alone."""

import json

import pytest

from tests.support.script import (
    ARGUMENTS,
    HALF_ARGUMENTS,
    MODEL,
    TEXT,
    call,
    custom_call,
    error_event,
    failed_event,
    real_turn,
    say,
    search,
    sse,
    stream,
    think,
    unfinished,
    whole,
)
from tests.wire.shape import damage
from tests.wire.shape.damage import damaged, leave_out
from tests.wire.shape.strict import NOW, Shaped, follow, new_shaper, payloads, read, said


def without(events, *endings):
    return damaged(events, lambda copy: leave_out(copy, *endings))


def in_two_parts():
    return say() | {"content": [*say("One. ")["content"], *say("Two.")["content"]]}


@pytest.mark.parametrize(
    ("harm", "defects"),
    [
        (damage.no_indexes, ["indexes"]),
        (damage.no_status, ["item_fields"]),
        (damage.float_times, ["response_fields"]),
        (damage.sparse_usage, ["usage"]),
        (damage.no_opening, ["ids", "opening_events"]),
        (damage.no_closings, ["closing_events"]),
        (damage.no_deltas, ["deltas"]),
        (damage.pings, ["pings"]),
        (damage.new_ids_each_time, ["ids"]),
        (damage.reasoning_as_content, ["event_names"]),
        (damage.empty_output, []),
    ],
)
def test_each_defect_is_reported_by_its_own_name(harm, defects):
    assert Shaped(damaged(stream(*real_turn()), harm)).defects == defects


FLAWS_OF_OPENAI = {
    "a skipped index": [e | {"output_index": 2} if "output_index" in e else e for e in stream(say())],
    "a hosted item left open": [e for n, e in enumerate(stream(search(), say())) if n != 3],
    "deltas that fall short": [e for n, e in enumerate(stream(say())) if n != 6],
    "no end of a custom call's input": without(stream(custom_call()), "input.done"),
    "a summary with no deltas": without(stream(think(), call()), "summary_text.delta"),
    "a keepalive": [*stream(say())[:1], {"type": "keepalive", "sequence_number": 0}],
    "news after the ending": [*stream(say()), {"type": "response.rate_limits.updated"}],
    "an interrupted response": without(stream(say(), cut_by="interrupted"), ".done"),
}


@pytest.mark.parametrize("flaw", FLAWS_OF_OPENAI)
def test_a_flaw_that_openai_has_too_is_left_alone(flaw):
    assert Shaped(FLAWS_OF_OPENAI[flaw]).bytes == sse(FLAWS_OF_OPENAI[flaw])


def test_only_the_event_that_needs_something_is_changed():
    events = damaged(stream(*real_turn()), damage.sparse_usage)
    assert Shaped(events).bytes.startswith(sse(events[:-1]))


def test_a_stream_that_is_mended_is_numbered():
    shaped = Shaped(damaged(stream(*real_turn()), damage.no_numbers, damage.bare_opening))
    assert [event["sequence_number"] for event in shaped.events] == list(range(len(shaped.events)))


def test_numbers_that_stop_rising_among_deltas_are_mended():
    events = [event | {"sequence_number": min(event["sequence_number"], 7)} for event in stream(say())]
    assert Shaped(events).events[8]["sequence_number"] == 8


def test_a_response_with_no_opening_gets_the_time_the_model_and_a_minted_id():
    events = damaged(stream(say()), damage.no_opening)
    shaped = Shaped(events)
    opening = shaped.events[0]["response"]
    assert (opening["created_at"], opening["model"]) == (NOW, MODEL)
    assert opening["id"] != shaped.shaper.response_id == events[-1]["response"]["id"]


def test_a_steadied_id_leads_to_the_last_one_that_upstream_gave():
    events = damaged(stream(say()), damage.new_ids_each_time)
    final = events[-1]["response"]
    shaper = Shaped(events).shaper
    assert shaper.response_id == final["id"]
    assert shaper.real_ids == {events[2]["item"]["id"]: final["output"][0]["id"]}


@pytest.mark.parametrize("is_live", [False, True])
def test_encrypted_reasoning_keeps_the_id_that_it_ended_with(is_live):
    events = damaged(stream(think(), call()), damage.new_ids_each_time)
    ended = next(event["item"] for event in events if event["type"] == "response.output_item.done")
    assert follow(Shaped(events, reasoning_is_live=is_live).events)[0] == ended


def test_reasoning_that_was_opened_under_another_id_still_keeps_its_own():
    events = stream(think(), call())
    end = next(event for event in events if event["type"] == "response.output_item.done")
    end["item"] = end["item"] | {"id": "rs_late"}
    assert Shaped(events).items[0]["id"] == "rs_late"


def test_live_reasoning_of_a_steady_server_is_opened_at_once():
    assert len(new_shaper(reasoning_is_live=True).feed(read(stream(think())[:3]))) == 3


def test_text_does_not_wait_for_reasoning_that_is_never_closed():
    events = damaged(stream(think(), say()), damage.no_closings, lambda copy: damage.forget(copy, "item_id"))
    assert new_shaper().feed(read(events[:-1]))[-1].delta == events[-2]["delta"]


def test_two_items_with_one_id_are_told_apart():
    first, second = follow(Shaped(stream(call(id="fc_1"), call(id="fc_1"))).events)
    assert first["id"] == "fc_1" != second["id"]


def test_a_new_call_id_in_the_final_output_stays():
    events = stream(made := call(), output=[made | {"id": "fc_other", "call_id": "call_other"}])
    assert Shaped(events).bytes == sse(events)


def test_what_came_only_at_the_end_is_one_delta():
    assert Shaped(damaged(stream(say(), call()), damage.no_deltas)).deltas == [TEXT, ARGUMENTS]


def test_arguments_that_the_opening_holds_are_not_given_twice():
    events = damaged(stream(call()), damage.no_deltas)
    events[2]["item"]["arguments"] = ARGUMENTS
    assert follow(Shaped(events).events)[0]["arguments"] == ARGUMENTS


def test_an_opening_that_deltas_continue_keeps_its_start():
    events = stream(call())
    events[2]["item"]["arguments"] = events.pop(3)["delta"]
    assert Shaped(events).bytes == sse(events)


def test_the_last_deltas_of_an_unclosed_call_are_made_up_from_the_listing():
    events = stream(call())
    assert "".join(Shaped([*events[:5], events[-1]]).deltas) == ARGUMENTS


@pytest.mark.parametrize("harms", [[damage.no_deltas], [damage.no_part_events, damage.no_indexes]])
def test_each_part_of_a_message_keeps_its_own_text(harms):
    shaped = Shaped(damaged(stream(in_two_parts()), *harms))
    assert [event["part"]["text"] for event in shaped.of_type("content_part.done")] == ["One. ", "Two."]


def test_parts_whose_deltas_ran_together_are_not_given_again():
    events = damaged(stream(in_two_parts()), damage.no_part_events, damage.no_indexes, damage.no_closings)
    assert "".join(Shaped(events).deltas) == "One. Two."


def test_a_message_that_the_listing_splits_is_not_given_again():
    assert "".join(Shaped(stream(say("One. Two."), output=[say("One. "), say("Two.")])).deltas) == "One. Two."


def test_a_refusal_is_streamed_as_one():
    refusal = say() | {"content": [{"type": "refusal", "refusal": "No."}]}
    assert Shaped(stream(output=[refusal])).of_type("refusal.delta")[0]["delta"] == "No."


def test_an_item_that_the_final_output_leaves_out_is_put_back():
    turn = real_turn()
    assert follow(Shaped(stream(*turn, output=turn[1:])).events) == turn


def test_text_that_a_completed_response_neither_closes_nor_lists_is_closed_as_it_was_streamed():
    shaped = Shaped(damaged(stream(say()), damage.no_closings, damage.empty_output))
    assert list(map(said, shaped.items)) == [("message", TEXT)]


@pytest.mark.parametrize(("missing", "closed"), [("output_item.done", 1), (".done", 0)])
def test_a_call_that_is_not_listed_is_closed_only_if_its_arguments_ended(missing, closed):
    assert len(Shaped(without(stream(call(), output=[]), missing)).items) == closed


def test_text_that_the_limit_cut_is_closed_as_it_is_listed():
    cut = say() | {"status": "incomplete"}
    assert Shaped(without(stream(cut, cut_by="max_output_tokens"), ".done")).items == [cut]


def test_a_failed_response_closes_nothing():
    events = unfinished(call())
    assert Shaped([*events, failed_event(events, "server_error", [call()])]).items == []


@pytest.mark.parametrize("harms", [[], [damage.no_closings], [damage.only_the_ending]])
def test_no_call_is_given_a_status(harms):
    shaped = Shaped(damaged(stream(call()), damage.no_status, *harms))
    assert "status" not in shaped.items[0]
    assert "status" not in shaped.events[-1]["response"]["output"][0]


def test_a_message_with_no_status_is_incomplete_only_if_the_limit_cut_it():
    shaped = Shaped(damaged(stream(say(), say(), cut_by="max_output_tokens"), damage.no_status))
    assert [item["status"] for item in shaped.items] == ["completed", "incomplete"]


@pytest.mark.parametrize("ending", [[], [error_event("server_error")]])
def test_arguments_with_no_call_are_shown_as_an_open_call_with_no_name(ending):
    shaped = Shaped([*without(unfinished(call()), ".added"), *ending])
    assert shaped.of_type("output_item.added")[0]["item"]["name"] == ""
    assert shaped.items == []


def test_no_more_than_the_limit_waits():
    shaper = new_shaper(most_held_bytes=500)
    shaper.feed(read(without(unfinished(call(ARGUMENTS * 20)), ".added")))
    assert shaper.memory == 0


def test_an_end_that_forgets_the_arguments_has_those_that_were_streamed():
    events = stream(made := call(HALF_ARGUMENTS))
    events[-2]["item"] = made | {"arguments": ""}
    assert Shaped(events).items == [made]


def test_arguments_that_are_an_object_become_text():
    shaped = Shaped(stream(output=[call(json.loads(ARGUMENTS))]))
    assert shaped.deltas == [ARGUMENTS]


def test_an_end_that_is_repeated_is_left_out():
    *events, done, last = stream(call())
    assert len(Shaped([*events, done, done, last]).items) == 1


def test_unknown_events_and_items_survive():
    novelty, news = {"type": "hologram", "id": "holo_1"}, {"type": "vendor.cost", "cents": 2}
    events = damaged(stream(novelty, say()), damage.no_item_openings)
    shaped = Shaped([*events[:4], news, *events[4:]])
    assert shaped.items[0] == novelty
    assert news in shaped.events


def test_a_part_of_an_unknown_type_keeps_its_bytes():
    events = without(stream(say()), "text.delta", "text.done")
    for part in [*(event["part"] for event in events if "part" in event), *damage.items(events)[1]["content"]]:
        part["type"] = "output_hologram"
    assert Shaped(events).bytes == sse(events)


def test_reasoning_that_streams_under_another_name_is_not_given_twice():
    events = damaged(stream(think()), damage.reasoning_as_content)
    events = [event | {"type": event["type"].replace("reasoning_text", "reasoning")} for event in events]
    assert "".join(Shaped(events).deltas) == "A note will do."


def test_a_hosted_tools_progress_waits_for_its_item():
    events = without(stream(found := search()), ".added")
    events.insert(2, {"type": "response.web_search_call.searching", "output_index": 0, "item_id": found["id"]})
    assert Shaped(events).types[2:5] == ["output_item.added", "web_search_call.searching", "output_item.done"]


@pytest.mark.parametrize("ping", ["ping", "response.keep_alive", "response.in_progress", "keepalive"])
def test_a_ping_before_the_opening_becomes_a_comment(ping):
    events = stream(say())
    assert Shaped([{"type": ping}, *events]).bytes == b": ping\n" + sse(events)


def test_a_socket_has_no_comments():
    events = stream(say())
    assert Shaped([{"type": "response.keep_alive"}, *events], on_socket=True).bytes == sse(events)


def test_counts_under_the_names_of_chat_completions_are_kept():
    shaped = Shaped(stream(say(), usage={"prompt_tokens": 3, "completion_tokens": 4}))
    assert shaped.events[-1]["response"]["usage"]["total_tokens"] == 7


@pytest.mark.parametrize("cut_by", [None, "max_output_tokens"])
def test_a_json_reply_becomes_a_stream_with_the_same_ending(cut_by):
    reply, shaper = whole(search(), *real_turn(), cut_by=cut_by), new_shaper()
    events = payloads(shaper.stream_of(json.dumps(reply).encode()))
    assert follow(events) == reply["output"]
    assert events[-1]["response"] == reply
    assert shaper.defects == ["json_reply"]


@pytest.mark.parametrize("reply", [[1], {"error": {"code": "x"}}, whole(status="queued")])
def test_other_json_does_not_become_a_stream(reply):
    assert new_shaper().stream_of(json.dumps(reply).encode()) is None


@pytest.mark.parametrize("left_out", [(), ("part.added",)], ids=["announced", "unannounced"])
def test_a_new_index_in_every_delta_makes_no_new_part(left_out):
    good = stream(think(), say())
    events = without(good, *left_out)
    for number, event in enumerate(events):
        for name in event.keys() & {"content_index", "summary_index"}:
            event[name] = number
    assert [event["type"] for event in Shaped(events).events] == [event["type"] for event in good]


def test_a_new_index_after_a_steady_one_begins_a_part():
    message = say() | {"content": [*say(TEXT)["content"], *say("Two.")["content"]]}
    events = without(stream(message), "part.added", "part.done", "text.done")
    openings = [event for event in Shaped(events).events if event["type"] == "response.content_part.added"]
    assert [event["content_index"] for event in openings] == [0, 1]
