"""Finds what is wrong with one attempt. It holds nothing back, and changes no event.

A reply in one piece is a response that ends with all its items unseen, so it is judged by the same code.
"""

from collections.abc import Container

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import FOREIGN_LEAK, OVERGROWN, SUSPECT_ARGUMENTS, Call, Item
from proxy.guard.judge import judge, truncation_of
from proxy.guard.output_items import OutputItems
from proxy.guard.policy import Policy, read_limit
from proxy.guard.verdict import NO_TERMINAL_EVENT, Ended, Errored, Suspicion, Verdict, of_excess, of_fault
from proxy.wire import events
from proxy.wire.codec import as_text
from proxy.wire.errors import ApiError
from proxy.wire.events import Event, Response
from proxy.wire.reasons import Reason

OTHER_FAMILY = Suspicion(Reason.LEAK, FOREIGN_LEAK)
_SUSPECT_CALL = Suspicion(Reason.LEAK, SUSPECT_ARGUMENTS)
_ENDS = events.ENDINGS | {events.DONE_MARKER}
_ITEM_COST = 256
# The shaper, the inspector and the writer each keep the text, and the events that close it will repeat it.
_CHARACTER_COST = 8


class Inspector:
    def __init__(self, policy: Policy, released: Container[Item]) -> None:
        self.output = OutputItems(policy, released)
        self.response: Response | None = None
        """Upstream's latest word on the response."""
        self.terminal: Event | None = None
        self.error_event: Event | None = None
        self.has_heard_an_ending = False
        """Whether `error` or a terminal event has come. Of a failure, the other of the two may still follow."""
        self.memory = 0
        """The bytes that what has come so far counts for in MAX_BUFFERED_BYTES."""
        self._item_bytes = 0
        self._policy = policy
        self._released = released
        self._read_limit = read_limit(policy.settings)
        self._has_raised_a_suspicion = False
        self._has_suspected_at_the_end = False
        self._status: str | None = None

    def item_of(self, event: Event) -> Item | None:
        if event.type in _ENDS or self.has_heard_an_ending:
            return None
        return self.output.item_of(event)

    def feed(self, event: Event, item: Item | None) -> Verdict | None:
        """Take the next event, with its `item_of`."""
        if item is None:
            return self._feed_other(event)
        item.take(event)
        if item.text_end and event.delta:
            self.memory += _CHARACTER_COST * len(event.delta)
        if event.item is not None:
            size = len(event.data) + _ITEM_COST
            self._item_bytes += size
            self.memory += 2 * size
            if item.done and isinstance(item, Call):
                self.output.note_done(item)
        needs_a_look = item.fault or item.done or item.text_end > self._read_limit
        return self._finding_in(item) if needs_a_look else None

    def takes_clean_text(self, message: AssistantMessage, text: str) -> bool:
        """The same as `feed` for deltas that hold this text, but only if nothing about them needs a closer look."""
        if self.has_heard_an_ending or message.text_end + len(text) > self._read_limit:
            return False
        if not message.take_if_clean(text):
            return False
        self.memory += _CHARACTER_COST * len(text)
        return True

    def note_more_text(self, delta: Event) -> None:
        """After the verdict, a leak may go on, and address more tools."""
        message = self.output.last
        if isinstance(message, AssistantMessage) and message.leaked_text:
            message.take(delta)

    def unfinished_frame(self, size: int) -> Verdict | None:
        """Upstream has sent this much without ending an event."""
        if size <= self._read_limit:
            return None
        last = self.output.last
        in_a_call = isinstance(last, Call) and not last.done
        return of_fault(OVERGROWN) if in_a_call else of_excess("an event")

    def broke(self, verdict: Verdict) -> Verdict:
        """The attempt is over with this verdict, unless upstream has reported an error, which says more."""
        return self._failure() if self.has_heard_an_ending else verdict

    def conclude(self, response: Response, status: str) -> Verdict:
        """Judge a response that has ended."""
        self.note(response)
        self.output.reconcile(response.output)
        if status == "failed":
            return self._failure()
        self._status = status
        return self._judge(status)

    def go_on(self) -> Verdict | None:
        """A suspicion has found no retry. If the response has ended, this is the next verdict on it."""
        for message in self.output.with_foreign_leaks:
            message.let_leak_pass()
        return None if self._status is None else self._judge(self._status)

    def note(self, response: Response) -> None:
        self.response = response
        self.output.note_model(as_text(response.model))

    def _judge(self, status: str) -> Verdict:
        assert self.response
        if self.output.with_foreign_leaks:
            return OTHER_FAMILY
        verdict = judge(self.output, truncation_of(self.response, status, self._policy), self._released, self._policy)
        if not isinstance(verdict, Ended) or self._has_suspected_at_the_end:
            return verdict
        # A call that shows only in the final `output` has had no event on which to raise a suspicion.
        if any(call.suspect for call in self.output.calls):
            self._has_suspected_at_the_end = True
            return _SUSPECT_CALL
        return verdict

    def _finding_in(self, item: Item) -> Verdict | None:
        if item.fault is FOREIGN_LEAK:
            return OTHER_FAMILY
        if item.fault:
            if item.fault.is_runaway or not self._follows_a_call(item):
                return of_fault(item.fault)
            # The agent may yet go on with that call, and without this item. The end of the response will tell.
            return self._once(Suspicion(item.fault.reason, item.fault))
        if max(item.text_end, self._item_bytes) > 2 * self._read_limit:
            return of_excess("a response")
        if isinstance(item, Call) and item.suspect:
            return self._once(_SUSPECT_CALL)
        return None

    def _follows_a_call(self, item: Item) -> bool:
        calls = self.output.calls
        return bool(calls) and calls[0].position < item.position

    def _once(self, suspicion: Suspicion) -> Suspicion | None:
        """If the first suspicion found no retry, a second would find none either."""
        if self._has_raised_a_suspicion:
            return None
        self._has_raised_a_suspicion = True
        return suspicion

    def _feed_other(self, event: Event) -> Verdict | None:
        kind = event.type
        if kind in events.ERRORS:
            self.error_event = self.error_event or event
            self.has_heard_an_ending = True
            is_whole_failure = self.terminal or self._policy.transport.fails_in_one_frame
            return self._failure() if is_whole_failure else None
        if kind in events.TERMINAL and not self.terminal:
            return self._feed_terminal(event)
        if kind in _ENDS:
            return self.broke(NO_TERMINAL_EVENT)
        if event.response is not None and not self.has_heard_an_ending:
            self.note(event.response)
        return None

    def _feed_terminal(self, event: Event) -> Verdict | None:
        response = event.response or Response()
        if event.type in (events.FAILED, events.INCOMPLETE):
            status = event.type.removeprefix("response.")
        else:
            # Gateways announce failed and truncated responses as `response.completed` or `response.done` too.
            status = as_text(response.status)
        if self.error_event and status != "failed":
            return self._failure()
        self.terminal = event
        self.has_heard_an_ending = True
        verdict = self.conclude(response, status)
        lacks_cause = status == "failed" and not (response.error or self.error_event)
        return None if lacks_cause and self._policy.awaits_cause else verdict

    def _failure(self) -> Errored:
        return Errored(Reason.UPSTREAM_ERROR, "upstream reported an error", self._reported_error())

    def _reported_error(self) -> ApiError:
        if self.error_event:
            return ApiError.from_event(self.error_event.payload())
        cause = self.response.error if self.response else None
        # An overloaded server may fail a response before any item, and without a word.
        status = None if cause or self.output.items else 500
        return ApiError.from_event({"error": cause, "status": status})
