"""The table of item types: which calls the client runs, and what answers each of them."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from proxy.wire.codec import Json, as_object, as_text, is_json

NOTICE_ID_PREFIX = "msg_turnguard_"
TAG = "[turnguard]"
"""Starts every message that the proxy writes."""
CONTROL_TOKEN_NAMES = "start|end|message|channel|constrain|return|call"

_LONGEST_NAME = 128
# Where arguments could begin: at an opening mark, a space or a second word.
_NAME_END = re.compile(r"""[<{(\["'=:]|(?<=\w)\s|(?<=[^\w./-])\w""")
# A computer call can be answered with nothing but an image. This one is a single white pixel.
_BLANK_SCREENSHOT = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4//8/AAX+Av4N70a4AAAAAElFTkSuQmCC"
)


@dataclass(frozen=True)
class CallType:
    output_type: str
    failure: Callable[[str], Json]
    """The fields of an output that reports a failure in these words."""
    run_by_client: Callable[[Json], bool] = lambda call: True
    call_key: str = "call_id"
    output_key: str = "call_id"


def _in_words(text: str) -> Json:
    return {"output": text}


def _client_execution(call: Json) -> bool:
    return call.get("execution") == "client"


CALL_TYPES = {
    "function_call": CallType("function_call_output", _in_words),
    "custom_tool_call": CallType("custom_tool_call_output", _in_words),
    "local_shell_call": CallType("local_shell_call_output", _in_words),
    "apply_patch_call": CallType("apply_patch_call_output", lambda text: {"status": "failed", "output": text}),
    "computer_call": CallType(
        "computer_call_output",
        lambda text: {"output": {"type": "computer_screenshot", "image_url": _BLANK_SCREENSHOT}},
    ),
    "shell_call": CallType(
        "shell_call_output",
        lambda text: {"output": [{"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}]},
        lambda call: not as_text(as_object(call.get("environment")).get("type")).startswith("container"),
    ),
    "tool_search_call": CallType(
        "tool_search_output",
        lambda text: {"execution": "client", "status": "completed", "tools": []},
        _client_execution,
    ),
    "video_read_call": CallType(
        "video_read_call_output",
        lambda text: {"execution": "client", "status": "completed", "output": text},
        _client_execution,
    ),
    "video_metadata_call": CallType("video_metadata_call_output", _in_words, _client_execution),
    "mcp_approval_request": CallType(
        "mcp_approval_response",
        lambda text: {"approve": False, "reason": text},
        call_key="id",
        output_key="approval_request_id",
    ),
}
OUTPUT_TYPES = frozenset(call_type.output_type for call_type in CALL_TYPES.values())
# Hosted items that change nothing in the world. Any other may have, including one of an unknown type.
INERT_TYPES = frozenset(
    {
        "web_search_call",
        "file_search_call",
        "tool_search_call",
        "tool_search_output",
        "compaction",
        "compaction_summary",
        "current_time_reminder",
        "reasoning_deadline",
        "additional_tools",
        "configuration_update",
        "video_read_call",
        "video_read_call_output",
        "video_metadata_call",
        "video_metadata_call_output",
        "clock_call",
        "clock_call_output",
    }
)


def type_of(item: Json) -> str:
    """An item's type. Messages and references may leave it out."""
    if given := as_text(item.get("type")):
        return given
    if "role" in item:
        return "message"
    return "item_reference" if "id" in item else ""


def is_client_call(item: Json) -> bool:
    call_type = CALL_TYPES.get(type_of(item))
    return call_type is not None and call_type.run_by_client(item)


def is_output(item: Json) -> bool:
    return type_of(item) in OUTPUT_TYPES


def is_message(item: Json, role: str) -> bool:
    return type_of(item) == "message" and item.get("role") == role


def tool_name(call: Json) -> str:
    """Only the name, since a garbled one can run on into the call's arguments."""
    return _NAME_END.split(as_text(call.get("name"))[:_LONGEST_NAME])[0] or type_of(call)


def has_broken_arguments(item: Json) -> bool:
    arguments = item.get("arguments")
    return type_of(item) == "function_call" and isinstance(arguments, str) and not is_json(arguments)


def is_whole(call: Json) -> bool:
    """Whether a finished call is all there. Real whole calls can have status `in_progress`, or none."""
    status = call.get("status")
    if type_of(call) == "function_call" and call.get("arguments") in ("", None):
        return status == "completed"
    return status != "incomplete" and not has_broken_arguments(call)


def is_surely_whole(call: Json) -> bool:
    """The stricter test for the last item of a response that broke off, where servers close a cut call with `{}`."""
    return is_whole(call) and call.get("status") == "completed" and not is_emptied(call)


def arguments_of(call: Json) -> object:
    """What a call is to be run with. Built-in tools have fields of their own for that."""
    own_fields = {name: value for name, value in call.items() if name not in ("id", "status")}
    return call.get("arguments", call.get("input", own_fields))


def is_emptied(call: Json) -> bool:
    arguments = arguments_of(call)
    return not arguments or (isinstance(arguments, str) and "".join(arguments.split()) in ("", "{}"))


def text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def message(role: str, *parts: Json) -> Json:
    return {"type": "message", "role": role, "content": list(parts)}
