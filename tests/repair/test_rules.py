import json
from pathlib import Path

import pytest

from proxy.record.words import REPAIRS, SIMPLIFICATIONS
from proxy.repair.mender import MAX_HEAL_ROUNDS
from proxy.repair.pending import PendingRequest
from proxy.repair.rules import RULES
from proxy.repair.simplify import steps
from proxy.wire.errors import ApiError
from proxy.wire.request import Request
from tests.repair.healing import (
    SHAPES,
    Healing,
    bad_name,
    duplicate,
    foreign_id,
    no_id,
    quoted,
    stranded,
    too_long,
    undecryptable,
    unknown,
    unled,
)
from tests.support.script import ask, call, custom_call, result, say, think

STEP_NAMES = {"drop_images", *(step.name for step in vars(steps).values() if isinstance(step, steps.Step))}
TOKEN = "<¦channel¦>".replace("¦", "|")
R, M, C = think(), say(), call()
NAMESAKE, REFERENCE = say("Other words.") | {"id": M["id"]}, {"type": "item_reference", "id": "rs_gone"}
CASES = [
    ("stranded_reasoning", [R, ask()], stranded(R), [ask()]),
    ("stranded_reasoning", [REFERENCE, M], stranded(REFERENCE), [no_id(M)]),
    ("missing_reasoning", [C, result(C)], unled(C), [no_id(C), result(C)]),
    ("duplicate_item", [M, ask(), M], duplicate(M), [M, ask()]),
    ("duplicate_item", [M, NAMESAKE], duplicate(M), [M, no_id(NAMESAKE)]),
    ("duplicate_item", [C, result(C), C, result(C)], duplicate(C), [C, result(C)]),
    ("duplicate_item", [M], duplicate(M), [no_id(M)]),
    ("unknown_item", [R, M], unknown(R), [no_id(M)]),
    ("unknown_item", [REFERENCE, ask()], unknown(REFERENCE), [ask()]),
    ("unknown_item", [M], unknown(M), [no_id(M)]),
    ("bad_encrypted_content", [R, M, think(id="rs_2")], undecryptable(R), [no_id(M), think(id="rs_2")]),
    ("bad_encrypted_content", [R, ask(), think()], "The encrypted content gAAA...Zg== could not be verified.", [ask()]),
    ("bad_id", [ask(), M], foreign_id(1), [ask(), no_id(M)]),
    ("bad_id", [R, M], foreign_id(0, "rs"), [no_id(M)]),
    ("bad_name", [C | {"name": "a.b c"}, result(C)], bad_name(0), [C | {"name": "a_b_c"}, result(C)]),
    ("cut_arguments", [C | {"arguments": "{"}, result(C)], "Unterminated string", [C | {"arguments": "{}"}, result(C)]),
    ("control_tokens", [ask(f"{TOKEN}x <|y|>")], "Request blocked.", [ask("<¦channel¦>x <|y|>")]),
]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("name", "history", "message", "healed"), CASES, ids=[case[0] for case in CASES])
def test_a_refusal_is_healed_however_it_is_wrapped(name, history, message, healed, shape):
    healing = Healing(*history)
    assert healing.after(message, shape=shape) == healed
    assert list(healing.pending.repairs) == [name]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("words", "output_type"),
    [
        ("function", "function_call_output"),
        ("apply patch", "apply_patch_call_output"),
        ("tool search", "tool_search_output"),
    ],
)
def test_a_call_held_upstream_is_answered_first_in_input(words, output_type, shape):
    healing = Healing(input="Go on.", previous_response_id="resp_1")
    output, said = healing.after(f"No tool output found for {words} call call_a|b.", shape=shape)
    assert output["type"] == output_type
    assert output["call_id"] == "call_a|b"
    assert said == {"type": "message", "role": "user", "content": "Go on."}


def test_a_call_that_was_left_alone_is_answered_in_place_once_upstream_asks():
    hosted_maybe = custom_call()
    healing, message = Healing(hosted_maybe, M), f"No tool output found for custom tool call {hosted_maybe['call_id']}."
    assert [item["type"] for item in healing.after(message)] == [
        "custom_tool_call",
        "custom_tool_call_output",
        "message",
    ]
    assert healing.after(message) is None


def test_approvals_held_upstream_are_declined():
    items = Healing(conversation="c").after("The following MCP approval requests do not have an approval: r_1, r_2")
    assert {(item["approval_request_id"], item["approve"]) for item in items[:2]} == {("r_1", False), ("r_2", False)}


def test_an_output_that_upstream_has_no_call_for_is_quoted():
    message = f"No tool call found for function call output with call_id {C['call_id']}."
    (quote,) = Healing(result(C, "42"), conversation="c").after(message)
    assert quote["role"] == "user"
    assert quoted(quote) == "42"


def test_a_twin_held_upstream_is_dropped():
    assert Healing(M, ask(), conversation="c").after(duplicate(M)) == [ask()]


def test_long_call_ids_are_hashed_alike_on_both_sides_and_stay_distinct():
    calls = [call(call_id="x" * 70 + end) for end in "abc"]
    healing = Healing(*[item for each in calls for item in (each, result(each))])
    keys = [item["call_id"] for item in healing.after(too_long("input[0].call_id", 64))]
    assert keys[::2] == keys[1::2]
    assert len(set(keys)) == 3
    assert max(map(len, keys)) <= 64


@pytest.mark.parametrize(
    ("make", "refuse"),
    [
        (lambda n: think(), lambda item, position: stranded(item)),
        (lambda n: say(), lambda item, position: unled(item)),
        (lambda n: think(), lambda item, position: unknown(item)),
        (lambda n: say(), lambda item, position: unknown(item)),
        (lambda n: think(), lambda item, position: undecryptable(item)),
        (lambda n: say(), lambda item, position: f"Invalid 'input[{position}].id'."),
    ],
)
def test_the_second_firing_mends_every_item_that_could_be_next(make, refuse):
    damaged = [make(n) for n in range(50)]
    healing = Healing(*damaged)
    items = healing.after(refuse(damaged[0], 0))
    assert items[-49:] == damaged[1:]
    items = healing.after(refuse(damaged[1], items.index(damaged[1])))
    assert items == [no_id(item) for item in damaged if item["type"] == "message"]


def test_all_twins_are_separated_at_once():
    messages = [say(str(n)) for n in range(5)]
    assert Healing(*messages, *messages).after(duplicate(messages[0])) == messages


def test_an_input_that_must_be_a_list_becomes_one():
    assert Healing(input="Hello.").after("Input must be a list") == [ask("Hello.")]


def test_tools_become_text_when_a_request_without_tools_is_refused_for_them():
    history, message = (C, result(C)), "toolConfig must be defined when using toolUse blocks"
    assert Healing(*history).after(message) is None
    assert [item["role"] for item in Healing(*history, tools=[]).after(message)] == ["assistant", "user"]


def test_control_tokens_are_escaped_in_tool_descriptions_and_instructions_too():
    healing = Healing(input=TOKEN, instructions=TOKEN, tools=[{"description": TOKEN}])
    assert healing.after("invalid_prompt") == "<¦channel¦>"
    assert TOKEN.encode() not in healing.pending.body


BROKEN = [C | {"arguments": '{"a":'}, result(C)]


@pytest.mark.parametrize(
    ("history", "message", "status"),
    [
        ([{"type": "item_reference", "id": "msg_gone"}], "Item with id 'msg_gone' not found.", 404),
        ([{"type": "compaction", "id": "cmp_1", "encrypted_content": "x"}, R], undecryptable({"id": "cmp_1"}), 400),
        ([{"type": "compaction", "id": "cmp_1", "encrypted_content": "x"}], "invalid_encrypted_content", 400),
        ([ask()], "Unsupported parameter: 'max_output_tokens' is not supported with this model.", 400),
        ([ask()], "Invalid 'temperature': decimal above maximum value.", 400),
        ([ask()], foreign_id(9), 400),
        (BROKEN, "Previous response with id 'resp_1' not found.", 400),
        (BROKEN, "invalid_prompt: flagged", 400),
        (BROKEN, "Out of memory", 500),
        (BROKEN, "Incorrect API key", 401),
    ],
)
def test_what_no_rule_mends_is_left(history, message, status):
    healing = Healing(*history, temperature=3, max_output_tokens=5)
    assert healing.after(message, status) is None
    assert not healing.pending.changed


def test_a_500_about_arguments_is_healed():
    assert Healing(*BROKEN).after("Failed to parse tool call arguments as JSON", 500)[0]["arguments"] == "{}"


def test_healing_has_a_last_round():
    healing = Healing(conversation="c")
    rounds = [healing.after(f"No tool output found for function call call_{n}.") for n in range(MAX_HEAL_ROUNDS + 1)]
    assert [items is not None for items in rounds] == [True] * MAX_HEAL_ROUNDS + [False]


def test_every_heal_can_be_told_in_words():
    assert {heal.name for heal in RULES} <= set(REPAIRS)


def test_every_step_can_be_told_in_words():
    assert set(SIMPLIFICATIONS) >= STEP_NAMES


@pytest.mark.parametrize("message", ["cyber_policy: this tool use was flagged", "invalid_prompt: no tools are defined"])
def test_nothing_is_guessed_on_a_policy_refusal(message):
    assert Healing(*BROKEN, tools=[]).after(message) is None


def test_widening_keeps_the_id_that_reasoning_leads_to():
    first, second, loose, led = say(), say(), say(), say()
    healing = Healing(first, ask(), second, ask(), loose, ask(), R, led)
    healing.after(unled(first))
    assert healing.after(unled(second))[-4:] == [no_id(loose), ask(), R, led]


def test_widening_keeps_reasoning_that_needs_no_stored_copy():
    bare = [think(encrypted_content=None) for _ in range(3)]
    healing = Healing(*[item for each in bare for item in (each, ask())], R, M)
    healing.after(unknown(bare[0]))
    assert healing.after(unknown(bare[1])) == [ask(), ask(), ask(), R, M]


def test_the_firing_of_one_rule_does_not_widen_another():
    lost, foreign = think(), think()
    healing = Healing(lost, ask(), foreign, ask(), R, M)
    healing.after(stranded(lost))
    assert healing.after(undecryptable(foreign)) == [ask(), ask(), R, M]


def test_the_manual_has_every_heal_and_step():
    manual = (Path(__file__).parents[2] / "docs" / "repairs.md").read_text()
    assert [heal.name for heal in RULES if f"| `{heal.name}` |" not in manual] == []
    assert [name for name in STEP_NAMES if f"| `{name}` |" not in manual] == []


@pytest.mark.parametrize(
    ("message", "is_about_undeclared_tools"),
    [
        ("The toolConfig field must be defined when using toolUse and toolResult content blocks.", True),
        ("Anthropic doesn't support tool calling without `tools=` param specified.", True),
        ("Messages with role 'tool' require the 'tools' parameter.", True),
        ("Tool 'save_note' not found in request.tools", True),
        ("The history has function calls, but no tools were provided.", True),
        ("Invalid value for 'max_tool_calls': must be at least 1.", False),
        ("Tool choice 'required' must be specified with 'tools' parameter.", False),
        ("tool_choice requires tools to be set", False),
        pytest.param("No tool output found for tool call " + C["call_id"], False, id="no-output"),
        ("This model does not support parallel tool calls.", False),
        ("'tools' must be an array", False),
    ],
)
def test_tools_become_text_only_for_a_refusal_that_is_about_them(message, is_about_undeclared_tools):
    healing = Healing(C, result(C), tools=[])
    healing.after(message)
    assert ("tools_as_text" in healing.pending.repairs) == is_about_undeclared_tools


def test_a_context_overflow_passes_whatever_else_could_be_mended():
    assert Healing(*BROKEN).after("Your input exceeds the context window of this model.") is None


def test_control_tokens_are_found_behind_escapes_but_not_behind_a_backslash():
    escaped = TOKEN.replace("<", "\\u003c").replace(">", "\\u003e")
    body = '{"input":[{"role":"user","content":"%s \\%s"}]}' % (escaped, escaped)  # noqa: UP031
    pending = PendingRequest(Request(body.encode()))
    assert pending.heal(ApiError.from_http(400, b"Request blocked."))
    assert json.loads(pending.body)["input"][0]["content"] == "<¦channel¦> \\u003c|channel|>"


@pytest.mark.parametrize("message", ["Invalid body: failed to parse JSON value.", "no low surrogate in string"])
def test_half_a_character_is_replaced_everywhere_but_in_tools(message):
    tools = [{"description": "\ud83d"}]
    healing = Healing(ask("a\ud83d \\ud83d 😀\ude00"), instructions="\udc00", tools=tools)
    assert healing.after(message) == [ask("a\ufffd \\ud83d 😀\ufffd")]
    assert [json.loads(healing.pending.body)[name] for name in ("instructions", "tools")] == ["\ufffd", tools]


def test_a_whole_item_outlives_a_reference_that_is_its_twin():
    assert Healing({"type": "item_reference", "id": M["id"]}, ask(), M).after(duplicate(M)) == [M, ask()]


@pytest.mark.parametrize("half", [b"\\ud83d", b"\\uDE00", b"\xed\xa0\xbd"])
def test_either_half_alone_is_replaced_however_it_is_spelt(half):
    pending = PendingRequest(Request(b'{"input":[{"role":"user","content":"a%s"}]}' % half))
    assert pending.heal(ApiError.from_http(400, b"Invalid JSON"))
    assert json.loads(pending.body)["input"][0]["content"] == "a\ufffd"
