"""The events of a message that the proxy writes or closes. Strict clients need every step of its life."""

from proxy.guard.message import Message
from proxy.guard.outlet import Outlet
from proxy.wire import events
from proxy.wire.codec import Json
from proxy.wire.events import Event
from proxy.wire.items import text_part


def stand_in_for(outlet: Outlet, leaked: Message, withheld: Event, *, is_last: bool) -> None:
    """The rest of the clean text replaces the first withheld event, and the message's end replaces the last."""
    place = _place(withheld.item_id or leaked.body.get("id"), withheld.output_index)
    if leaked.shown < leaked.cleared and (unsent := leaked.clean_text()[max(0, leaked.shown - leaked.part_start) :]):
        outlet.write(events.TEXT_DELTA, **place, content_index=leaked.part_index, delta=unsent, logprobs=[])
        leaked.shown = leaked.cleared
    if is_last:
        _write_close(outlet, leaked.clean_body(), place, leaked.part_index, leaked.clean_text())


def write_message(outlet: Outlet, item: Json, index: int) -> None:
    place, text = _place(item["id"], index), item["content"][0]["text"]
    outlet.write(events.ITEM_ADDED, output_index=index, item=item | {"status": "in_progress", "content": []})
    outlet.write(events.PART_ADDED, **place, content_index=0, part=text_part(""))
    outlet.write(events.TEXT_DELTA, **place, content_index=0, delta=text, logprobs=[])
    _write_close(outlet, item, place, 0, text)


def _write_close(outlet: Outlet, item: Json, place: Json, part: int, text: str) -> None:
    outlet.write(events.TEXT_DONE, **place, content_index=part, text=text, logprobs=[])
    outlet.write(events.PART_DONE, **place, content_index=part, part=text_part(text))
    outlet.write(events.ITEM_DONE, **{name: value for name, value in place.items() if name != "item_id"}, item=item)


def _place(item_id: object, index: int | None) -> Json:
    return {"item_id": item_id} | ({} if index is None else {"output_index": index})
