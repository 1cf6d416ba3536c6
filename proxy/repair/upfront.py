"""Repairs for what OpenAI is sure to refuse."""

from proxy.repair import call_ids, order, pairs
from proxy.repair.history import History
from proxy.repair.kinds import is_reasoning, is_reference
from proxy.wire.codec import as_text
from proxy.wire.items import CALL_TYPES, NOTICE_ID_PREFIX, OUTPUT_TYPES, is_client_call
from proxy.wire.request import Outline, Request


def may_need_repair(request: Request, *, tools_as_text: bool) -> bool:
    """One look at the outline spares a healthy body from being split. It misses nothing that a repair would find.

    This runs for every turn, so it makes one pass and calls next to nothing.
    """
    quotes_calls = tools_as_text and not request.declares_tools
    # `seen` and `unanswered` hold the keys that pair a call with its output.
    seen = {""}
    unanswered: set[str] = set()
    has_a_stray_output = False
    for item in request.outline:
        if isinstance(item.id, str) and item.id.startswith(NOTICE_ID_PREFIX):
            return True
        key = item.call_id if isinstance(item.call_id, str) else ""
        if item.approval_request_id and not key:
            unanswered.discard(as_text(item.approval_request_id))
        if item.type in OUTPUT_TYPES:
            unanswered.discard(key)
            has_a_stray_output |= key not in seen
            continue
        seen.add(key)
        if item.type not in CALL_TYPES:
            continue
        is_nameless = item.type in call_ids.NAMED_TYPES and not as_text(item.name)
        if quotes_calls or is_nameless:
            return True
        if item.type == "mcp_approval_request":
            unanswered.add(as_text(item.id))
        elif not item.is_async:
            unanswered.add(key)
    return any(unanswered) or (has_a_stray_output and not _may_hide_calls(request))


def _may_hide_calls(request: Request) -> bool:
    def is_bare_reference(item: Outline) -> bool:
        return not item.type and not item.role and item.id is not None

    return request.chained or any(item.type in pairs.HIDES_CALLS or is_bare_reference(item) for item in request.outline)


def repair_up_front(history: History, *, tools_as_text: bool) -> None:
    # In this order no step makes work for an earlier one, so a repaired history needs no second repair.
    history.repairs["notice"] += _forget_notices(history)
    history.repairs["bad_name"] += call_ids.fill_names(history)
    history.repairs["orphan_output"] += pairs.quote_orphans(history, pairs.orphan_outputs(history))
    history.repairs["orphan_call"] += pairs.answer(history, pairs.orphan_calls(history))
    history.settle()
    if tools_as_text and not history.request.declares_tools:
        # No server has objected yet, but OpenAI is sure to refuse reasoning whose call has become text.
        for position in history.where(is_client_call):
            pairs.drop_reasoning_before(history, position, is_reasoning)
        history.repairs["tools_as_text"] += pairs.tools_as_text(history)
    order.settle(history)


def _forget_notices(history: History) -> int:
    """The proxy wrote these messages, so upstream does not know their ids."""
    notices = history.where(lambda item: as_text(item.get("id")).startswith(NOTICE_ID_PREFIX))
    for position in notices:
        notice = history.at(position)
        if is_reference(notice):
            history.drop(position)
        else:
            history.put(position, {name: value for name, value in notice.items() if name != "id"})
    return len(notices)
