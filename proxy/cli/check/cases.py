"""What is tried. Each case is a short conversation, which ends in an `Objection` unless all goes well."""

from collections.abc import Callable
from dataclasses import dataclass

from proxy.cli.check.client import Ask, Client, Objection, Response
from proxy.settings import InjectedFault
from proxy.wire.codec import Json

NOTE = "Water the plants, feed the cat, take out the bins and lock the back door."
_PARAMETERS = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
_TOOLS = [{"type": "function", "name": "save_note", "parameters": _PARAMETERS}]


def _message(role: str, text: str) -> Json:
    return {"type": "message", "role": role, "content": text}


def _call(call_id: str, arguments: str) -> Json:
    return {"type": "function_call", "call_id": call_id, "name": "save_note", "arguments": arguments}


def _output(call: Json) -> Json:
    return {"type": "function_call_output", "call_id": call.get("call_id"), "output": "saved"}


_QUESTION = [_message("user", "In one sentence, what is a lighthouse for?")]
# With one worked example, even the smallest models call the tool.
_EXAMPLE_CALL = _call("call_example", '{"text": "Buy milk."}')
_EXAMPLE = [_message("user", "Save this note: Buy milk."), _EXAMPLE_CALL]
_TASK = [*_EXAMPLE, _output(_EXAMPLE_CALL), _message("assistant", "The note is saved.")]
_TASK += [_message("user", f"Save this note: {NOTE}")]


def _ask_for_a_call(ask: Ask, **fields: object) -> Response:
    response = ask({"tools": _TOOLS, "input": _TASK, **fields})
    if not response.calls:
        raise Objection("skipped", "the model did not call the tool")
    return response


def answer(client: Client) -> None:
    if not client.ask({"input": _QUESTION}).text.strip():
        raise Objection("skipped", "the model gave no answer")


def refused_parameter(client: Client) -> None:
    """Agents send these hints whatever their model, and few models take all three."""
    hints = {"temperature": 0.5, "reasoning": {"effort": "minimal"}, "prompt_cache_retention": "24h"}
    client.ask({"input": _QUESTION, **hints})


def call(client: Client) -> None:
    _ask_for_a_call(client.ask)


def tool_chain(client: Client) -> None:
    calls = [_call(made.get("call_id", ""), made.get("arguments", "")) for made in _ask_for_a_call(client.ask).calls]
    client.ask({"tools": _TOOLS, "input": [*_TASK, *calls, *map(_output, calls)]})


def orphaned_call(client: Client) -> None:
    client.ask({"tools": _TOOLS, "input": [*_EXAMPLE, _message("user", "Is it saved?")]})


def token_limit(client: Client) -> None:
    """A first request shows how long the model thinks and writes, so that the limit can be put inside its call."""
    usage = _ask_for_a_call(client.ask).usage
    tokens = usage.get("output_tokens")
    if not isinstance(tokens, int):
        raise Objection("skipped", "the server does not count tokens")
    # The note is longer than these ten tokens, and OpenAI takes no limit below 16.
    _ask_for_a_call(client.ask, max_output_tokens=max(tokens - 10, 16))


def stored_chain(client: Client) -> None:
    _chain(client.ask, store=True)


def socket_chain(client: Client) -> None:
    with client.socket() as ask:
        _chain(ask, store=False)


def _chain(ask: Ask, *, store: bool) -> None:
    first = _ask_for_a_call(ask, store=store)
    ask({"tools": _TOOLS, "input": list(map(_output, first.calls)), "previous_response_id": first.id})


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    play: Callable[[Client], None]
    requests: int
    """The requests of both sides together, with the retries that are expected."""
    fault: InjectedFault | None = None
    optional: bool = False
    """A server may lack what it needs. To tell, it runs alone with no fault."""

    @property
    def is_healthy(self) -> bool:
        return self.play in (answer, tool_chain) and not self.fault

    @property
    def stores(self) -> bool:
        return self.play is stored_chain


CASES = (
    Case("answer", "A healthy answer", answer, 2),
    Case("tool-chain", "A healthy tool chain", tool_chain, 4, optional=True),
    Case("orphan", "An earlier call has no output", orphaned_call, 2),
    Case("parameter", "The server refuses a parameter", refused_parameter, 4),
    Case("real-limit", "A real token limit cuts a call", token_limit, 7),
    Case("cut-call", "The stream dies inside a call", call, 3, "cut-call"),
    Case("cut-answer", "The stream dies inside an answer", answer, 3, "cut-answer"),
    Case("leak", "The model writes its call as text", call, 3, "leak"),
    Case("limit", "A staged token limit cuts a call", call, 3, "limit"),
    Case("outage", "The service is overloaded", answer, 1, "outage"),
    Case("chain", "A stored chain, after a retry", stored_chain, 5, "cut-call", optional=True),
    Case("socket", "A WebSocket chain, after a retry", socket_chain, 5, "cut-call", optional=True),
)
