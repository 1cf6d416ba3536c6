"""Bytes that choose a plausible input, and then damage it."""

import copy

from proxy.wire import events
from proxy.wire.items import CALL_TYPES, OUTPUT_TYPES
from tests.support import script

WORDS = [
    "to=",
    "functions.a",
    "assistant",
    " ",
    "\n",
    "`",
    "```",
    '"',
    "{",
    '"tool_uses"',
    "<|",
    "end|>",
    "+#",
    "山",
    "json",
]
WORDS += ["final", "analysis", "The", ".", "'", "\\", ">", "    ", "】", "\ud83d", "a", "t", script.TEXT]
TYPES = [*CALL_TYPES, *sorted(OUTPUT_TYPES), "message", "reasoning", "item_reference", "compaction"]
VALUES = [
    None,
    True,
    0,
    1,
    -1,
    2**70,
    0.5,
    "",
    "a",
    "rs_a",
    "msg_turnguard_a",
    "\ud83d",
    "{",
    "x" * 70,
    [],
    {},
    [1],
    [{}],
]
VALUES += [{"type": []}, [{"text": 1, "type": {}}], "client", "user", "assistant", "incomplete", "failed", *TYPES]
VALUES += [
    *sorted(events.TERMINAL),
    events.ERROR,
    events.ITEM_ADDED,
    events.ITEM_DONE,
    events.TEXT_DELTA,
    events.TEXT_DONE,
]
KEYS = ["type", "id", "call_id", "role", "name", "arguments", "input", "output", "status", "content", "tools", "text"]
KEYS += ["item", "item_id", "output_index", "content_index", "delta", "response", "error", "usage", "sequence_number"]
KEYS += ["execution", "environment", "approval_request_id", "part", "incomplete_details", "model", "async"]


class Dice:
    def __init__(self, data):
        self._bytes = iter(data)

    def below(self, limit):
        return next(self._bytes, 0) % limit

    def pick(self, choices):
        return choices[self.below(len(choices))]

    def text(self):
        return "".join(self.pick(WORDS) for _ in range(self.below(16)))

    def items(self):
        makers = [
            script.ask,
            script.search,
            script.preamble,
            lambda: script.think(id="rs_a"),
            lambda: script.say(self.text()) | {"id": "a"},
            lambda: script.say(script.TEXT + "\n" + script.LEAK),
            lambda: script.call(call_id=self.pick("ab")),
            lambda: script.cut_call(call_id=self.pick("ab")),
            lambda: script.custom_call(self.text()),
            lambda: script.result(script.call(call_id=self.pick("ab"))),
        ]
        return [self.pick(makers)() for _ in range(self.below(6))]

    def damage(self, objects):
        for _ in range(self.below(8) if objects else 0):
            target, key = self.pick(objects), self.pick(KEYS)
            while isinstance(inner := target.get(key), dict | list) and inner and self.below(2):
                inner = self.pick(inner) if isinstance(inner, list) else inner
                target, key = inner if isinstance(inner, dict) else target, self.pick(KEYS)
            match self.below(5):
                case 0:
                    target.pop(key, None)
                case 1:
                    objects.insert(self.below(len(objects)), copy.deepcopy(self.pick(objects)))
                case 2 if len(objects) > 1:
                    del objects[self.below(len(objects))]
                case _:
                    target[key] = copy.deepcopy(self.pick(VALUES))
