"""What holds of every step of simplifying, on seeded histories."""

import json
import random
from collections import Counter
from functools import partial
from itertools import count

from proxy.repair.history import History
from proxy.repair.simplify import images, quote, steps
from proxy.wire.body import read_body
from proxy.wire.request import Request
from tests.repair.healing import image, preamble, reference, words
from tests.support.script import ask, call, custom_call, request, result, say, search, think

STEPS = (
    *(step for step in vars(steps).values() if isinstance(step, steps.Step)),
    steps.Step("quote_items", steps.Phase.QUOTE, partial(quote.quote_type, kind="tool_search_call")),
    steps.Step("drop_images", steps.Phase.MEDIA, partial(images.keep_newest, count=0)),
)


def turn(chance, marks):
    """A user's message and what follows it. Each text that must last has a mark of its own."""

    def text():
        return f"KEEP{next(marks)}."

    def content(kind):
        extras = [
            image(),
            {"type": "input_file", "file_id": "f"},
            {"type": "encrypted_content", "encrypted_content": chance.choice([text(), "sealed" * 9])},
        ]
        return chance.choice([text(), [words(text(), kind), words("", kind), *chance.sample(extras, 2)]])

    def tool():
        return {"type": "function", "name": f"tool{next(marks)}"}

    def calls():
        made = [
            chance.choice([call(f'"{text()}"'), call("{"), custom_call(text())]) for _ in range(chance.randint(1, 3))
        ]
        hook = [{"role": "developer", "content": text()}] * chance.randint(0, 1)
        return [think(content=None), preamble(text()), *made, *hook, *(result(each, content("text")) for each in made)]

    def tool_search():
        key = {"call_id": f"s{next(marks)}", "execution": "client"}
        found = [tool(), {"type": "namespace", "name": "group", "tools": [tool()]}]
        return [
            {"type": "tool_search_call", "arguments": {"q": text()}, **key},
            {"type": "tool_search_output", "tools": found, **key},
        ]

    makers = [
        calls,
        tool_search,
        lambda: [reference(think()), say() | {"content": content("output_text")}],
        lambda: [think(), search() | {"action": {"query": text()}}, say("")],
        lambda: [{"role": chance.choice(["system", "developer", "user", "critic"]), "content": content("input_text")}],
        lambda: [{"role": "assistant", "content": None, "tool_calls": [{"id": text()}]}],
        lambda: [{"type": "additional_tools", "role": "developer", "tools": [tool()]}],
        lambda: [{"type": "agent_message", "content": content("input_text")}],
        lambda: [{"type": "compaction", "encrypted_content": text()}],
    ]
    return [
        *chance.choice([[], [ask([image(), words(text())])]]),
        *(item for make in chance.choices(makers, k=3) for item in make()),
        ask(text()),
    ]


def after(plan, items):
    body = json.dumps(request(*items)).encode()
    history = History(Request(body), read_body(body))
    taken = steps.apply(history, plan)
    return json.loads(history.write()), taken


def marks_in(items):
    return {piece.partition(".")[0] for piece in json.dumps(items).split("KEEP")[1:]}


def tool_names(body):
    return {tool.get("name") for tool in Request(json.dumps(body).encode()).tools}


def keys(items, *, outputs):
    return sorted(item["call_id"] for item in items if "call_id" in item and item["type"].endswith("output") == outputs)


def test_no_plan_loses_words_outputs_tools_or_pairs_and_a_longer_history_gets_the_same_start():
    chance, marks, used = random.Random(1), count(), Counter()
    for _ in range(150):
        plan = [step for step in STEPS if chance.random() < 0.4]
        items = [item for _ in range(chance.randint(1, 3)) for item in turn(chance, marks)]
        body, taken = after(plan, items)
        used.update(taken)
        assert marks_in(body["input"]) == marks_in(items)
        assert tool_names(body) == tool_names(request(*items))
        assert keys(body["input"], outputs=False) == keys(body["input"], outputs=True)
        longer, _ = after(plan, [*items, *turn(chance, marks)])
        assert longer["input"][: len(body["input"])] == body["input"]
    assert [step for step in STEPS if used[step] < 3] == []


def test_no_step_changes_anything_a_second_time():
    chance, marks = random.Random(1), count()
    for _ in range(10):
        items = [item for _ in range(3) for item in turn(chance, marks)]
        for step in STEPS:
            once, _ = after([step], items)
            assert after([step], once["input"])[0]["input"] == once["input"], step.name
