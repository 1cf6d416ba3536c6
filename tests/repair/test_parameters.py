"""Refused parameters, in the wordings of many servers."""

import copy

import pytest

from proxy.repair.cache import TTL_SECONDS, RepairCache
from proxy.repair.diagnosis import Cause
from proxy.repair.parameters import NEUTRAL_INSTRUCTIONS, NEVER_DROPPED
from tests.repair.healing import Healing, api_error, good_turn
from tests.support.script import ask, error_body

HISTORY = good_turn()
SOURCES = "web_search_call.action.sources"
FIELDS = {
    "include": [SOURCES, "reasoning.encrypted_content"],
    "max_output_tokens": 64000,
    "metadata": {"effort": "large"},
    "parallel_tool_calls": True,
    "prompt_cache_key": "thread-1",
    "prompt_cache_retention": "24h",
    "reasoning": {"effort": "xhigh", "summary": "auto"},
    "service_tier": "flex",
    "store": False,
    "stream_options": {"include_usage": True},
    "temperature": 0.2,
    "text": {"format": {"type": "text"}, "verbosity": "low"},
    "tool_choice": "auto",
    "top_p": 1,
    "truncation": "disabled",
    "user": "ada",
}


def at(param, message="No."):
    return 400, error_body(message, param=param)


def pydantic(kind, message, *place, given="x"):
    return 422, {"detail": [{"type": kind, "loc": ["body", *place], "msg": message, "input": given}]}


def changed(fields, name, value):
    fields = copy.deepcopy(fields)
    outer, _, inner = name.partition(".")
    holder = fields[outer] if inner else fields
    holder[inner or outer] = value
    if value is None:
        del holder[inner or outer]
    return fields


def body_with(fields):
    return Healing(*HISTORY, **fields).body


def refused_once(answer, fields=FIELDS, **options):
    healing = Healing(*HISTORY, **fields, **options)
    answers = iter([answer])
    healing.went_on = healing.goes_on(lambda body: next(answers, None))
    return healing


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("temperature", "Unsupported value: 'temperature' does not support 0.2 with this model."),
        ("temperature", "invalid temperature: only 1 is allowed for this model"),
        ("temperature", "When reasoning_effort is set, temperature may not be."),
        ("temperature", "`temperature` and `top_p` cannot both be specified for this model."),
        ("temperature", (502, "Upstream said: Unsupported parameter: temperature")),
        ("top_p", "Argument not supported on this model: topP"),
        ("top_p", "Unknown field top_p. Supported parameters are: temperature, max_output_tokens."),
        ("top_p", (500, "UnsupportedParamsError: openai does not support parameters: ['top_p'], for model=o3")),
        ("prompt_cache_key", pydantic("extra_forbidden", "Extra inputs are not permitted", "prompt_cache_key")),
        ("prompt_cache_key", (400, {"error": "[{'type': 'extra_forbidden', 'loc': ('body', 'prompt_cache_key')}]"})),
        ("prompt_cache_key", (400, [{"error": {"message": 'Unknown name "promptCacheKey": Cannot find field.'}}])),
        ("prompt_cache_retention", (400, {"detail": "Unsupported parameter: prompt_cache_retention"})),
        ("prompt_cache_retention", "不支持的参数: prompt_cache_retention"),
        ("reasoning.summary", at("reasoning.summary", "Your organization must be verified to generate summaries.")),
        ("reasoning.summary", at("reasoning", "Reasoning summaries are not available for this model.")),
        ("reasoning.summary", pydantic("extra_forbidden", "Extra inputs are not permitted", "reasoning", "summary")),
        ("reasoning", "Unrecognized request argument supplied: reasoning"),
        ("reasoning", "'reasoning' is not supported with this model."),
        ("stream_options", "Unknown parameter: 'stream_options.include_usage'."),
        ("stream_options", "unknown field `stream_options`, expected one of `model`, `temperature`"),
        ("text.verbosity", "Unsupported value: 'low' is not supported for verbosity or 'text.verbosity'."),
        ("text.verbosity", f"Error code: 400 - {error_body('Unsupported value.', param='text.verbosity')}"),
        ("truncation", "property 'truncation' is unsupported"),
        ("parallel_tool_calls", "Parallel tool calls are not supported by this model."),
        ("include", "include: Extra inputs are not permitted"),
    ],
)
def test_a_refused_hint_is_dropped_and_nothing_else(name, answer):
    healing = refused_once(answer)
    assert healing.body == body_with(changed(FIELDS, name, None))
    assert healing.pending.repairs == {"unsupported_parameter": 1}


@pytest.mark.parametrize(
    "answer",
    [
        at("include[1]"),
        at("include", "Encrypted content is not supported with this model."),
        "Encrypted content is not supported with this model.",
        "The value 'reasoning.encrypted_content' is not supported.",
    ],
)
def test_one_refused_entry_of_include_costs_no_other(answer):
    assert refused_once(answer).body == body_with(FIELDS | {"include": [SOURCES]})


@pytest.mark.parametrize(
    ("limit", "answer"),
    [
        (4096, "max_tokens is too large: 64000. This model supports at most 4096 completion tokens."),
        (32768, at("max_output_tokens", "Expected a value <= 32768, but got 64000 instead. Request id: 0217")),
        (8192, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
        (32000, "max_tokens: 64000 > 32000, which is the maximum allowed for claude-opus-4-20250514"),
        (40000, "Error code: 400 - invalid params, MaxCompletionTokens must not exceed 40,000 (2013)"),
        (8192, "It has a maxOutputTokens value of 64000 but the range is from 1 (inclusive) to 8193 (exclusive)."),
        (8192, "Invalid input: max_tokens must be at most 8192.0"),
        (999, pydantic("less_than", "Input should be less than 1000", "max_output_tokens", given=64000)),
    ],
)
def test_a_limit_above_the_models_own_is_lowered(limit, answer):
    healing = refused_once(answer)
    assert healing.body == body_with(FIELDS | {"max_output_tokens": limit})
    assert healing.pending.request.max_output_tokens == limit


@pytest.mark.parametrize(
    ("given", "sent", "answer"),
    [
        ("xhigh", "high", at("reasoning.effort", "Supported values are: 'none', 'low', 'medium', and 'high'.")),
        ("minimal", "none", at("reasoning.effort", "Supported values are: 'none', 'low', 'medium', and 'high'.")),
        ("none", "low", "reasoning_effort must be one of low, medium, high"),
        ("medium", "low", "Invalid reasoningEffort. Use one of ['low', 'high', 'max']."),
        ("max", "high", pydantic("literal_error", "Input should be 'low' or 'high'", "reasoning_effort", given="max")),
        ("max", "xhigh", 'level "max" not supported, valid levels: low, medium, high, xhigh'),
        ("xhigh", "high", at("reasoning", "Unsupported value: 'xhigh'. Supported values are: 'low' and 'high'.")),
        ("xhigh", "low", "Reasoning effort 'xhigh' is not supported by o4-mini-high."),
        ("high", "low", "Invalid reasoning effort."),
        ("low", None, "Invalid reasoning effort."),
        ("high", None, "Model grok-4 does not support parameter reasoningEffort."),
    ],
)
def test_an_effort_that_the_model_lacks(given, sent, answer):
    healing = refused_once(answer, changed(FIELDS, "reasoning.effort", given))
    assert healing.body == body_with(changed(FIELDS, "reasoning.effort", sent))
    assert healing.pending.repairs == {"bad_parameter": 1}


@pytest.mark.parametrize(
    "answer",
    [
        "Invalid 'prompt_cache_key': string too long. Expected a string with maximum length 40, but got 71.",
        "promptCacheKey: length must be <= 40",
    ],
)
def test_long_keys_are_hashed_and_stay_distinct(answer):
    keys = {refused_once(answer, {"prompt_cache_key": "k" * 70 + end}).body["prompt_cache_key"] for end in "ab"}
    assert [len(key) for key in keys] == [40, 40]


def test_missing_instructions_are_first_empty_and_then_neutral():
    cache = RepairCache()
    healing = Healing(cache=cache)
    assert healing.goes_on(lambda body: not body.get("instructions") and "Instructions are required")
    assert [body.get("instructions") for body in healing.sent] == [None, "", NEUTRAL_INSTRUCTIONS]
    assert Healing(ask("Another session."), cache=cache).body["instructions"] == NEUTRAL_INSTRUCTIONS
    assert not Healing(cache=cache, instructions="Be brief.").pending.changed


def test_a_null_says_nothing_and_is_dropped():
    assert "user" not in refused_once(at("user"), {"user": None}).body


NEEDS_LEAVE = [
    ("max_output_tokens", 64000, "Unsupported parameter: max_output_tokens"),
    ("max_output_tokens", 5, at("max_output_tokens", "Expected a value >= 16, but got 5 instead.")),
    ("metadata", {"job": "a"}, "Unsupported parameter: metadata"),
    ("parallel_tool_calls", False, "parallel_tool_calls is not supported"),
    ("prompt_cache_retention", "in_memory", at("prompt_cache_retention")),
    ("service_tier", "flex", "Invalid service_tier argument"),
    ("truncation", "auto", "Unsupported parameter: 'truncation'"),
    ("user", "ada", "Unknown parameter: 'user'."),
    ("temperature", 3, "Invalid 'temperature': decimal above maximum value."),
    ("reasoning.effort", "xhign", at("reasoning.effort", "Supported values are: 'low', 'high', and 'xhigh'.")),
    ("reasoning.effort", "medium", at("reasoning.effort", "Supported values are: 'high'.")),
    ("reasoning.summary", "atuo", at("reasoning.summary")),
    ("include", ["reasoning.encripted_content"], at("include[0]")),
]


@pytest.mark.parametrize(("name", "value", "answer"), NEEDS_LEAVE)
def test_a_choice_or_a_misspelt_value_is_the_users_to_see(name, value, answer):
    healing = refused_once(answer, changed(FIELDS, name, value))
    assert not healing.went_on
    assert not healing.pending.changed
    assert healing.diagnosis.may_drop == (name,)


@pytest.mark.parametrize(("name", "value", "answer"), NEEDS_LEAVE)
def test_may_drop_allows_it(name, value, answer):
    healing = refused_once(answer, changed(FIELDS, name, value), may_drop=(name.upper(),))
    assert healing.body == body_with(changed(FIELDS, name, None))
    assert healing.pending.repairs == {"dropped_parameter": 1}


def test_a_member_may_be_named_without_its_object():
    fields = {"prompt_cache_options": {"prewarm": True, "ttl": "30m"}}
    healing = refused_once("Unknown parameter: 'prompt_cache_options.prewarm'.", fields, may_drop=("prewarm",))
    assert healing.body["prompt_cache_options"] == {"ttl": "30m"}


def test_the_setting_to_paste_keeps_what_it_names_already():
    assert refused_once(at("user"), may_drop=("metadata",)).diagnosis.may_drop == ("metadata", "user")


@pytest.mark.parametrize("name", ["store", "stream", "tool_choice", "text.format", "text", "model"])
def test_some_fields_are_never_dropped(name):
    healing = refused_once(at(name, f"Unsupported parameter: '{name}'"), may_drop=(*NEVER_DROPPED, "text", "format"))
    assert not healing.pending.changed
    assert healing.diagnosis.cause is Cause.LASTING
    assert healing.diagnosis.may_drop == ()


@pytest.mark.parametrize(
    "answer",
    [
        "'max_tokens' is too large: 64000. This model's maximum context length is 32768 tokens.",
        "`inputs` tokens + `max_new_tokens` must be <= 8193.",
        (402, "You requested max_tokens 64000, but can only afford up to 1200."),
        (429, "Too many requests with this prompt_cache_key."),
        (500, "The server had an error while sampling at this temperature. It is not your fault."),
        "Upstream request failed, and cannot be retried (model=a, temperature=0.2).",
        "Invalid request: {'model': 'a', 'top_p': 1}",
        "Item of type 'reasoning' is not supported.",
        "reasoning `encrypted_content` was not issued to this caller",
        "Messages must include a 'user' role.",
        "Unknown parameter: 'input[9].metadata'.",
    ],
)
def test_an_error_that_does_not_blame_a_parameter_costs_none(answer):
    healing = Healing(*HISTORY, **FIELDS, may_drop=("user", "metadata"))
    healing.pending.heal(api_error(answer))
    assert healing.body == body_with(FIELDS)


@pytest.mark.parametrize(
    ("name", "other_value"), [("max_output_tokens", 100), ("reasoning.effort", "low"), ("truncation", "auto")]
)
def test_a_repair_is_remembered_for_the_refused_value_and_for_an_hour(name, other_value):
    now = 0
    cache = RepairCache(timer=lambda: now)
    healed = refused_once(at(name, "It must be at most 4096, or 'high'."), cache=cache).body
    other_session = {"prompt_cache_key": "thread-2"}
    assert Healing(cache=cache, **FIELDS | other_session).body == healed | other_session | {"input": [ask()]}
    assert not Healing(cache=cache, **changed(FIELDS, name, other_value)).pending.changed
    now = TTL_SECONDS + 1
    assert not Healing(cache=cache, **FIELDS).pending.changed


def test_what_one_may_drop_allowed_is_not_remembered_for_another():
    cache = RepairCache()
    assert refused_once(at("user"), cache=cache, may_drop=("user",)).went_on
    assert not Healing(cache=cache, **FIELDS).pending.changed
