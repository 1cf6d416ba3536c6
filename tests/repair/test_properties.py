"""What holds of every repair, on seeded requests and refusals."""

import json
import random
from collections import Counter

from openai.types.responses import ResponseInputItemParam, ToolParam
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

from tests.fuzz.repair_target import repair
from tests.repair.healing import Healing, good_turn, png, words
from tests.support.script import ask, call, custom_call, result, say, search, think

REQUEST, ITEM, TOOL = map(TypeAdapter, (ResponseCreateParamsStreaming, ResponseInputItemParam, ToolParam))
SCHEMA = {"properties": {"to": {"type": "string", "pattern": "(?!a)", "format": "email"}, "cc": {"type": "array"}}}
FIELDS = {
    "include": ["reasoning.encrypted_content", "web_search_call.results"],
    "max_output_tokens": 64000,
    "metadata": {"job": "a"},
    "prompt_cache_key": "k" * 70,
    "reasoning": {"effort": "xhigh", "summary": "auto"},
    "temperature": 0.5,
    "text": {"verbosity": "low"},
    "tools": [
        {"type": "function", "name": "mail", "strict": True, "parameters": {"anyOf": [SCHEMA, {"type": "null"}]}},
        {"type": "web_search"},
    ],
}
REFUSALS = [
    "Unsupported parameter: 'include[1]'",
    "max_tokens must be at most 4096",
    "Unsupported parameter: metadata",
    "prompt_cache_key is too long",
    "Invalid reasoning effort.",
    "Unsupported parameter: 'reasoning.summary'",
    "Unsupported parameter: 'temperature'",
    "verbosity is not supported",
    "Instructions are required",
    "Invalid JSON schema: regex lookaround is not supported.",
    "Invalid schema for function 'mail': 'email' is not a valid format.",
    "Invalid schema for function 'mail': the root must be an object.",
    "Invalid schema for function 'mail': array schema missing items.",
    "Invalid schema for function 'mail': 'additionalProperties' is required to be supplied.",
    "Tool type web_search is not supported.",
    "Invalid input",
    "Unexpected message role.",
    "An item lacks its status.",
    "Roles must alternate.",
    "Invalid signature.",
    "The image is too large.",
]


def test_every_repair_keeps_what_was_said_and_the_tools_and_is_repeated_alike():
    chance = random.Random(1)
    for _ in range(120):
        repair(chance.randbytes(300))


def valid_history(chance):
    picture = png(chance.randint(1, 99)) | {"detail": "auto"}
    made, custom = call(), custom_call()
    del custom["status"]
    turns = [
        good_turn(),
        [{"role": "developer", "content": "Be brief."}, {"role": "assistant", "content": "I will."}],
        [ask([words("Look."), picture]), think(), say()],
        [think(), made, result(made, [words("A chart."), picture])],
        [custom, result(custom)],
        [think(), search() | {"action": {"type": "search", "query": "rain"}}, say()],
        [{"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": "AAAA"}],
        [{"type": "compaction", "encrypted_content": "summary"}],
    ]
    return [*(item for turn in chance.sample(turns, 4) for item in turn), ask()]


def unfolded(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {name: unfolded(inner) for name, inner in value.items()}
    return value if isinstance(value, str) or not hasattr(value, "__iter__") else [unfolded(each) for each in value]


def check_types(body, checked):
    """What validating leaves out, such as a field that the type lacks, shows as a difference."""
    parameters = body | {"input": "", "tools": []}
    pieces = [(REQUEST, parameters), *((TOOL, tool) for tool in body["tools"]), *((ITEM, it) for it in body["input"])]
    for adapter, piece in pieces:
        if (spelt := json.dumps(piece)) not in checked:
            assert unfolded(adapter.validate_python(piece)) == piece
            checked.add(spelt)


def test_a_valid_request_stays_valid_for_openais_own_types():
    chance, checked, made = random.Random(1), set(), Counter()
    for _ in range(40):
        healing = Healing(*valid_history(chance), **FIELDS, may_drop=("metadata", "strict", "web_search"))
        for message in chance.sample(REFUSALS, 4):
            refusals = iter([message] * chance.randint(1, 16))
            healing.goes_on(lambda body, refusals=refusals: next(refusals, None))
            made.update([*healing.pending.repairs, *healing.pending.simplified])
            for body in healing.sent:
                check_types(body, checked)
    assert made.keys() >= {"unsupported_parameter", "bad_parameter", "bad_tool", "dropped_tool", "other_spelling"}
