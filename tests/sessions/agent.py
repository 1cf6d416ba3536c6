"""An agent that plays one session against a `World`, alone or through the proxy."""

import json
import random
from dataclasses import dataclass, field

from tests.sessions.world import words_of
from tests.support.play import FakeServices, Playbook, loop, pass_time
from tests.support.promises import Seen
from tests.support.script import TOOLS, ask, request, result, say, sse, stream

STORMY_TURNS = 5
CALM_TURNS = 3
CLIENT_TRIES = 3

_TEXT = {"type": "string", "pattern": "^(?!#)"}
_SCHEMA = {"type": "object", "properties": {"text": _TEXT}}
_USUAL_FIELDS = {
    "tools": [TOOLS[0] | {"parameters": _SCHEMA, "strict": False}],
    "store": False,
    "reasoning": {"effort": "xhigh"},
    "prompt_cache_retention": "24h",
}
_MAIL = {"type": "mcp", "server_label": "mail", "server_url": "http://127.0.0.1/mcp"}
_CODE = {"type": "code_interpreter", "container": "cntr_1"}


@dataclass
class Try:
    """One request of the client's, and what came of it."""

    body: dict
    moves: list = field(default_factory=list)
    sent: list = field(default_factory=list)
    seconds: float = 0
    status: int = 200
    response: dict | None = None
    """None if the client raises."""

    @property
    def is_loud(self):
        return self.response is None

    @property
    def calls(self):
        return [item for item in self.response["output"] if item["type"] == "function_call"]

    @property
    def texts(self):
        return [words_of(item) for item in self.response["output"] if item["type"] == "message"]

    @property
    def seconds_paused(self):
        return self.seconds - sum(move.seconds for move in self.moves)


class Agent:
    """It sends a request again after a 408, a 429 or a 5xx, as OpenAI's SDKs do."""

    def __init__(self, world, *, is_guarded):
        dice = random.Random(f"agent {world.seed}")
        self.world = world
        self.is_streamed = dice.random() < 0.75
        acting_tool = dice.choice([None, None, None, _MAIL if self.is_streamed else _CODE])
        self.has_effects = acting_tool is not None
        self.wants_call = [dice.random() < 0.7 for _ in range(STORMY_TURNS + CALM_TURNS)]
        self._fields = _USUAL_FIELDS | {"stream": self.is_streamed}
        if acting_tool:
            self._fields["tools"] = [*self._fields["tools"], acting_tool]
        self._services = FakeServices() if is_guarded else None
        self._history = [{"type": "message", "role": "developer", "content": "Never deploy."}]
        self.turns = [self._take_turn(turn) for turn in range(len(self.wants_call))]

    def _take_turn(self, turn):
        self._history.append(ask(f"Do step {turn}."))
        tries = [self._try(turn, 0)]
        while len(tries) < CLIENT_TRIES and (tries[-1].status in (408, 429) or tries[-1].status >= 500):
            self._let_a_neighbour_succeed()
            tries.append(self._try(turn, 1000 * len(tries)))
        if not tries[-1].is_loud:
            self._history += [*tries[-1].response["output"], *map(result, tries[-1].calls)]
        pass_time(1)
        return tries

    def _let_a_neighbour_succeed(self):
        if self._services:
            Playbook({"input": "Hello."}, services=self._services).reply(stream(say()))

    def _try(self, turn, first_number):
        attempt = Try(request(*self._history, **self._fields))

        def move(body):
            number = first_number + len(attempt.moves)
            is_calm = turn >= STORMY_TURNS
            attempt.sent.append(body)
            attempt.moves.append(self.world.move(body, turn, number, is_calm=is_calm, wants_call=self.wants_call[turn]))
            return attempt.moves[-1]

        attempt.status, got = self._guarded(attempt, move) if self._services else _alone(move(attempt.body))
        attempt.response = _read(got) if attempt.status == 200 else None
        return attempt

    def _guarded(self, attempt, move):
        started_at = loop().time()
        turn = Playbook(attempt.body, services=self._services)
        while not turn.finish:
            if len(turn.sent) == len(attempt.moves):
                turn.wait(0.25)
                continue
            made = move(turn.sent[-1])
            turn.wait(made.seconds)
            turn.reply([sse(made.reply)] if isinstance(made.reply, list) else made.reply)
        attempt.seconds = loop().time() - started_at
        if turn.raw:
            return 200, Seen(turn.raw).events
        return turn.record.status, turn.finish.body and json.loads(turn.finish.body)


def _alone(move):
    if isinstance(move.reply, Exception):
        return 502, None
    return move.reply if isinstance(move.reply, tuple) else (200, move.reply)


def _read(got):
    """As a strict client does: it raises unless the response is completed and all its calls can be read."""
    if isinstance(got, list):
        got = got[-1].get("response", {})
    arguments = [item["arguments"] for item in got.get("output", []) if "arguments" in item]
    return got if got.get("status") == "completed" and all(each.endswith("}") for each in arguments) else None
