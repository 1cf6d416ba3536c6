"""What a turn makes of an error, in the wordings of many servers."""

import pytest

from proxy.repair import draft
from proxy.repair.diagnosis import Cause, Diagnosis
from proxy.wire.errors import ApiError
from tests.repair.healing import Healing, api_error, good_turn, image
from tests.support.script import HALF_ARGUMENTS, ask, call, error_body, error_event, result, say

ECHO = "{'loc': ('body', 'input', 'str'), 'msg': 'Input should be a string', 'input': [{'text': 'API key policy'}]}"


def wrapped(raw):
    return 400, {"error": {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}}


def coded(code, message="No.", param=None):
    return 400, error_body(message, code, param)


def pending_of(*history):
    fields = {"text": {"verbosity": "low"}, "reasoning": {}, "prompt_cache_retention": "24h", "top_logprobs": 1}
    return Healing(*history or good_turn(), **fields).pending


def starts(answer, *history):
    return pending_of(*history).diagnose(api_error(answer)).is_worth_a_search


def cause_of(answer):
    return pending_of().diagnose(api_error(answer)).cause


@pytest.mark.parametrize(
    "answer",
    [
        "Bad Request",
        (400, {}),
        coded("upstream_error"),
        "Invalid type for 'messages.[0].content': expected one of a string or array of objects",
        "'messages.0' : for 'role:system' the following must be satisfied",
        "messages.1.content.0: Invalid `signature` in `thinking` block",
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
        "Missing namespace for function_call 'count_tokens'.",
        "Invalid value: 'x'. Supported values are: 'safety', 'max_tokens'.",
        "The role developer is not supported with this model.",
        "Failed to deserialize the JSON body: missing field `text` at line 1",
        "image exceeds 5 MB maximum",
        "Function call `default_api:save_note` lacks a signature, which tools need.",
        "Image count 5 exceeds limit 4 per request.",
        f"2 validation errors: {ECHO}",
        coded("invalid_union", "Invalid type for 'input'.", "input"),
        coded("invalid_value", param="messages.14.user.content.str"),
        coded("invalid_prompt", "Invalid Responses API request"),
        wrapped('{"error":{"message":"roles must alternate"}}'),
        (422, {"detail": [{"loc": ["body", "input"], "msg": "Field required", "input": {"text": "too long"}}]}),
        (404, "No endpoints found that support image input"),
        (401, "input item does not belong to this connection"),
        (500, "Jinja Exception: No user query found in messages."),
    ],
)
def test_an_error_that_may_be_about_the_history_is_worth_a_search(answer):
    assert starts(answer)


@pytest.mark.parametrize(
    "answer",
    [
        # Size.
        "Input length 131393 exceeds the maximum allowed input length of 131040 tokens.",
        "Range of input length should be [1, 30720]",
        "Please reduce the length of the messages or completion.",
        "Your request exceeded model token limit: 262144",
        "invalid params, context window exceeds limit",
        "Prompt exceeds max length",
        "Input is too long for requested model.",
        "输入内容过长",
        wrapped('{"error":{"message":"prompt is too long: 209353 tokens"}}'),
        (413, "Invalid input"),
        # Policy.
        "Content Exists Risk",
        "The input violates our usage guidelines.",
        "The request was rejected because it was considered high risk",
        "Input text data may contain inappropriate content.",
        "This content was flagged for possible cybersecurity risk.",
        "input new_sensitive (1026)",
        coded("InputTextSensitiveContentDetected"),
        coded("invalid_prompt"),
        coded("content_filter"),
        # The key and the model.
        "API key not valid. Please pass a valid API key.",
        "Your credit balance is too low.",
        "User location is not supported for the API use.",
        (401, "You have insufficient permissions. Check that you have the correct role."),
        (403, "Forbidden"),
        "The 'gpt-x' model is not supported when using Codex with a ChatGPT account.",
        "a/b is not a valid model ID",
        "Model Not Exist",
        (404, "The API deployment for this resource does not exist."),
        (404, "This model is only supported in v1/chat/completions."),
        # Another parameter.
        "Unsupported parameter: prompt_cache_retention",
        "top_logprobs cannot be used here",
        "Unrecognized request argument supplied: reasoning",
        "Store must be set to false",
        "Instructions are required",
        "Failed to deserialize the JSON body: tools[7].type: unknown variant `namespace`",
        coded("invalid_value", param="max_tool_calls"),
        coded("unsupported_value", param="text.verbosity"),
        # What passes by itself, or is for another recovery.
        (500, "An error occurred while processing your request. Include the request ID in your message."),
        (502, "Upstream request failed"),
        (503, "The reasoning model is overloaded."),
        (429, "Too many input items"),
        "Timeout while downloading the image.",
        coded("server_error"),
        coded("previous_response_not_found"),
        coded("conversation_locked"),
        coded("websocket_connection_limit_reached"),
        (404, "Item with id 'msg_1' not found."),
        (404, {}),
        "Invalid JSON schema: regex lookaround is not supported.",
    ],
)
def test_any_other_error_is_not(answer):
    assert not starts(answer)


@pytest.mark.parametrize(
    ("older", "newest", "message", "is_started"),
    [
        ([], image(), "Could not process image", False),
        ([image()], image(b"<svg/>"), "Could not process image", False),
        ([image()], image(), "input[2]: could not process image", False),
        ([image()], image(), "Could not process image", True),
    ],
)
def test_a_bad_image_in_the_newest_message_is_its_senders_to_fix(older, newest, message, is_started):
    assert starts(message, ask(older), say(), ask([newest])) == is_started


MODEL_FAULTS = [
    (500, "The model produced invalid content. Consider modifying your prompt."),
    (500, {"error": """error parsing tool call: raw='{"arguments":"image.png"}]', err=invalid character ']'"""}),
    (500, "Failed to parse input at pos 13: <tool_call>"),
    coded("tool_use_failed", "Failed to parse tool call arguments as JSON"),
    "Model produced invalid sequence as part of ToolUse.",
]


@pytest.mark.parametrize("answer", MODEL_FAULTS)
def test_an_error_about_the_models_output_changes_nothing(answer):
    broken = call(HALF_ARGUMENTS)
    healing = Healing(ask([image(b"<svg/>")]), broken, result(broken))
    assert not healing.goes_on(lambda body: answer)
    assert healing.diagnosis.cause is Cause.MODEL_OUTPUT
    assert not healing.pending.changed


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((503, "The reasoning model is overloaded."), Cause.OUTAGE),
        ((500, "An error occurred while processing your request."), Cause.OUTAGE),
        ((500, "Invalid state."), Cause.OUTAGE),
        ((500, "Jinja Exception: No user query found in messages."), Cause.UNEXPLAINED),
        ((500, "This provider does not support parameters: ['top_logprobs']"), Cause.LASTING),
        ((502, "Failed to deserialize the JSON body: no variant of ModelInput fits"), Cause.UNEXPLAINED),
        ((502, "Could not decode the content: unexpected end of input"), Cause.OUTAGE),
        ((400, {"detail": "Bad Request"}), Cause.BARE),
        ((404, {}), Cause.BARE),
        ("No models provided", Cause.UNEXPLAINED),
        (coded("server_error"), Cause.UNEXPLAINED),
        (coded("rate_limit_exceeded", "Rate limit reached."), Cause.UNEXPLAINED),
        (coded("server_error", "Incorrect API key."), Cause.LASTING),
        ("Unsupported parameter: max_output_tokens", Cause.UNEXPLAINED),
        ("Unknown parameter: 'tool_choice'.", Cause.UNEXPLAINED),
        ("The supported API model names are a or b, but you passed c.", Cause.LASTING),
        ((401, "Missing bearer authentication in header"), Cause.LASTING),
        ("top_logprobs cannot be used here", Cause.LASTING),
    ],
)
def test_the_cause(answer, cause):
    assert cause_of(answer) is cause


@pytest.mark.parametrize(
    "answer",
    [
        "Unknown parameter: 'truncation'.",
        "Unsupported parameter: 'reasoning.summary'",
        coded("unknown_parameter", param="service_tier"),
    ],
)
def test_a_fault_of_the_service_gets_resends_and_no_search(answer):
    assert cause_of(answer) is Cause.UNEXPLAINED
    assert not starts(answer)


def test_an_internal_error_inside_a_stream_gets_resends_and_no_search():
    diagnosis = pending_of().diagnose(ApiError.from_event(error_event("internal_error", "Internal error.")))
    assert diagnosis == Diagnosis(Cause.UNEXPLAINED, is_worth_a_search=False)


def test_an_item_that_is_not_found_is_named():
    assert pending_of().diagnose(api_error((404, "Item with id 'rs_1' not found."))).missing_item == "rs_1"


@pytest.mark.parametrize("status", [429, 503])
def test_an_outage_does_not_have_the_body_split(monkeypatch, status):
    pending, error = pending_of(), api_error((status, "Please try again."))
    monkeypatch.delattr(draft, "read_body")
    assert pending.diagnose(error).cause is Cause.OUTAGE
    assert not pending.heal(error)
