"""Reads a stream as a strict client would, and holds it to what the proxy promises of every stream."""

import json
import re
from functools import cached_property

TERMINAL = ("response.completed", "response.incomplete", "response.failed")


def _calls(items):
    return [item for item in items if item["type"] in ("function_call", "custom_tool_call")]


class Seen:
    def __init__(self, raw):
        self.raw = raw
        self.records = [json.loads(found) for found in re.findall(rb"(?m)^: turnguard (.*)$", raw)]
        self.bytes = re.sub(rb"(?m)^: (?:turnguard .*|keep-alive)\n", b"", raw)
        """Without the proxy's own comments."""

    @cached_property
    def events(self):
        lines = self.bytes.rpartition(b"\n\n")[0].splitlines()
        return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]

    @property
    def types(self):
        return [event["type"] for event in self.events]

    @property
    def text(self):
        return "".join(event["delta"] for event in self.of_type("response.output_text.delta"))

    @property
    def items(self):
        return [event["item"] for event in self.of_type("response.output_item.done")]

    @property
    def calls(self):
        return _calls(self.items)

    def of_type(self, kind):
        return [event for event in self.events if event["type"] == kind]

    @property
    def response(self):
        """The terminal event's response, if the stream keeps the promises."""
        assert [kind for kind in self.types if kind in TERMINAL] == self.types[-1:], self.types
        assert [at for at, kind in enumerate(self.types) if kind == "response.created"] == [0], self.types
        assert len({event["response"]["id"] for event in self.events if "response" in event}) == 1
        self._check_numbers()

        begun = [event["item"] for event in self.of_type("response.output_item.added")]
        assert [each["call_id"] for each in _calls(begun)] == [each["call_id"] for each in self.calls], "half a call"
        for each in self.calls:
            assert each.get("status") != "incomplete"
            json.loads(each.get("arguments") or "{}")

        response = self.events[-1]["response"]
        if response["status"] == "failed":
            assert all(each in self.calls for each in _calls(response["output"]))
        else:
            assert response["output"] == self.items
            parts = [part for item in self.items if item["type"] == "message" for part in item["content"]]
            assert self.text == "".join(part["text"] for part in parts)
        return response

    def _check_numbers(self):
        indexes = [event.get("output_index") for event in self.of_type("response.output_item.added")]
        assert all(index in (None, position) for position, index in enumerate(indexes)), indexes
        last = -1
        ended = set()
        for event in self.events:
            index = event.get("output_index")
            assert index is None or index not in ended, f"an event after its item's end: {event}"
            if event["type"] == "response.output_item.done":
                ended.add(index)
            if (number := event.get("sequence_number")) is not None:
                is_heartbeat = event["type"] in ("keepalive", "response.in_progress")
                assert number > last or (number == last and is_heartbeat), event
                last = number
