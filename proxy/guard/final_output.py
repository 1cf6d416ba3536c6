"""The `output` of a response's ending, which has to list just the items that the client was given."""

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.inspector import Inspector
from proxy.guard.items import Call, Item
from proxy.guard.writer import ResponseWriter
from proxy.wire.codec import Json, as_object
from proxy.wire.shape import with_call_status

_Entry = tuple[object, Item | None]
"""An entry of `output`, and its item. An entry that is not a JSON object has none."""


def final_output(
    inspector: Inspector, writer: ResponseWriter, left_out: set[Item], notice: Json | None, *, fill: bool
) -> list[object] | None:
    """None if upstream's own `output` stands. With `fill`, that is empty, and the streamed items take its place."""
    response = inspector.response
    items = inspector.output.items
    given = response.output if response and isinstance(response.output, list) else []
    listed: list[_Entry]
    if fill:
        listed = [(item.body, item) for item in items if item.done]
    else:
        listed = list(zip(given, inspector.output.listed, strict=False))
    kept = [(_as_shown(entry, item, writer), item) for entry, item in listed if item not in left_out]

    own = set(items)
    of_other_attempts: list[_Entry] = [(sent.body, item) for item, sent in writer.items.items() if item not in own]
    if of_other_attempts:
        kept = _in_order_sent([*of_other_attempts, *kept], writer)

    output = [entry for entry, _ in kept]
    if notice:
        output.append(notice)
    return None if output == given and not fill else output


def _in_order_sent(entries: list[_Entry], writer: ResponseWriter) -> list[_Entry]:
    order: dict[Item | None, int] = {item: position for position, item in enumerate(writer.items)}
    return sorted(entries, key=lambda entry: order.get(entry[1], len(order)))


def _as_shown(entry: object, item: Item | None, writer: ResponseWriter) -> object:
    sent = writer.items.get(item) if item else None
    if sent and sent.closed_by_proxy:
        return sent.body
    if sent and isinstance(item, Call):
        return with_call_status(as_object(entry))
    if isinstance(item, AssistantMessage) and item.fault:
        return item.clean_body()
    return entry
