"""A client that builds the response from its events, and takes nothing that is out of place."""

from proxy.wire import events
from proxy.wire.shape import Shaper, with_call_status
from proxy.wire.sse import Framer
from tests.support.script import MODEL, sse

NOW = 1_800_000_000
ARGUMENTS = {"function_call": "arguments", "custom_tool_call": "input"}
REQUIRED = {
    "message": {"id", "role", "status", "content"},
    "reasoning": {"id", "summary"},
    "function_call": {"id", "call_id", "name", "arguments"},
    "custom_tool_call": {"id", "call_id", "name", "input"},
}


def new_shaper(**options):
    return Shaper(**{"model": MODEL, "now": NOW, "seed": "seed", "most_held_bytes": 10**6} | options)


def read(stream):
    return [events.from_sse(frame) for frame in Framer().feed(sse(stream))]


def payloads(shaped):
    return [event.payload() for event in shaped if event.type != events.COMMENT]


class Shaped:
    """What one shaper makes of a whole stream."""

    def __init__(self, stream, **options):
        self.shaper = new_shaper(**options)
        shaped = self.shaper.feed(read(stream)) + self.shaper.flush()
        self.bytes = b"".join(map(events.to_sse, shaped))
        self.events = payloads(shaped)
        self.types = [event.type.removeprefix("response.") for event in shaped]
        self.defects = self.shaper.defects

    def of_type(self, kind):
        return [event for event in self.events if event["type"] == f"response.{kind}"]

    @property
    def items(self):
        return [event["item"] for event in self.of_type("output_item.done")]

    @property
    def deltas(self):
        return [event["delta"] for event in self.events if "delta" in event]


def said(item):
    """An item without its ids, and with its texts wherever they are kept."""
    if item["type"] in ARGUMENTS:
        return item["name"], item["call_id"], item[ARGUMENTS[item["type"]]]
    parts = [*item.get("summary", []), *item.get("content", [])]
    return item["type"], "".join(part.get("text", part.get("refusal")) for part in parts)


def follow(stream):
    """The response's items, once the deltas, the closing events and the final `output` have all agreed on them."""
    first, *inner, last = stream
    assert first["type"] == "response.created"
    numbers = [event["sequence_number"] for event in stream if "sequence_number" in event]
    assert numbers == sorted(set(numbers))
    for event in stream:
        if "response" in event:
            _check_response(event["response"], first["response"]["id"])
    items = []
    for event in inner:
        if event["type"] == "response.output_item.added":
            assert event["output_index"] == len(items)
            items.append(_OpenItem(event["item"]))
        elif event["type"] != "response.in_progress":
            items[event["output_index"]].take(event)
    finished = [item.finished for item in items]
    assert None not in finished
    assert len({item["id"] for item in finished}) == len(finished)
    assert last["response"]["output"] == finished
    return [with_call_status(item) for item in finished]


def _check_response(response, shown_id):
    assert response["id"] == shown_id
    assert {"object", "model", "status"} <= set(response)
    assert type(response["created_at"]) is int
    assert type(response["output"]) is list
    if usage := response.get("usage"):
        assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"]
        assert "cached_tokens" in usage["input_tokens_details"]
        assert "reasoning_tokens" in usage["output_tokens_details"]


class _OpenItem:
    def __init__(self, opening):
        assert REQUIRED.get(opening["type"], set()) <= set(opening)
        self.opening = opening
        self.finished = None
        self.text = opening.get(ARGUMENTS.get(opening["type"]), "")
        self.parts_are_open = {"content_index": [], "summary_index": []}

    def take(self, event):
        assert self.finished is None
        if event["type"] == "response.output_item.done":
            self._finish(event["item"])
            return
        assert event["item_id"] == self.opening["id"]
        self.text += event.get("delta", "")
        if self.opening["type"] not in ("message", "reasoning"):
            return
        assert "reasoning_part" not in event["type"]
        index_field = "summary_index" if "summary" in event["type"] else "content_index"
        are_open = self.parts_are_open[index_field]
        if event["type"].endswith("part.added"):
            assert event[index_field] == len(are_open)
            assert event["part"]["type"] != "output_text" or event["part"]["annotations"] == []
            are_open.append(True)
        assert are_open[event[index_field]]
        are_open[event[index_field]] = not event["type"].endswith("part.done")

    def _finish(self, item):
        assert REQUIRED.get(item["type"], set()) <= set(item)
        assert (item["type"], item["id"]) == (self.opening["type"], self.opening["id"])
        assert not any(map(any, self.parts_are_open.values()))
        # Reasoning may come with no deltas.
        assert said(item)[-1] == self.text or (item["type"] == "reasoning" and not self.text)
        self.finished = item
