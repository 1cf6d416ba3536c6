"""Repairs for what OpenAI is sure to refuse."""

from proxy.repair import call_ids, order, pairs
from proxy.repair.history import History
from proxy.repair.kinds import is_reference
from proxy.wire.codec import as_text
from proxy.wire.items import CALL_TYPES, NOTICE_ID_PREFIX, OUTPUT_TYPES
from proxy.wire.request import Request

_CALLED, _NEEDS_OUTPUT, _ANSWERED, _NEEDS_CALL = 1, 2, 4, 8


def may_need_repair(request: Request, *, tools_as_text: bool) -> bool:
    """One look at the outline spares a healthy body from being split. It misses nothing that a repair would find."""
    keys: dict[str, int] = {}
    hides_calls = request.chained
    for item in request.outline:
        kind, key = item.type, item.call_id
        if isinstance(item.id, str) and item.id.startswith(NOTICE_ID_PREFIX):
            return True
        if kind in OUTPUT_TYPES:
            state = _ANSWERED | _NEEDS_CALL
        elif kind in CALL_TYPES:
            if tools_as_text and not request.declares_tools:
                return True
            if kind in call_ids.NAMED_TYPES and not as_text(item.name):
                return True
            state = _CALLED if item.is_async else _CALLED | _NEEDS_OUTPUT
        else:
            state = _CALLED
            hides_calls = hides_calls or kind in pairs.HIDES_CALLS or not (kind or item.role or item.id is None)
        if kind == "mcp_approval_request":
            keys[as_text(item.id)] = keys.get(as_text(item.id), 0) | _NEEDS_OUTPUT
        if isinstance(key, str):
            keys[key] = keys.get(key, 0) | state
        if isinstance(approved := item.approval_request_id, str) and not key:
            keys[approved] = keys.get(approved, 0) | _ANSWERED
    keys.pop("", None)
    return any(
        (state & _NEEDS_OUTPUT and not state & _ANSWERED)
        or (state & _NEEDS_CALL and not state & _CALLED and not hides_calls)
        for state in set(keys.values())
    )


def repair_up_front(history: History, *, tools_as_text: bool) -> None:
    # In this order no step makes work for an earlier one, so a repaired history needs no second repair.
    history.repairs["notice"] += _forget_notices(history)
    history.repairs["bad_name"] += call_ids.fill_names(history)
    history.repairs["orphan_output"] += pairs.quote_orphans(history, pairs.orphan_outputs(history))
    history.repairs["orphan_call"] += pairs.answer(history, pairs.orphan_calls(history))
    history.settle()
    if tools_as_text:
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
