"""The sorts of item that repairs tell apart."""

from proxy.wire.codec import Json, as_text
from proxy.wire.items import CALL_TYPES, is_client_call, is_message, is_output, type_of

PLAIN_TYPES = ("message", "reasoning", "function_call", "function_call_output")
"""The types that nearly every server takes."""


def is_reference(item: Json) -> bool:
    return type_of(item) == "item_reference"


def is_reasoning(item: Json) -> bool:
    """Whether the item is reasoning, or a reference to some."""
    if is_reference(item):
        return as_text(item.get("id")).startswith("rs_")
    return type_of(item) == "reasoning"


def needs_stored_copy(item: Json) -> bool:
    """Whether this is reasoning that only upstream's stored copy can fill."""
    return is_reasoning(item) and not item.get("encrypted_content")


def is_hosted_call(item: Json) -> bool:
    """A call that upstream ran. One that answers an approval request is part of a pair, and so is not counted."""
    return type_of(item).endswith("_call") and not is_client_call(item) and not item.get("approval_request_id")


def is_the_models(item: Json) -> bool:
    """Whether the item came in a response. A reference is taken to have."""
    is_call = type_of(item).endswith("_call") or type_of(item) in CALL_TYPES
    return is_call or is_reference(item) or is_reasoning(item) or is_message(item, "assistant")


def is_keyed_call(item: Json) -> bool:
    return is_client_call(item) and "call_id" in item


def stands_without_id(item: Json) -> bool:
    """Whether upstream takes the item without its `id`."""
    is_keyed_output = is_output(item) and "call_id" in item
    return type_of(item) == "message" or is_keyed_call(item) or is_keyed_output


def key_of(call: Json) -> str:
    """What pairs a call with its output. Empty for any other item."""
    call_type = CALL_TYPES.get(type_of(call))
    return as_text(call.get(call_type.call_key)) if call_type else ""


def answered_key(item: Json) -> str:
    """The key of the call that this item answers, if it answers one."""
    if not is_output(item):
        return as_text(item.get("approval_request_id"))  # an `mcp_call` shows that its request was approved
    if type_of(item) == "local_shell_call_output":
        return as_text(item.get("call_id") or item.get("id"))  # the Python SDK's type has only `id`
    return as_text(item.get("call_id") or item.get("approval_request_id"))


def call_type_of(item: Json) -> str:
    """The item's type or, for an output, the type of the call that it answers."""
    kind = type_of(item)
    return next((name for name, call_type in CALL_TYPES.items() if call_type.output_type == kind), kind)
