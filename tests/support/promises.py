"""Reads a stream as a strict client would, and holds it to what the proxy promises of every stream."""

import json

TERMINAL = ("response.completed", "response.incomplete", "response.failed")


def _calls(items):
    return [item for item in items if item["type"] in ("function_call", "custom_tool_call")]


class Seen:
    def __init__(self, raw):
        blocks = [block + b"\n\n" for block in raw.split(b"\n\n")[:-1]]
        self.raw = raw
        self.records = [json.loads(block[12:]) for block in blocks if block.startswith(b": turnguard ")]
        self.bytes = b"".join(block for block in blocks if not block.startswith(b":"))
        lines = [line for line in self.bytes.splitlines() if line.startswith(b"data: {")]
        self.events = [json.loads(line[6:]) for line in lines]
        self.types = [event["type"] for event in self.events]
        self.text = "".join(event["delta"] for event in self.of_type("response.output_text.delta"))
        self.items = [event["item"] for event in self.of_type("response.output_item.done")]
        self.calls = _calls(self.items)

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
        for event in self.events:
            if (number := event.get("sequence_number")) is not None:
                is_heartbeat = event["type"] in ("keepalive", "response.in_progress")
                assert number > last or (number == last and is_heartbeat), event
                last = number
