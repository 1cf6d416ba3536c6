"""One fault of a drill: which items it can strike, and what it makes of them."""

from collections.abc import Callable
from dataclasses import dataclass
from uuid import uuid4

from proxy.settings import InjectedFault
from proxy.wire.codec import Json, as_text
from proxy.wire.items import INERT_TYPES, is_client_call, message, text_part, type_of
from proxy.wire.request import Request

CUT_MESSAGE = "the connection broke before the reply had ended (injected by Turnguard)"
AT_THE_LIMIT: Json = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}


@dataclass
class Fault:
    name: InjectedFault
    request: Request
    claim: Callable[[], bool]
    """Takes the fault for this turn. It returns False if another turn was first."""

    @property
    def lane(self) -> Json:
        """The field that an event needs to reach this turn on a socket."""
        return {"stream_id": self.request.stream_id} if self.request.stream_id else {}

    def fits(self, item: Json) -> bool:
        is_message = type_of(item) == "message"
        if self.name == "cut-answer":
            return is_message and item.get("phase") != "commentary"
        if self.name == "leak":
            leak_would_be_found = bool(self._first_tool()) and not self.request.asks_for_json
            return leak_would_be_found and (is_message or is_client_call(item))
        return is_client_call(item)

    def leaked_call(self) -> Json:
        """A call in Hermes' syntax, a leak from any model. It is not JSON, so that no unguarded client can run it."""
        call = f'{{"name": "{self._first_tool()}", "arguments": {{"injected by Turnguard"}}}}'
        part = text_part(f"<tool_call>\n{call}\n</tool_call>")
        return {"id": f"msg_{uuid4().hex}", "status": "completed", **message("assistant", part)}

    def _first_tool(self) -> str:
        names = (as_text(tool["name"]) for tool in self.request.tools if tool["type"] in ("function", "custom"))
        return next(names, "")


def may_have_acted(item: Json) -> bool:
    """Whether the item is a hosted tool's. A turn that has one cannot be retried, so no drill strikes it."""
    return not is_client_call(item) and type_of(item) not in INERT_TYPES | {"message", "reasoning"}


def cut_off(call: Json, streamed: str = "") -> Json:
    """The call as a token limit would leave it. In a stream, its arguments are what has been streamed."""
    fields = [name for name in ("arguments", "input") if isinstance(call.get(name), str)]
    return call | {name: first_half(streamed or call[name]) for name in fields} | {"status": "incomplete"}


def first_half(text: str) -> str:
    return text[: len(text) // 2]
