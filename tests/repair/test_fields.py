import json

import pytest

from proxy.repair import wording
from tests.repair.healing import SHAPES, Healing, bad_name, first, foreign_id, image, no_id, too_long, without, words
from tests.support.script import ask, call, custom_call, result, say, search, think

R, M, C = think(), say(), call()
OUT = result(C)
FIND = {"type": "tool_search_call", "call_id": "c", "execution": "client"}
FOUND = {"type": "tool_search_output", "call_id": "c", "tools": []}
SEARCH = search() | {"action": {"type": "search", "query": "rain"}}


def said(*parts):
    return M | {"content": list(parts)}


def wrong_type(place):
    return f"Invalid type for '{place}': expected one thing, but got another instead."


@pytest.mark.parametrize(
    ("message", "param"),
    [
        ("Unknown parameter: 'input[1].status'.", None),
        ("Unknown parameter.", "input[1].status"),
        ("Unknown parameter: 'input[0].role'.", "input[1].status"),
        ("Unsupported parameter: input.1.status", None),
        ("body.input.1.reasoning.status: Extra inputs are not permitted", None),
        ("[{'type': 'extra_forbidden', 'loc': ('body', 'input', 1, 'status')}]", None),
        ('[{"loc": ["body", "input", 1, "status"], "msg": "extra fields not permitted"}]', None),
        ("Failed to deserialize: input[1]: unknown field `status`, expected one of `id`", None),
        ("'input.1' : property 'status' is unsupported", None),
        ("Additional properties are not allowed ('status' was unexpected) at /input/1", None),
    ],
)
@pytest.mark.parametrize("status", [400, 404, 422, 500])
def test_a_place_is_read_however_it_is_spelt(message, param, status):
    healing = Healing(ask(), R | {"status": None}, M, ask(), think(id="rs_2", status="completed"))
    assert healing.after(message, status, param=param) == [ask(), R, M, ask(), think(id="rs_2")]


CASES = {
    "unknown_field": [
        (
            [ask([words("a") | {"cache": 1}, image() | {"cache": 1}])],
            "Unknown parameter: 'input[0].content[0].cache'.",
            [ask([words("a"), image() | {"cache": 1}])],
        ),
        (
            [M | {"phase": "x"}, ask() | {"phase": "x"}],
            "Unknown parameter: 'input[0].phase'",
            [M, ask() | {"phase": "x"}],
        ),
        ([C | {"role": "assistant"}, OUT], "Unknown parameter: 'input[0].role'.", [C, OUT]),
        ([C | {"content": []}, OUT], "Unknown parameter: 'input[0].content'.", [C, OUT]),
        ([C, OUT | {"name": "a"}], "Unknown parameter: 'input[1].name'.", [C, OUT]),
        (
            [SEARCH | {"action": SEARCH["action"] | {"sources": [1]}}],
            "Unknown parameter: 'input[0].action.sources'.",
            [SEARCH],
        ),
        ([M | {"phase": "x"}], 'json: unknown field "phase"', [M]),
        (
            [C | {"namespace": None}, C | {"namespace": "a"}, OUT],
            wrong_type("input[0].namespace"),
            [C, C | {"namespace": "a"}, OUT],
        ),
        (
            [M | {"status": "done"}, M],
            "input[0].status: Invalid value: 'done'. Supported values are: 'completed'.",
            [without(M, "status"), M],
        ),
    ],
    "missing_field": [
        ([C, without(OUT, "output")], "Missing required parameter: 'input[1].output'.", [C, result(C, "")]),
        ([C, without(OUT, "output"), M], "missing field `output` at line 1", [C, result(C, ""), M]),
        ([without(R, "summary"), M], "input.0.summary: Field required", [R | {"summary": []}, M]),
        (
            [without(C, "arguments"), OUT],
            "'arguments' is a required property - 'input.0'",
            [C | {"arguments": "{}"}, OUT],
        ),
        ([FIND, without(FOUND, "tools")], "Missing required parameter: 'input[1].tools'.", [FIND, FOUND]),
        (
            [said({"type": "output_text", "text": "a"})],
            "Missing required parameter: 'input[0].content[0].annotations'.",
            [said(words("a", "output_text"))],
        ),
        ([SEARCH | {"action": {"query": "rain"}}], "Missing required parameter: 'input[0].action.type'.", [SEARCH]),
        ([M | {"content": None}], wrong_type("input[0].content"), [M | {"content": ""}]),
    ],
    "wrong_part": [
        (
            [said(words("a")), ask([words("b")])],
            "input[0].content[0]: Invalid value: 'input_text'.",
            [said(words("a", "output_text")), ask([words("b")])],
        ),
        (
            [said(words("a"))],
            "Invalid value: 'input_text'. Supported values are: 'output_text' and 'refusal'.",
            [said(words("a", "output_text"))],
        ),
        (
            [said(words("a", "output_text"))],
            "input[0].content[0]: Invalid value: 'output_text'. Supported values: 'text'",
            [said(words("a", "text"))],
        ),
        (
            [C, result(C, [words("a", "output_text"), image()])],
            "input[1].output[0]: Invalid value: 'output_text'.",
            [C, result(C, [words("a"), image()])],
        ),
        (
            [ask([words("a", "text"), {"type": "image_url", "image_url": {"url": "u"}}])],
            "Invalid value: 'text'.",
            [ask([words("a"), image("u") | {"detail": "auto"}])],
        ),
        ([ask([{"type": "refusal", "refusal": "No."}])], "Invalid value at input[0].content[0]", [ask([words("No.")])]),
        ([C, result(C, {"a": "\n"})], wrong_type("input[1].output"), [C, result(C, '{"a":"\\n"}')]),
        (
            [FIND | {"arguments": '{"a":1}'}, FOUND],
            wrong_type("input[0].arguments"),
            [FIND | {"arguments": {"a": 1}}, FOUND],
        ),
        (
            [ask([image() | {"image_url": {"url": "u"}}])],
            wrong_type("input[0].content[0].image_url"),
            [ask([image("u")])],
        ),
        (
            [R | {"content": [words("Hm.", "reasoning_text")]}, M],
            "Invalid 'input[0].content': array too long.",
            [no_id(M)],
        ),
        ([think(encrypted_content=None), M], "Missing required parameter: 'input[0].encrypted_content'.", [no_id(M)]),
    ],
    "bad_id": [
        ([M | {"id": ""}, R | {"id": None}, M], "Invalid 'input[0].id': ''", [no_id(M), no_id(M)]),
        ([M | {"id": "msg_" + "a" * 70}, M], too_long("input[0].id", 64), [no_id(M), M]),
        ([M | {"id": "msg_a:b"}, M], "Invalid 'input[0].id'. Expected an ID that contains letters.", [no_id(M), M]),
        ([M | {"id": "a"}, C | {"id": "b"}, OUT, M], foreign_id(0), [no_id(M), no_id(C), OUT, M]),
    ],
    "bad_name": [
        (
            [C | {"name": "a" * 129}, C | {"name": "b" * 128}, OUT],
            too_long("input[0].name", 128),
            [C | {"name": "a" * 64}, C | {"name": "b" * 128}, OUT],
        ),
        (
            [C | {"name": "a.b"}, OUT, ask() | {"name": "a.b"}],
            bad_name(0),
            [C | {"name": "a_b"}, OUT, ask() | {"name": "a.b"}],
        ),
    ],
    "too_long": [
        (
            [FIND | {"arguments": {"a": [{"b" * 257: 1}]}}, FOUND],
            "Invalid property name in 'input[0].arguments': too long.",
            [FIND | {"arguments": {"note": wording.LOST_ARGUMENTS}}, FOUND],
        ),
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("name", "history", "message", "healed"), [(name, *c) for name in CASES for c in CASES[name]])
def test_a_field_is_mended(name, history, message, healed, shape):
    healing = Healing(*history)
    assert healing.after(message, shape=shape) == healed
    assert list(healing.pending.repairs) == [name]


@pytest.mark.parametrize(
    ("history", "message"),
    [
        ([ask()], "Unknown parameter: 'input[0].content'."),
        ([ask()], "Unknown parameter: 'input[0].role'."),
        ([ask("")], "Invalid value: 'input_text' at input[0].content."),
        ([M | {"tool_calls": [{"id": "a"}]}], "Unknown parameter: 'input[0].tool_calls'."),
        ([C, OUT], "Unknown parameter: 'input[0].call_id'."),
        ([C, OUT], "Unknown parameter: 'input[1].output'."),
        ([M | {"stream": True}], "Unknown parameter: 'stream'."),
        ([M], "Invalid 'input[0].content': array too long. Expected an array with maximum length 0."),
        ([M], "Something is wrong with input[0] (request id: 7)"),
        ([{"type": "apply_patch_call_output"}], "Missing required parameter: 'input[0].status'."),
        ([ask("a" * 999)], too_long("input[0].content", 500)),
        ([ask([words("a" * 999)])], too_long("input[0].content[0].text", 500)),
        ([M | {"status": None}], "Unknown parameter: 'input[7].status'."),
    ],
)
def test_what_was_said_and_what_is_unknown_are_left(history, message):
    assert Healing(*history).after(message) is None


@pytest.mark.parametrize("size", [6_000, 600_000])
@pytest.mark.parametrize("letter", ["a", "é", "😀", "\\"])
def test_a_long_output_keeps_its_head_and_tail(size, letter):
    other, fits = call(), result(custom := custom_call(), letter * 4000)
    long = "head" + letter * size + "tail"
    healing = Healing(C, result(C, long), other, result(other, "b" * 4001), custom, fits)
    items = healing.after(too_long("input[1].output", 4000))
    assert items[1]["output"].replace(wording.LOST_MIDDLE, "|").startswith("head" + letter * 200)
    assert items[1]["output"][-5:] == letter + "tail"
    assert wording.LOST_MIDDLE in items[1]["output"]
    assert len(items[1]["output"]) < 2000
    assert len(items[3]["output"]) < 2000
    assert items[5] == fits


@pytest.mark.parametrize("message", ["input[1].output is too long", "input[1].output exceeds the limit of 1 MB"])
def test_an_output_is_cut_far_below_any_limit(message):
    assert len(Healing(C, result(C, "a" * 3_000_000)).after(message)[1]["output"]) < 40_000


def test_long_text_in_a_part_or_in_a_quoted_output_is_cut_too():
    parts = [words("a" * 999), image()]
    cut, kept = Healing(C, result(C, parts)).after(too_long("input[1].output[0].text", 500))[1]["output"]
    assert len(cut["text"]) < 250
    assert kept == image()
    (quote,) = Healing(result(C, parts)).after(too_long("input[0].content[1].text", 500))
    assert quote["content"][1:-1] == [cut, kept]


def test_long_arguments_give_way_to_a_note():
    custom = custom_call("a" * 999)
    healing = Healing(call("{" + " " * 999, call_id=C["call_id"]), OUT, custom, result(custom))
    assert json.loads(healing.after(too_long("input[0].arguments", 500))[0]["arguments"])["note"]
    assert healing.after(too_long("input[2].input", 500))[2]["input"] == wording.LOST_ARGUMENTS


def test_unfit_reasoning_widens_to_its_like_only():
    foreign = [think(content=[words("Hm.", "reasoning_text")]) for _ in range(9)]
    healing = Healing(*foreign, ask(), R, M)
    for _ in range(2):
        items = healing.after("Invalid 'input[0].content': array too long.")
    assert items == [ask(), R, M]


def test_an_id_is_kept_unless_it_has_the_fault_that_is_named():
    odd = think(id="rs_a+b=")
    assert Healing(M | {"id": "a"}, odd).after(foreign_id(0)) == [no_id(M), odd]


def test_an_id_inside_a_part_is_not_the_items():
    items = Healing(said(words("a", "output_text") | {"id": "b"})).after("Invalid 'input[0].content[0].id'.")
    assert items is None


def test_outputs_over_a_limit_that_is_not_stated_cost_few_uploads():
    calls = [call() for _ in range(40)]
    healing = Healing(*calls, *[result(each, "a" * (9000 - n)) for n, each in enumerate(calls)])
    refuse = first(lambda item, at: len(item.get("output", "")) > 5000 and f"input[{at}].output is too long")
    assert healing.uploads_until_accepted(refuse) == 3


def test_reasoning_is_dropped_rather_than_cut():
    long = think(summary=[words("a" * 999, "summary_text")])
    assert Healing(long, ask()).after(too_long("input[0].summary[0].text", 500)) == [ask()]


def test_an_image_of_a_foreign_type_is_not_spelt_out_as_text():
    foreign = {"type": "image", "source": {"data": "AAAA"}}
    items = Healing(C, result(C, [foreign])).after("input[1].output[0]: Invalid value: 'image'.")
    assert items[1]["output"] == [words(wording.LOST_IMAGE)]


def test_only_parts_of_the_role_that_is_named_are_retyped():
    other = ask([words("b", "text")])
    assert Healing(said(words("a")), other).after("input[0].content[0]: Invalid value: 'input_text'.")[1] == other


def test_an_unfit_hosted_call_is_quoted_and_then_all_of_its_type():
    drawn = [{"type": "image_generation_call", "result": "AAAA", "prompt": "a cat"} for _ in range(3)]
    healing = Healing(*drawn, SEARCH)
    assert healing.after("Invalid 'input[0].prompt'.")[1:] == [*drawn[1:], SEARCH]
    items = healing.after("Invalid 'input[1].prompt'.")
    assert json.dumps(items).count("a cat") == 3
    assert json.dumps(items).count("data:image/png;base64,AAAA") == 3
    assert items[3] == SEARCH


def test_a_hosted_call_that_answers_an_approval_stays():
    history = {"type": "mcp_approval_request", "id": "r"}, {"type": "mcp_call", "approval_request_id": "r"}
    assert Healing(*history).after("Invalid 'input[1].error'.") is None


def test_a_place_is_healed_whatever_a_gateway_makes_of_the_status_and_code():
    assert Healing(M | {"content_filters": []}).after("Unknown parameter: 'input[0].content_filters'.", 502) == [M]
    assert Healing(M | {"id": "a"}).after(f"invalid_prompt: {foreign_id(0)}") == [no_id(M)]


def test_a_long_patch_gives_way_to_a_note():
    patch = {"type": "apply_patch_call", "call_id": "c", "operation": {"path": "a", "diff": "+" * 999}}
    items = Healing(patch).after(too_long("input[0].operation.diff", 500))
    assert items[0]["operation"] == {"path": "a", "diff": wording.LOST_ARGUMENTS}
