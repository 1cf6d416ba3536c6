"""A scripted model that does the task in rounds of reasoning, a preamble and two calls, and meets a fault in one."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tests.support.script import ask, call, error_body, preamble, say, stream, think
from tests.support.socket_upstream import Close, error_frame, too_old
from tests.support.task import ANSWER, NOTES, PREAMBLE, PROMPT, SECOND_PROMPT, WEDGED, Job
from tests.support.upstream import plain

SHORT_SILENCE = 0.2
"""The proxy's MAX_SILENCE_SECONDS for a slow case."""
MOST_FAULTS = 12
"""Some clients try again for ever, so a fault that lasts turns into a refusal after this many."""


def note_call(note):
    return call(json.dumps({"text": note}))


def _events(*items, **fields):
    """With every field that the SDK's types require, since LiveKit enforces them."""
    events = stream(*items, parallel_tool_calls=True, tool_choice="auto", tools=[], **fields)
    events[-1]["response"]["usage"]["input_tokens_details"]["cache_write_tokens"] = 0
    return [event | {"logprobs": []} if "output_text" in event["type"] else event for event in events]


def _opening():
    return [think(), preamble(PREAMBLE)]


def _answer():
    return [think(), say(ANSWER) | {"phase": "final_answer"}]


def _cut(*items):
    """The stream stops inside the last item."""
    events = _events(*items)
    return events[: [at for at, event in enumerate(events) if "delta" in event][-2]]


def _limited(*items):
    *before, last = items
    half = last | {"arguments": last["arguments"].partition(" on Friday")[0], "status": "incomplete"}
    return _events(*before, half, cut_by="max_output_tokens")


def _leak(of):
    return say(f"to=functions.{of['name']}  桃花json\n{of['arguments']}")


def _slowly(events):
    """Each item takes three times SHORT_SILENCE, and is never silent for that long."""
    steps = []
    for event in events:
        alike = sum("delta" in other and other["item_id"] == event.get("item_id") for other in events)
        steps += [3 * SHORT_SILENCE / alike, event] if "delta" in event else [event]
    return steps


def _overlapping(*items):
    """No item is done before the last has been written, as with llama.cpp."""
    *events, ending = _events(*items)
    events.sort(key=lambda event: event["type"].endswith(".done"))
    return [event | {"sequence_number": number} for number, event in enumerate([*events, ending])]


@dataclass
class Case:
    fault: Callable | None = None
    """Makes the reply to a round, from the calls that were due."""
    times: float = 1
    """How often it comes. The second prompt ends it."""
    claims_success_when_told: bool = False
    """Once a request has more in it than the one that met the fault, the model answers as if the notes were saved."""
    round: int | None = None
    """In which round it comes, if not the transport's usual one. The third is the answer."""
    slow: bool = False
    limit: int | None = None
    """A token limit of upstream's own, below the request's."""
    asks: dict = field(default_factory=dict)
    """What the case sets in the client's job."""

    def job(self, base_url, **more):
        return Job(base_url, **more | self.asks)


_TWO_PROMPTS = {"prompts": [PROMPT, SECOND_PROMPT]}
HTTP_CASES = {
    "Healthy": Case(),
    "Slow": Case(lambda a, b: _slowly(_events(*_opening(), a, b)), slow=True),
    "Orphan": Case(asks={"orphan": True}),
    "Leak": Case(lambda a, b: _events(think(), _leak(a))),
    "Leak after preamble": Case(lambda a, b: _events(*_opening(), _leak(a))),
    "Cut": Case(lambda a, b: _cut(think(), a)),
    "Cut after preamble": Case(lambda a, b: _cut(*_opening(), a)),
    "Cut in second call": Case(lambda a, b: _cut(*_opening(), a, b)),
    "Slow cut": Case(lambda a, b: _slowly(_cut(think(), a)), slow=True),
    "Limit": Case(lambda a, b: _limited(*_opening(), a)),
    "False claim": Case(lambda a, b: _limited(*_opening(), a), times=math.inf, claims_success_when_told=True),
    "Unknown tool": Case(lambda a, b: _events(*_opening(), a | {"name": "take_note"})),
    "Cut answer": Case(lambda: _cut(*_answer()), round=3, asks=_TWO_PROMPTS),
    "Salvage": Case(lambda a, b: _cut(*_opening(), a, b), times=math.inf, asks={"store": False}),
    "Stored salvage": Case(lambda a, b: _cut(*_opening(), a, b), times=math.inf),
    "Lasting limit": Case(lambda a, b: _limited(*_opening(), a), times=math.inf, asks=_TWO_PROMPTS),
    "Lasting cut": Case(lambda a, b: _cut(*_opening(), a), times=math.inf),
}
LIMIT_CASES = {
    "Three cuts": replace(HTTP_CASES["Limit"], times=3),
    "Three cuts, low limit": replace(HTTP_CASES["Limit"], times=3, limit=1000),
    "Four cuts": replace(HTTP_CASES["Limit"], times=4),
    "Lasting low limit": replace(HTTP_CASES["Limit"], times=math.inf, limit=1000),
}
SLOW_IN_AN_OPEN_ITEM = Case(lambda a, b: _slowly(_overlapping(preamble(PREAMBLE), a, b)), slow=True)
SOCKET_CASES = {
    "Healthy": Case(),
    "Leak": Case(lambda a, b: _events(*_opening(), _leak(a))),
    "Close in a call": Case(lambda a, b: [*_cut(*_opening(), a), Close(1011)]),
    "Interrupted tool": Case(asks={"orphan": True}),
    "60 minutes": Case(lambda a, b: [too_old(), Close()]),
    # The tools take a second, so that the close has reached the client before its next turn.
    "Close between turns": Case(lambda a, b: [*_events(*_opening(), a, b), Close()], asks={"tool_seconds": 1}),
    "Cut answer": Case(lambda: [*_cut(*_answer()), Close(1011)], round=3, asks=_TWO_PROMPTS),
    "Close when unstored": Case(lambda: [*_events(think())[:-1], Close(1011)], round=3, asks={"store": False}),
    "Lasting close": Case(lambda a, b: [*_cut(*_opening(), a), Close(1011)], times=math.inf),
}


class Model:
    """Takes over an upstream's answers. It asks for the notes whose results the history lacks, then gives ANSWER."""

    def __init__(self, upstream, case, client):
        self._upstream, self._case = upstream, case
        self._make_call = getattr(client, "make_call", note_call)  # a coding agent has tools of its own
        self.faults = 0
        self._history = []  # of the last request
        self._notes = {}  # of the calls that were sent whole, by `call_id`
        self._last_fault = None, None  # its request, and its response's id
        self._stored = {}  # the output of each response, by its id
        upstream.forget()
        upstream.histories[WEDGED] = [ask(), call()]

    @classmethod
    def over_http(cls, upstream, case, client=None):
        """The fault comes in the first round, so that two later turns have to carry what it left."""
        model = cls(upstream, case, client)
        upstream.answer = model._answer_http
        return model

    @classmethod
    def over_socket(cls, upstream, case, client=None):
        """The fault comes in the second round, which has a parent."""
        model = cls(upstream, case, client)
        upstream.answer = lambda body: model._reply(body, faulty_round=2) or [error_frame("Too many tries.")]
        return model

    def remembers_the_answer(self):
        """Whether the last request's history holds the whole answer."""
        contents = [item["content"] for item in self._history if item.get("role") == "assistant"]
        texts = [each if isinstance(each, str) else "".join(part["text"] for part in each) for each in contents]
        return ANSWER in texts

    def reminders(self):
        """How many outputs in the last request's history have the proxy's line about a shortened call."""
        return sum("[turnguard]" in json.dumps(item.get("output")) for item in self._history)

    def _answer_http(self, received):
        body = received.json
        if refusal := self._refusal_of_items(body):
            return refusal
        stored = {item["id"]: item for output in self._stored.values() for item in output}
        body["input"] = [stored[item["id"]] if _is_reference(item) else item for item in body["input"]]
        refusal = self._upstream.refusal_of(replace(received, body=json.dumps(body).encode()))
        return refusal or self._reply(body, faulty_round=1) or plain(error_body("Too many tries."), 400)

    def _refusal_of_items(self, body):
        outputs = [[item["id"] for item in output] for output in self._stored.values()]
        sent = [item.get("id") for item in body["input"]]
        for item in body["input"]:
            needs_lookup = _is_reference(item) or (
                item.get("type") == "reasoning" and not item.get("encrypted_content")
            )
            if needs_lookup and not any(item.get("id") in ids for ids in outputs):
                return plain(error_body(f"Item with id '{item.get('id')}' not found.", param="input"), 404)
        for thought, follower, *_ in (output for output in self._stored.values() if len(output) > 1):
            if thought["id"] in sent and follower["id"] not in sent:
                lack = f"Item '{thought['id']}' of type 'reasoning' was provided without its required following item."
            elif follower["id"] in sent and thought["id"] not in sent:
                lack = f"Item '{follower['id']}' of type '{follower['type']}' was provided without its required "
                lack += f"'reasoning' item: '{thought['id']}'."
            else:
                continue
            return plain(error_body(lack, param="input"), 400)
        return None

    def _reply(self, body, faulty_round):
        history = self._history = self._upstream.history_of(body)
        results = [item for item in history if item.get("type") == "function_call_output"]
        saved = {self._notes.get(item["call_id"]) for item in results if _says_saved(item["output"])}
        due = [note for note in NOTES if note not in saved]
        calls = [self._make_call(note) for note in due[:2]]

        if body == self._last_fault[0]:  # a retry: upstream never stored the attempt that was given up
            self._stored.pop(self._last_fault[1], None)
            self._upstream.histories.pop(self._last_fault[1], None)
        fault_is_due = self._case.fault and len(due) == len(NOTES) - 2 * ((self._case.round or faulty_round) - 1)
        was_told = self.faults and len(body["input"]) > len(self._last_fault[0]["input"])
        if was_told and self._case.claims_success_when_told:
            reply = _events(*_answer())
        elif fault_is_due and self.faults < self._case.times and SECOND_PROMPT not in json.dumps(history):
            self.faults += 1
            if self.faults > MOST_FAULTS:
                return None
            reply = self._case.fault(*calls)
            self._last_fault = body, reply[0].get("response", {}).get("id")
        else:
            reply = _events(*_opening(), *calls) if calls else _events(*_answer())

        finished = [step.get("item") for step in reply if isinstance(step, dict)]
        self._notes |= {made["call_id"]: note for made, note in zip(calls, due, strict=False) if made in finished}
        ending = reply[-1].get("response") if isinstance(reply[-1], dict) else None
        if ending and ending["status"] == "incomplete":
            ending["usage"]["output_tokens"] = self._case.limit or body.get("max_output_tokens") or 128_000
        if ending and body.get("store") is not False:
            self._stored[ending["id"]] = ending["output"]
        return reply


def _is_reference(item):
    return item.get("type") == "item_reference"


def _says_saved(output):
    """A client's complaint about a broken call can quote the command, which holds the word too."""
    return "saved" in json.dumps(output).replace("echo saved", "")
