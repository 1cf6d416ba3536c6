"""What a repair leaves alone, beside what it mends."""

import json

import pytest

from proxy.repair.pending import PendingRequest
from proxy.wire.errors import ApiError
from proxy.wire.request import Request
from tests.repair.healing import Healing, no_id, reference, stranded, too_long, unknown, words
from tests.support.script import ask, call, custom_call, request, result, say, think

C, HOOK = call(), {"role": "developer", "content": "A hook ran."}


def pending_of(*history, fields=None, **options):
    return PendingRequest(Request(json.dumps(request(*history, **fields or {})).encode()), **options)


def wrong_type(place):
    return f"Invalid type for '{place}': expected a string, but got an object instead."


def test_a_rehearsal_counts_its_repairs_and_replaces_nothing():
    real, rehearsal = pending_of(C), pending_of(C, is_rehearsal=True)
    assert real.replacement == real.body
    assert real.request.body is real.body
    assert rehearsal.replacement is None
    assert json.loads(rehearsal.request.body)["input"] == [C]
    assert rehearsal.repairs == real.repairs == {"orphan_call": 1}


def test_a_body_that_cannot_be_read_is_not_healed():
    assert not PendingRequest(Request(b"[")).heal(ApiError.from_http(400, b"Unsupported parameter: 'top_p'"))


@pytest.mark.parametrize("given", ["", None])
def test_an_input_that_says_nothing_becomes_no_message(given):
    pending = pending_of(fields={"input": given})
    pending.prepend(json.dumps(HOOK).encode(), "")
    assert json.loads(pending.body)["input"] == [HOOK]


def test_ids_are_not_hashed_to_a_length_at_which_they_could_collide():
    assert Healing(C, result(C)).after(too_long("input[0].call_id", 4)) is None


def test_a_call_and_its_output_are_no_reuse_of_their_id():
    assert Healing(C, result(C), say()).after("Duplicate function call id other") is None


def test_a_cut_custom_call_gets_no_arguments():
    cut = custom_call(status="incomplete")
    assert Healing(cut).items[0] == cut


def test_only_a_function_call_has_its_broken_arguments_emptied():
    hosted, broken = {"type": "mcp_call", "id": "mcp_1", "arguments": "{"}, call("{")
    items = Healing(hosted, broken, result(broken)).after("The arguments are not valid.")
    assert [item.get("arguments") for item in items] == ["{", "{}", None]


def test_a_stray_output_that_is_not_there_widens_to_no_other():
    healing = Healing(*(strays := [result(call()) for _ in range(2)]), {"type": "compaction", "id": "cmp_1"})
    refusal = "No tool call found for function call output with call_id {}."
    assert healing.after(refusal.format(strays[0]["call_id"]))
    assert healing.after(refusal.format("call_other")) is None


def test_an_output_that_has_come_in_time_is_not_moved_for_a_later_message():
    other = call()
    history = [C, result(C), HOOK, result(C, "again"), other, HOOK, result(other)]
    items = Healing(*history).after(f"No tool output found for tool call {other['call_id']}.")
    assert items == [*history[:5], result(other), HOOK]


def test_tools_as_text_in_a_chain_quotes_an_output_only_beside_its_call():
    held = result(call())
    pending = pending_of(held, C, result(C), fields={"tools": [], "conversation": "c"}, tools_as_text=True)
    assert [item["type"] for item in json.loads(pending.body)["input"]] == [
        "function_call_output",
        "message",
        "message",
    ]


def test_the_call_after_dropped_reasoning_loses_its_id():
    thought = think()
    assert Healing(thought, C, result(C)).after(stranded(thought)) == [no_id(C), result(C)]


def test_an_id_that_is_too_long_costs_no_other_its_id():
    long, odd = say() | {"id": "msg_" + "a" * 70}, say() | {"id": "msg.1"}
    assert Healing(long, odd).after(too_long("input[0].id", 64)) == [no_id(long), odd]


@pytest.mark.parametrize(
    "pair",
    [
        [C, result(C, [words("a")])],
        [made := {"type": "computer_call", "call_id": "k"}, result(made, {"file_id": "file_1"})],
    ],
    ids=["parts", "screenshot"],
)
def test_an_output_that_may_be_more_than_text_is_not_turned_into_text(pair):
    assert Healing(*pair).after(wrong_type("input[1].output")) is None


def test_a_list_of_plain_values_becomes_text():
    assert Healing(C, result(C, [1, "type"])).after(wrong_type("input[1].output"))[1]["output"] == '[1,"type"]'


def test_retyping_keeps_an_assistants_refusal_and_an_outputs_sealed_parts():
    refusal, sealed = {"type": "refusal", "refusal": "No."}, {"type": "encrypted_content", "data": "sealed"}
    history = [say() | {"content": [words("a"), refusal]}, C, result(C, [words("b", "output_text"), sealed])]
    said, _, output = Healing(*history).after("Invalid value: 'input_text'. Supported values are: 'output_text'.")
    assert said["content"] == [words("a", "output_text"), refusal]
    assert output["output"] == [words("b"), sealed]


def test_a_quote_says_that_its_call_failed():
    assert "failed" in json.dumps(Healing(result(call(), "") | {"status": "failed"}, ask()).items[0])


def test_a_lost_reference_to_reasoning_costs_other_items_their_ids_only_if_all_reasoning_is_lost():
    for kept, keeps_its_id in (([], False), ([think(), say()], True)):
        lost, said = [reference(think()) for _ in range(2)], say()
        healing = Healing(lost[0], ask(), lost[1], ask(), said, ask(), *kept, store=False)
        items = [healing.after(unknown(each)) for each in lost][-1]
        assert (said in items) == keeps_its_id


def test_an_image_url_with_no_text_in_it_is_not_unwrapped():
    part = {"type": "input_image", "image_url": {"url": 1}}
    assert Healing(ask([part])).after(wrong_type("input[0].content[0].image_url")) is None


def test_a_hosted_call_of_any_type_after_a_lost_reference_shows_that_it_was_no_answer():
    lost, drawn = reference(say()), {"type": "drawing_call", "id": "dr_1"}
    assert Healing(lost, drawn).after(unknown(lost)) == [drawn]


@pytest.mark.parametrize(
    "message",
    [
        "The encrypted content for item rs_other could not be verified.",
        "No tool output found for function call call_other.",
    ],
)
def test_an_error_that_names_what_the_request_cannot_have_changes_nothing(message):
    assert Healing(ask(), think(), say(), ask()).after(message) is None


def test_reasoning_without_an_id_is_taken_for_the_one_that_upstream_names():
    kept = think()
    message = "The encrypted content for item rs_other could not be verified."
    assert Healing(no_id(think()), ask(), kept).after(message) == [ask(), kept]
