"""Which errors start simplifying, in the wordings of many servers."""

import pytest

from tests.repair.healing import Healing, api_error, good_turn, image
from tests.support.script import ask, error_body, say

ECHO = "{'loc': ('body', 'input', 'str'), 'msg': 'Input should be a string', 'input': [{'text': 'API key policy'}]}"


def wrapped(raw):
    return 400, {"error": {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}}


def coded(code, message="No.", param=None):
    return 400, error_body(message, code, param)


def starts(answer, *history):
    healing = Healing(*history or good_turn(), text={}, reasoning={}, prompt_cache_retention="24h", top_logprobs=1)
    return healing.pending.simplify(api_error(answer))


@pytest.mark.parametrize(
    "answer",
    [
        "Bad Request",
        "Invalid type for 'messages.[0].content': expected one of a string or array of objects",
        "'messages.0' : for 'role:system' the following must be satisfied",
        "messages.1.content.0: Invalid `signature` in `thinking` block",
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
        "Missing namespace for function_call 'count_tokens'.",
        "Invalid value: 'x'. Supported values are: 'safety', 'max_tokens'.",
        "The role developer is not supported with this model.",
        "Failed to deserialize the JSON body: missing field `text` at line 1",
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
def test_an_error_that_may_be_about_the_history_starts_it(answer):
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
        "image exceeds 5 MB maximum",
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
        (400, {}),
    ],
)
def test_any_other_error_does_not(answer):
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
