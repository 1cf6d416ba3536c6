"""Calls and outputs that upstream cannot pair."""

import json

import pytest

from tests.repair.healing import Healing, first, preamble, quoted, reference
from tests.support.script import ask, call, custom_call, result, say, think

EMPTY = "Invalid 'input[0].call_id': empty string. Expected a string with minimum length 1."
REUSED = "Duplicate function_call_output for call_id 'k'."
A, B, R, HOOK = call(), call(), think(), {"role": "developer", "content": "A hook ran."}


def pair(key, output="saved"):
    return [made := call(call_id=key), result(made, output)]


def keys(items):
    return [item.get("call_id") for item in items]


def no_output(item):
    return f"No tool output found for tool call {item['call_id']}."


def stray(item, at):
    is_stray = item.get("output") == "stray"
    return is_stray and f"No tool call found for function call output with call_id {item['call_id']}."


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("", EMPTY),
        (None, "Missing required parameter: 'input[0].call_id'."),
        ("k", REUSED),
        ("k", "Duplicate 'call_id': k"),
        ("k", "Duplicate function call id k"),
    ],
)
def test_each_clear_pair_gets_an_id_that_holds_as_the_history_grows(key, message):
    history = [item for n in range(40) for item in pair(key, str(n))]
    items = Healing(*history).after(message)
    found = keys(items)
    assert found[::2] == found[1::2]
    assert len(set(found)) == 40
    assert all(found)
    assert [item | {"call_id": key} for item in items] == history
    assert (found[0] == key) == bool(key)
    assert Healing(*history, *pair(key)).after(message)[:80] == items


def test_calls_that_could_be_paired_either_way_are_quoted():
    (one, first_output), (two, second_output) = pair("", "first"), pair("", "second")
    items = Healing(one, two, first_output, second_output, A, result(A)).after(EMPTY)
    assert [item.get("role") for item in items] == ["assistant", "assistant", "user", "user", None, None]
    assert [quoted(item) for item in items[2:4]] == ["first", "second"]


def test_an_output_sent_twice_loses_its_copy_and_a_different_one_is_quoted():
    made, output = pair("k")
    *kept, quote = Healing(made, output, output, result(made, "other")).after(REUSED)
    assert kept == [made, output]
    assert quoted(quote) == "other"


def test_a_copy_is_dropped_when_upstream_holds_the_call():
    _, output = pair("k")
    healing = Healing(output, output, conversation="c")
    assert healing.after(REUSED) == [output]
    assert healing.after(REUSED)[0]["role"] == "user"


def test_a_reused_id_does_not_hide_a_call_without_output():
    items = Healing(*pair("k"), call(call_id="k")).after(no_output({"call_id": "k"}))
    assert keys(items)[1] != keys(items)[2] == keys(items)[3]
    assert "interrupted" in items[3]["output"]


def test_an_id_with_forbidden_characters_is_hashed_on_both_sides():
    items = Healing(*pair("a|b"), A, result(A)).after("Invalid 'input[0].call_id': string does not match pattern.")
    assert keys(items)[0] == keys(items)[1] != "a|b"
    assert items[2:] == [A, result(A)]


@pytest.mark.parametrize(
    ("history", "healed"),
    [
        ([A, HOOK, result(A), B, ask(), result(B)], [A, result(A), HOOK, B, result(B), ask()]),
        ([A, B, result(A), HOOK, ask(), result(B)], [A, B, result(A), result(B), HOOK, ask()]),
        ([A, R, B, result(A), result(B)], [A, result(A), R, B, result(B)]),
    ],
)
def test_outputs_come_before_what_stood_in_their_way(history, healed):
    healing = Healing(*history, tools=[])
    assert healing.after(no_output(A)) == healed
    assert list(healing.pending.repairs) == ["call_order"]


def test_an_output_for_a_call_held_upstream_comes_first():
    items = Healing(HOOK, result(A), B, result(B), conversation="c").after(no_output(A))
    assert items == [result(A), HOOK, B, result(B)]


def test_an_async_call_may_wait():
    waiting = call(**{"async": True})
    assert Healing(waiting, HOOK, result(waiting)).after(no_output(waiting)) is None


def test_a_quoted_output_never_lands_between_a_call_and_its_output():
    history = [A, result(B, "stray"), result(A)]
    up_front, healing = Healing(*history).items, Healing(*history, conversation="c")
    assert up_front[:2] == [A, result(A)]
    assert healing.after(stray(history[1], 1)) == up_front


def test_stray_outputs_widen_but_not_to_one_whose_call_is_a_reference():
    strays = [result(call(), "stray") for _ in range(40)]
    healing = Healing(*strays, ask(), reference(A), result(A), ask(), result(call(), "stray"))
    assert healing.uploads_until_accepted(first(stray)) == 3
    assert list(filter(None, keys(healing.items))) == [A["call_id"]]


@pytest.mark.parametrize(("count", "good_is_kept"), [(5, True), (40, False)])
def test_stray_outputs_in_a_chain_widen_late(count, good_is_kept):
    healing = Healing(*[result(call(), "stray") for _ in range(count)], result(A), conversation="c")
    assert healing.uploads_until_accepted(first(stray)) <= 10
    assert (result(A) in healing.items) == good_is_kept


def test_calls_that_were_left_alone_widen():
    calls = [custom_call() for _ in range(40)]
    healing = Healing(*[item for each in calls for item in (each, say())])
    for each in calls[:2]:
        items = healing.after(f"No tool output found for custom tool call {each['call_id']}.")
    assert len(items) == 120


def ran(container):
    return {"type": "code_interpreter_call", "id": f"ci_{container}", "container_id": container, "code": "6*7"}


def test_the_calls_of_an_expired_container_are_quoted_oldest_first():
    healing = Healing(think(encrypted_content=None), ran("cntr_a"), preamble(), ran("cntr_b"), ran("cntr_c"), ask())
    quote, _, *rest = healing.after("Container is expired.")
    assert quote["role"] == "user"
    assert rest == [ran("cntr_b"), ran("cntr_c"), ask()]
    assert "6*7" in json.dumps(quote)
    assert "cntr_" not in json.dumps(quote)
    assert "cntr_" not in json.dumps(healing.after("Container is expired."))


def test_a_container_that_is_named_is_the_one_quoted_with_its_outputs():
    environment = {"type": "container_reference", "container_id": "cntr_b"}
    shell = {"type": "shell_call", "call_id": "s", "environment": environment}
    healing = Healing(ran("cntr_a"), shell, result(shell, [{"stdout": "42"}]))
    items = healing.after("Container with id 'cntr_b' not found.", 404)
    assert [item["type"] for item in items] == ["code_interpreter_call", "message", "message"]


def test_a_citation_of_an_expired_container_goes_and_its_text_stays():
    cited, plain = say(), say()
    cited["content"][0]["annotations"] = [{"type": "container_file_citation", "container_id": "cntr_a"}]
    assert Healing(cited).after("Container is expired.")[0]["content"] == plain["content"]


def test_a_reference_to_a_call_in_an_expired_container_gives_way_to_a_note():
    assert [item["type"] for item in Healing(reference(ran("a")), reference(A)).after("Container is expired.")] == [
        "message",
        "item_reference",
    ]


def test_new_ids_differ_along_a_chain():
    ids = {keys(Healing(*pair(""), previous_response_id=parent).after(EMPTY))[0] for parent in "ab"}
    assert len(ids) == 2


def test_a_search_that_upstream_ran_needs_no_call_id():
    hosted = [
        {"type": kind, "call_id": None, "execution": "server"} for kind in ("tool_search_call", "tool_search_output")
    ]
    assert Healing(*pair(""), *hosted).after(EMPTY)[2:] == hosted


def test_a_call_is_not_paired_with_an_output_of_another_type():
    items = Healing(call(call_id=""), result(custom_call(call_id=""))).after(EMPTY)
    assert [item["type"] for item in items] == ["message", "message"]


def test_long_arguments_that_are_cut_off_are_emptied():
    assert Healing(call('{"a":"' + "b" * 300_000)).items[0]["arguments"] == "{}"
