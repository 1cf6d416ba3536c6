"""Finds what is wrong with one attempt. It holds nothing back, and changes no event.

A reply in one piece is a response that ends with all its items unseen, so it is judged by the same code.
"""

from collections.abc import Container

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import FOREIGN_LEAK, OVERGROWN, Call, Item
from proxy.guard.judge import judge, truncation_of
from proxy.guard.output_items import OutputItems
from proxy.guard.policy import Policy, read_limit
from proxy.guard.verdict import NO_TERMINAL_EVENT, OTHER_FAMILY, SUSPECT, Verdict
from proxy.wire import events
from proxy.wire.codec import as_text
from proxy.wire.errors import ApiError
from proxy.wire.events import Event, Response

_ENDS = events.ENDINGS | {events.DONE_MARKER}
_ITEM_COST = 256
# The inspector and the writer each keep the text, and the events that close it will repeat it.
_CHARACTER_COST = 6


class Inspector:
    def __init__(self, policy: Policy, released: Container[Item]) -> None:
        self.output = OutputItems(policy, released)
        self.response: Response | None = None
        """Upstream's latest word on the response."""
        self.terminal: Event | None = None
        self.error_event: Event | None = None
        self.awaits_rest_of_failure = False
        """Before its verdict, upstream has sent one of `error` and `response.failed`, and the other may follow."""
        self.memory = 0
        """The bytes that what has come is counted for."""
        self._remembered_bytes = 0
        self._policy = policy
        self._released = released
        self._read_limit = read_limit(policy.settings)
        self._has_warned = False
        self._has_named_a_suspect = False
        self._status: str | None = None

    def item_of(self, event: Event) -> Item | None:
        if event.type in _ENDS or self.awaits_rest_of_failure:
            return None
        return self.output.item_of(event)

    def feed(self, event: Event, item: Item | None) -> Verdict | None:
        """Take the next event, with its `item_of`."""
        if item is None:
            return self._feed_other(event)
        item.take(event)
        self.memory += _CHARACTER_COST * len(event.delta or "") if item.text_end else 0
        if event.item is not None:
            self._remembered_bytes += (size := len(event.frame) + _ITEM_COST)
            self.memory += 2 * size
            if item.done and isinstance(item, Call):
                self.output.note_done(item)
        if item.fault or item.done or item.text_end > self._read_limit:
            return self._finding_in(item)
        return None

    def takes_clean_text(self, message: AssistantMessage, text: str) -> bool:
        """The same as `feed` for deltas that hold this text, but only if nothing about them needs a closer look."""
        is_too_long = message.text_end + len(text) > self._read_limit
        if is_too_long or self.awaits_rest_of_failure or not message.take_if_clean(text):
            return False
        self.memory += _CHARACTER_COST * len(text)
        return True

    def unfinished_frame(self, size: int) -> Verdict | None:
        """Upstream has sent this much without ending an event."""
        if size <= self._read_limit:
            return None
        last = self.output.last
        in_a_call = isinstance(last, Call) and not last.done
        return Verdict.of_fault(OVERGROWN) if in_a_call else Verdict.of_excess("an event")

    def broke(self, verdict: Verdict) -> Verdict:
        """The attempt is over with no response to judge. An error that upstream has reported says more."""
        return self._failure() if self.awaits_rest_of_failure else verdict

    def conclude(self, response: Response, status: str) -> Verdict:
        """Judge a response that has ended."""
        self.note(response)
        self.output.reconcile(response.output)
        if status == "failed":
            return self._failure()
        self._status = status
        return self._judge(status)

    def go_on(self) -> Verdict | None:
        """A provisional verdict has found no retry. If the response has ended, this is the next verdict on it."""
        for message in self.output.messages:
            if message.fault is FOREIGN_LEAK:
                message.let_leak_pass()
        return None if self._status is None else self._judge(self._status)

    def note(self, response: Response) -> None:
        self.response = response
        self.output.note_model(as_text(response.model))

    def _judge(self, status: str) -> Verdict:
        assert self.response
        if any(message.fault is FOREIGN_LEAK for message in self.output.messages):
            return OTHER_FAMILY
        verdict = judge(self.output, truncation_of(self.response, status, self._policy), self._released, self._policy)
        # A call that shows only in the final `output` has had no event on which to raise a suspicion.
        if not (verdict.failure or self._has_named_a_suspect) and any(call.suspect for call in self.output.calls):
            self._has_named_a_suspect = True
            return SUSPECT
        return verdict

    def _finding_in(self, item: Item) -> Verdict | None:
        if item.fault is FOREIGN_LEAK:
            return OTHER_FAMILY
        if item.fault:
            # After a call the agent may yet go on without the bad item. The end of the response will tell.
            calls = self.output.calls
            may_go_on = bool(calls) and calls[0].position < item.position and not item.fault.is_runaway
            finding = Verdict.of_fault(item.fault, provisional=may_go_on)
        elif max(item.text_end, self._remembered_bytes) > 2 * self._read_limit:
            finding = Verdict.of_excess("a response")
        elif isinstance(item, Call) and item.suspect:
            finding = SUSPECT
        else:
            return None
        if finding.provisional and self._has_warned:
            return None
        self._has_warned = True
        return finding

    def _feed_other(self, event: Event) -> Verdict | None:
        kind = event.type
        if kind in events.ERRORS:
            self.error_event, self.awaits_rest_of_failure = self.error_event or event, True
            # On a socket an error is the whole of a failure. Elsewhere `response.failed` may follow.
            return self._failure() if self.terminal or self._policy.on_socket else None
        if kind in events.TERMINAL and not self.terminal:
            return self._feed_terminal(event)
        if kind in _ENDS:
            return self.broke(NO_TERMINAL_EVENT)
        if event.response is not None and not self.awaits_rest_of_failure:
            self.note(event.response)
        return None

    def _feed_terminal(self, event: Event) -> Verdict | None:
        response = event.response or Response()
        # Gateways announce failed and truncated responses as `response.completed` or `response.done` too.
        says_it_all = event.type in (events.FAILED, events.INCOMPLETE)
        status = event.type.removeprefix("response.") if says_it_all else as_text(response.status)
        if self.error_event and status != "failed":
            return self._failure()
        self.terminal, self.awaits_rest_of_failure = event, True
        verdict = self.conclude(response, status)
        # Azure gives the cause in an `error` event after this one. An observed socket's lane must not wait for that.
        lacks_cause = status == "failed" and not (response.error or self.error_event)
        return None if lacks_cause and not (self._policy.on_socket and self._policy.is_observing) else verdict

    def _failure(self) -> Verdict:
        if self.error_event:
            error = ApiError.from_event(self.error_event.payload())
            return Verdict.of_error(error, None if self.terminal else "upstream reported an error")
        cause = self.response and self.response.error
        # Overloaded servers also fail a response without a word.
        status = None if cause or self.output.items else 500
        return Verdict.of_error(ApiError.from_event({"error": cause, "status": status}))
