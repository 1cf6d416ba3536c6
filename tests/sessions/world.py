"""An upstream that does not cooperate. All that it does is decided by a seed, the turn and the request's number."""

import json
import random
from dataclasses import dataclass

from proxy.upstream.errors import Cut
from tests.support.script import LEAK, call, cut_call, error_body, preamble, say, stream, think, whole

ANSWER = "The plants are watered on Friday, the bins go out on Monday, and the rent is due on the first of the month."
BOAST = "I have saved the whole list."
SLOW_SECONDS = 15

TEMPERS = ("obeys", "ignores", "echoes", "boasts", "repeats_half", "imitates", "falls_silent")
FAULTS = ("limit", "cut", "leak", "malformed", "unknown_tool", "no_answer")
DISLIKES = ("developer", "calls", "retention", "effort", "pattern")

_CHANCE_ERRORS = [
    (500, "The model produced invalid content. Consider modifying your prompt.", "model_error"),
    (500, "error parsing tool call: unexpected end of JSON input", None),
    (400, "Failed to call a function. Please adjust your prompt.", "tool_use_failed"),
    (400, "Bad Request", None),
    (400, "Invalid input: a message has an unexpected role.", None),
    (500, "Template error: could not render messages.", None),
    (500, "The server had an error.", "server_error"),
    (503, "The server is overloaded.", "server_is_overloaded"),
    (429, "Rate limit reached. Please try again in 2s.", "rate_limit_exceeded"),
    (504, "Gateway timeout.", None),
    (408, "Request timeout.", None),
]
_WORDS = ["invalid", "content", "reasoning", "role", "item", "message", "input", "tool", "call", "failed", "parse"]
_TURNED_AWAY = (400, 429, 503)


@dataclass
class Move:
    """What upstream does with one request."""

    reply: object
    seconds: float = 0
    fault: str | None = None
    has_run: bool = True
    """Whether the model or a hosted tool may have worked on it."""


class World:
    def __init__(self, seed):
        dice = random.Random(seed)
        self.seed = seed
        self.temper = dice.choice(TEMPERS)
        self.dislike = dice.choice([None] * len(DISLIKES) + list(DISLIKES))
        self.error_rate = dice.choice([0, 0.3, 0.6])
        self.fault_rate = dice.choice([0.2, 0.5, 0.8])
        self.poisoned_turn = dice.choice([None, None, None, 1])
        """A turn whose request always gets a 500."""

    def move(self, body, turn, number, *, is_calm, wants_call):
        """Once it is calm, nothing happens by chance any more."""
        dice = random.Random(f"{self.seed} {turn} {number}")
        if turn == self.poisoned_turn:
            return Move((500, error_body("The server had an error.", "server_error")), fault="error")
        if not is_calm and dice.random() < self.error_rate:
            return _chance_error(dice)
        if refusal := self._refusal(body):
            return Move((400, refusal), fault="error", has_run=False)
        fault = dice.choice(FAULTS) if not is_calm and dice.random() < self.fault_rate else None
        items, fault = self._written(body, fault, wants_call)
        # A reply in one piece breaks off after the model has worked. A quick break could be a server that restarts.
        seconds = SLOW_SECONDS if fault == "cut" and not body["stream"] else 0
        return Move(_sent(items, fault, body["stream"], dice), seconds, fault)

    def _refusal(self, body):
        roles_and_types = {item.get(field) for item in body["input"] for field in ("role", "type")}
        match self.dislike:
            case "developer" if "developer" in roles_and_types:
                return error_body("This server takes no message from a developer.")
            case "calls" if "function_call" in roles_and_types:
                return error_body("Invalid input: an item has an unknown type.")
            case "retention" if "prompt_cache_retention" in body:
                return error_body("Unsupported parameter: prompt_cache_retention", param="prompt_cache_retention")
            case "effort" if body["reasoning"].get("effort") == "xhigh":
                words = "Unsupported value: 'xhigh'. Supported values are: 'low', 'medium', and 'high'."
                return error_body(words, "unsupported_value", "reasoning.effort")
            case "pattern" if '"pattern":' in json.dumps(body["tools"]):
                words = "Invalid schema for function 'save_note': regex lookaround is not supported in 'pattern'."
                return error_body(words, "invalid_function_parameters", "tools[0].parameters")
        return None

    def _written(self, body, fault, wants_call):
        """The model's items, and the fault that they have."""
        *_, before_last, last = [{}, *body["input"]]
        note = words_of(last) if words_of(last).startswith("[turnguard]") else ""
        quotes = [words_of(item) for item in body["input"] if words_of(item).startswith("[Earlier call")]
        if self.temper == "imitates" and quotes:
            return [think(), say(quotes[-1])], "imitation"
        if note and before_last.get("role") == "assistant" and ANSWER.startswith(words_of(before_last)):
            return [think(), _answer(self._resumed(words_of(before_last), note))], None
        if note and self.temper != "obeys":
            return self._told(note)
        if fault == "no_answer":
            return [think(), say("")] if self.temper == "falls_silent" else [think()], fault
        if not wants_call:
            return [think(), _answer(ANSWER)], fault if fault == "cut" else None
        last_item = {"limit": cut_call(), "leak": say(LEAK), "malformed": call("{"), "unknown_tool": call(name="post")}
        return [think(), preamble(), last_item.get(fault) or call()], fault

    def _resumed(self, so_far, note):
        match self.temper:
            case "obeys":
                return ANSWER
            case "echoes" | "imitates":
                return f"{so_far}\n\n{note.removeprefix('[turnguard]')}"
            case "repeats_half":
                return f"{so_far}."
            case _:
                return BOAST

    def _told(self, note):
        match self.temper:
            case "ignores":
                return [think(), cut_call()], "limit"
            case "echoes" | "imitates":
                return [think(), say(note)], None
            case "falls_silent":
                return [say("")], None
            case _:
                return [think(), _answer(BOAST)], None


def words_of(item):
    content = item.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _answer(text):
    return say(text) | {"phase": "final_answer"}


def _chance_error(dice):
    status, words, code = dice.choice(_CHANCE_ERRORS)
    if dice.random() < 0.3:
        status, words, code = dice.choice([400, 500]), " ".join(dice.sample(_WORDS, 5)), None
    body = {"error": {"message": words, "code": code}}
    has_run = status not in _TURNED_AWAY or code == "tool_use_failed"
    return Move((status, body), SLOW_SECONDS if status in (408, 504) else 0, "error", has_run)


def _sent(items, fault, is_streamed, dice):
    cut_by = "max_output_tokens" if fault == "limit" else None
    if not is_streamed:
        return Cut("the connection broke") if fault == "cut" else whole(*items, cut_by=cut_by)
    events = stream(*items, cut_by=cut_by, piece=12)
    if fault != "cut":
        return events
    deltas = [at for at, event in enumerate(events) if "delta" in event and event["output_index"] == len(items) - 1]
    return events[: dice.choice(deltas[1:-1])]
