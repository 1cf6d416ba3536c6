"""What must hold for any bytes. The bytes choose a plausible input, and then damage it."""

import copy
import json

from proxy.guard import endings
from proxy.guard.leaks.scanner import Scanner, find_leak
from proxy.record.record import Record, read_record
from proxy.repair.draft import Draft
from proxy.wire import events
from proxy.wire.errors import ApiError
from proxy.wire.items import CALL_TYPES, OUTPUT_TYPES
from proxy.wire.request import Request
from proxy.wire.sse import Framer
from tests.support import script
from tests.support.play import guard_for, play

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
REFUSALS = [
    "No tool output found for function call a.",
    "No tool output found for computer call rs_a.",
    "The following MCP approval requests do not have an approval: a",
    "No tool call found for function call output with call_id a.",
    "Item 'rs_a' of type 'reasoning' was provided without its required following item.",
    "Item 'a' of type 'message' was provided without its required 'reasoning' item",
    "Duplicate item found with id a.",
    "Item with id 'rs_a' not found.",
    "invalid_encrypted_content",
    "Invalid 'input[0].call_id': string too long.",
    "Invalid 'input[1].id': 'a'. Expected an ID that begins with 'msg'.",
    "Invalid 'input[0].name': string does not match pattern.",
    "Unsupported parameter: 'top_p'",
    "invalid_prompt",
    "tools",
]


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


def framer(data):
    def frames(chunks):
        cutter = Framer()
        return [frame for chunk in chunks for frame in cutter.feed(chunk)], cutter.pending

    step = data[0] % 9 + 1 if data else 1
    found, rest = frames([data])
    assert b"".join(found) + rest == data
    assert frames(data[at : at + step] for at in range(0, len(data), step)) == (found, rest)
    for frame in found:
        assert events.parse(frame).frame == frame


def guard(data):
    dice = Dice(data)
    text, scanner = dice.text().replace("\ud83d", "") * 3, Scanner()
    for character in text:
        scanner.feed(character)
    scanner.feed("", last=True)
    assert scanner.leak == find_leak(text)

    items = [item for item in dice.items() if "id" in item]
    stream = script.stream(*items, piece=dice.pick([5, 40]), cut_by=dice.pick([None, "limit"]))
    stream = json.loads(json.dumps(dice.pick([list, script.as_llama_cpp])(stream)))
    dice.damage(stream)
    settings = {"hold": dice.pick(["head", "all"]), "max_held_bytes": dice.pick([10**6, 900])}
    raw, *_ = play([b"data: %s\n\n" % json.dumps(event).encode() for event in stream], **settings)
    kinds = [events.parse(frame).type for frame in Framer().feed(raw)]
    assert [kind for kind in kinds if kind in events.TERMINAL] == kinds[-1:]

    response = [script.whole(*items)]
    dice.damage(response)
    judge, body, record = guard_for(), json.dumps(response[0]).encode(), Record()
    judge.conclude(events.read_response(body), str(response[0].get("status")))
    ending = endings.end_whole(judge, judge.verdict, "turn", body)
    assert ending.problem or json.loads(ending.body)
    record.add_usage(judge.response.usage)
    record.dropped_calls = ending.dropped_calls
    assert read_record(record.json()).headers()


def repair(data):
    dice = Dice(data)
    items, as_text = dice.items(), dice.below(2)
    dice.damage(items)
    request = [{"input": items, "top_p": 1, "conversation": dice.pick([None, "c"])}]
    if not dice.below(4):
        dice.damage(request)
    draft = Draft(Request(json.dumps(request[0]).encode()), tools_as_text=as_text)
    assert not Draft(Request(draft.body), tools_as_text=as_text).changed, "repair is not idempotent"
    for _ in range(dice.below(6)):
        before = json.loads(draft.body)
        healed = draft.heal(ApiError.from_http(400, dice.pick(REFUSALS).encode()))
        assert healed == (json.loads(draft.body) != before)
    Draft(Request(data))


TARGETS = {"framer": framer, "guard": guard, "repair": repair}
