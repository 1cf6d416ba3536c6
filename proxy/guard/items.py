"""The output items of one attempt, each with what inspection has learnt of it so far."""

import re
import sys
from typing import NamedTuple

from proxy.guard.leaks.arguments import is_suspect
from proxy.guard.policy import Policy
from proxy.wire import events
from proxy.wire.codec import Json, as_text, encode
from proxy.wire.events import Event
from proxy.wire.items import INERT_TYPES, arguments_of, is_surely_whole, is_whole, type_of
from proxy.wire.reasons import Reason

MAX_WHITESPACE = 16 * 1024
NEVER_CLEARED = sys.maxsize
"""The `text_end` of a message that has leaked, so that none of its later events can leave."""

# A run of that much whitespace. The lookbehind starts a match only at the start of a run, to keep the search linear.
_RUNAWAY = re.compile(rf"\s(?<!\s\s)\s{{{MAX_WHITESPACE - 1}}}")
NAMED_CALL_TYPES = ("function_call", "custom_tool_call")
# What OpenAI's models call the wrapper of parallel calls, which is no tool.
_WRAPPER_NAMES = ("multi_tool_use.parallel", "parallel")


class Fault(NamedTuple):
    reason: Reason
    description: str
    is_runaway: bool = False
    """A fault of size fails the turn even after a whole call, as the response may never end."""


LEAKED = Fault(Reason.LEAK, "the model wrote its internal call syntax as text")
NOT_WHOLE = Fault(Reason.MALFORMED, "upstream completed a response with a call that is not whole")
OVERGROWN = Fault(Reason.MALFORMED, "a tool call's arguments grew past MAX_HELD_BYTES", is_runaway=True)
FOREIGN_LEAK = Fault(Reason.LEAK, "the model wrote another model family's call syntax as text")
SUSPECT_ARGUMENTS = Fault(Reason.LEAK, "the model wrote its internal call syntax into a call's arguments")
REUSED_CALL_ID = Fault(Reason.MALFORMED, "upstream gave two different calls the same call_id")
_NO_NAME = Fault(Reason.MALFORMED, "upstream sent a call with no name")
_ENDLESS = Fault(Reason.MALFORMED, "a tool call's arguments ran into endless whitespace", is_runaway=True)
_GARBLED_NAME = Fault(Reason.MALFORMED, "the model wrote its internal call syntax as a tool's name")


class Item:
    def __init__(self, body: Json, policy: Policy, *, position: int, scanned: bool) -> None:
        self.body = body
        self.policy = policy
        self.position = position
        self.scanned = scanned
        """Whether the model is one whose text is scanned for Harmony."""
        self.done = False
        self.was_streamed = False
        """Whether an event of its own said that it is done, and not only the final `output`."""
        self.fault: Fault | None = None
        self.is_omitted = False
        """Whether the client is not to get it, because it has the same from another item."""
        self.text_end = 0
        """How many characters of text the item has, up to and including its latest event."""
        self.cleared = 0
        """How many of them may be shown."""

    @property
    def only_leads(self) -> bool:
        """Whether the item is nothing on its own, and shares the fate of the one after it."""
        return False

    def take(self, event: Event) -> None:
        if event.item is not None:
            self.body = event.item
            if event.type == events.ITEM_DONE:
                self.was_streamed = True
                self.finish(event.item)

    def finish(self, body: Json) -> None:
        self.body = body
        self.done = True

    def confirm(self, body: Json | None) -> None:
        """The response has ended, and its `output` has the item like this, if at all."""


def is_inert(hosted: Json) -> bool:
    """Whether it changes nothing. That holds for a hosted custom call, which can only be a search of xAI's."""
    return type_of(hosted) in INERT_TYPES or type_of(hosted) == "custom_tool_call"


class Hosted(Item):
    """A hosted tool's item, or one of an unknown type. Nothing about it can be wrong."""

    @property
    def is_inert(self) -> bool:
        return is_inert(self.body)

    @property
    def may_have_acted(self) -> bool:
        return not (self.done and self.is_inert)


class Reasoning(Item):
    @property
    def only_leads(self) -> bool:
        return True

    def take(self, event: Event) -> None:
        self.text_end += len(event.delta or "")
        self.cleared = self.text_end
        super().take(event)


class Call(Item):
    """A call that the client is to run."""

    size = 0
    """The bytes of its events so far."""
    whole = False
    suspect = False
    """Whether its arguments hold what looks like the model's call syntax."""
    retracted = False
    """Whether the terminal event says that it is incomplete after all."""
    is_followed = False
    """Whether another item began after this one was done."""
    _trailing_whitespace = 0

    @property
    def survives_a_break(self) -> bool:
        """Servers close the calls that are open when a response breaks off, and those only look whole."""
        return self.whole and (self.is_followed or is_surely_whole(self.body))

    @property
    def is_awaited(self) -> bool:
        """Whether the call is whole, and upstream may wait in mid-response for its output."""
        return self.whole and (self.body.get("async") is True or self.policy.request.is_multi_agent)

    def take(self, event: Event) -> None:
        self.size += len(event.frame or event.data)
        if event.delta:
            self._count_whitespace(event.delta)
        super().take(event)
        self._check_growth(self.size, is_endless=self._trailing_whitespace >= MAX_WHITESPACE)

    def finish(self, body: Json) -> None:
        super().finish(body)
        given = arguments_of(body)
        arguments = given if isinstance(given, str) else encode(given).decode()
        self._check_name(as_text(body.get("name")))
        is_endless = len(arguments) >= MAX_WHITESPACE and _RUNAWAY.search(arguments) is not None
        self._check_growth(len(arguments), is_endless=is_endless)
        self.whole = is_whole(body) and not self.fault
        if self.whole and self.scanned:
            self.suspect = is_suspect(arguments)

    def confirm(self, body: Json | None) -> None:
        self.retracted = body is not None and body.get("status") == "incomplete"

    def reject(self, fault: Fault) -> None:
        self.fault = fault
        self.whole = False

    def omit(self) -> None:
        """It is a copy of another call, so nothing that is wrong with it matters."""
        self.is_omitted = True
        self.fault = None
        self.suspect = False

    def _count_whitespace(self, delta: str) -> None:
        if delta.isspace():
            self._trailing_whitespace += len(delta)
        else:
            self._trailing_whitespace = len(delta) - len(delta.rstrip())

    def _check_name(self, name: str) -> None:
        looks_like_syntax = name in _WRAPPER_NAMES or "<|" in name
        if looks_like_syntax and name not in self.policy.tool_names:
            self.reject(_GARBLED_NAME)
        elif not name.strip() and type_of(self.body) in NAMED_CALL_TYPES:
            self.reject(_NO_NAME)

    def _check_growth(self, size: int, *, is_endless: bool) -> None:
        if is_endless:
            self.reject(_ENDLESS)
        elif size > self.policy.settings.max_held_bytes:
            self.reject(OVERGROWN)
