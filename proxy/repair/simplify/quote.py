"""Items that few servers take, as the text of plain messages. Each function returns how much it changed."""

from collections.abc import Callable

from proxy.repair import call_ids, order, parts, wording
from proxy.repair.history import History
from proxy.repair.kinds import PLAIN_TYPES, answered_key, is_reference, key_of
from proxy.repair.media import is_newest
from proxy.repair.simplify.respell import declare_tools
from proxy.wire.codec import Json, as_object, as_text
from proxy.wire.items import is_client_call, is_output, type_of

_PLAIN_ROLES = ("user", "assistant", "system", "developer")
_PLAIN_PARTS = ("input_text", "output_text", *wording.MEDIA_TYPES)


def quote_items(history: History) -> int:
    """Leave only messages, reasoning, and function calls that each have their own id and then their output."""
    changed = declare_tools(history)
    for repair in (call_ids.fill_empty, call_ids.separate_reused, order.put_outputs_first):
        changed += repair(history)
        order.settle(history)
    for position, item in enumerate(history):
        field, _ = parts.parts_of(item)
        held = item.get(field) if type_of(item) != "reasoning" and not is_newest(history, position, item) else None
        if type_of(item) == "additional_tools":
            history.drop(position)
        elif isinstance(held, list) and any(as_object(part).get("type") not in _PLAIN_PARTS for part in held):
            history.put(position, item | {field: wording.plain_content(held)})
        else:
            continue
        changed += 1
    history.settle()
    return changed + _quote(history, _is_rare)


def quote_calls(history: History) -> int:
    return declare_tools(history) + _quote(history, lambda item: is_client_call(item) or is_output(item))


def _is_rare(item: Json) -> bool:
    """Whether the item is of a rare sort, and words can stand for it."""
    kind = type_of(item)
    if kind == "message":
        return item.get("role") not in _PLAIN_ROLES or bool(item.get("tool_calls"))
    if "compaction" in kind:
        return kind != "compaction_trigger" and not item.get("encrypted_content")
    if kind == "configuration_update":
        return not item.get("text") and set(as_object(item.get("tools"))) <= {"add"}
    return kind not in PLAIN_TYPES and not is_reference(item)


def _quote(history: History, is_chosen: Callable[[Json], bool]) -> int:
    """An output is quoted only with its call. If upstream holds the call, the output has to stay one."""
    # Upstream has yet to run a call that was approved, and a quote of the approval would not make it.
    approved = {answered_key(item) for item in history if item.get("approve") is True}
    approved -= {answered_key(item) for item in history if not is_output(item)} if approved else set()

    def key(item: Json) -> str:
        return answered_key(item) if is_output(item) else key_of(item) or as_text(item.get("call_id"))

    def is_quoted(item: Json) -> bool:
        return key(item) in keys if is_output(item) and key(item) else is_chosen(item) and key(item) not in approved

    keys = {key(item) for item in history if not is_output(item) and is_quoted(item)}
    changed = history.map(lambda item: wording.quoted(item) if is_quoted(item) else item)
    history.has_new_quotes = changed > 0
    return changed
