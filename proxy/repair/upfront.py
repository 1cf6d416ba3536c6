"""Repairs for what OpenAI is sure to refuse."""

from proxy.repair import pairs
from proxy.repair.history import History, drop_ids
from proxy.wire.codec import as_text
from proxy.wire.items import NOTICE_ID_PREFIX, type_of


def repair_up_front(history: History, *, tools_as_text: bool) -> None:
    # In this order no step makes work for an earlier one, so a repaired history needs no second repair.
    history.repairs["notice"] += _forget_notices(history)
    history.repairs["orphan_output"] += pairs.quote_outputs(history, pairs.orphan_outputs(history))
    history.repairs["orphan_call"] += pairs.answer(history, pairs.orphan_calls(history))
    if tools_as_text:
        history.repairs["tools_as_text"] += pairs.tools_as_text(history)


def _forget_notices(history: History) -> int:
    """The proxy wrote these messages, so upstream does not know their ids."""
    notices = history.where(lambda item: as_text(item.get("id")).startswith(NOTICE_ID_PREFIX))
    history.drop(item for item in notices if type_of(item) == "item_reference")
    return drop_ids(notices)
