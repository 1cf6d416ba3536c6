"""Calls and their outputs: finding the unpaired ones, and mending them."""

from itertools import pairwise

from proxy.repair import wording
from proxy.repair.history import History, is_reasoning
from proxy.wire.codec import Json, as_text
from proxy.wire.items import CALL_TYPES, is_client_call, is_message, is_output, is_whole, tool_name, type_of

_HIDES_CALLS = {"item_reference", "compaction", "compaction_summary"}


def key_of(call: Json) -> str:
    return as_text(call.get(CALL_TYPES[type_of(call)].call_key))


def answered_key(item: Json) -> str:
    """The key of the call that this item answers, if it answers one."""
    if not is_output(item):
        return as_text(item.get("approval_request_id"))  # an `mcp_call` shows that its request was approved
    if type_of(item) == "local_shell_call_output":
        return as_text(item.get("call_id") or item.get("id"))  # the Python SDK's type has only `id`
    return as_text(item.get("call_id") or item.get("approval_request_id"))


def orphan_calls(history: History) -> list[Json]:
    """The unanswered calls that upstream is sure to refuse."""
    answered = set(map(answered_key, history.items)) | {""}
    orphans = []
    assistant_spoke_next = False
    for item in reversed(history.items):
        kind = type_of(item)
        if kind == "message" and item.get("role") in ("user", "assistant"):
            assistant_spoke_next = is_message(item, "assistant")
        elif kind in CALL_TYPES and key_of(item) not in answered and is_client_call(item) and not item.get("async"):
            hosted_by_xai = kind == "custom_tool_call" and assistant_spoke_next
            if not hosted_by_xai:
                orphans.append(item)
    return orphans


def orphan_outputs(history: History) -> list[Json]:
    """The outputs whose call is surely gone, and not merely out of sight."""
    if history.chained or not _HIDES_CALLS.isdisjoint(map(type_of, history.items)):
        return []
    return _outputs_without_call(history)


def _outputs_without_call(history: History) -> list[Json]:
    outputs, calls = [], {""}
    for item in history.items:
        if is_output(item):
            outputs.append(item)
        else:
            calls.add(as_text(item.get("call_id")))
    return [output for output in outputs if as_text(output.get("call_id")) not in calls]


def answer(history: History, calls: list[Json]) -> int:
    def with_output(call: Json) -> list[Json]:
        history.answered_tools.append(tool_name(call))
        if is_whole(call):
            return [call, wording.failed_output(call, wording.INTERRUPTED)]
        if type_of(call) == "function_call":
            call["arguments"] = "{}"
            history.repairs["cut_arguments"] += 1
        return [call, wording.failed_output(call, wording.CUT_OFF)]

    return history.replace(calls, with_output)


def quote_outputs(history: History, outputs: list[Json]) -> int:
    return history.replace(outputs, lambda output: [wording.quoted_output(output)])


def tools_as_text(history: History) -> int:
    """Turn calls and outputs into messages, for servers that refuse them in a request that declares no tools."""
    if history.declares_tools:
        return 0
    calls = history.where(is_client_call)
    keys = set(map(key_of, calls)) - {""}
    history.drop(item for item, after in pairwise(history.items) if is_reasoning(item) and is_client_call(after))
    quoted_calls = history.replace(calls, lambda call: [wording.quoted_call(call)])
    # An output whose call upstream holds has to stay an output.
    outputs = history.where(lambda item: is_output(item) and answered_key(item) in keys) + orphan_outputs(history)
    return quoted_calls + quote_outputs(history, outputs)
