"""The guard of one attempt: events in, and in the end a verdict.

Each event teaches its item something (`items`), joins the queue, and leaves through the outlet when the queue's
rules allow. The guard only ever releases or withholds. It gives a verdict early when a fault has doomed the
attempt, and otherwise when the response ends (`judge`). The turn then tries again, or has `endings` finish the stream,
which is the only place where anything is left out or added.

A reply in one piece is a response that ends with all its items unseen, so it is judged by the same code.
"""

from proxy.guard.items import Call, Item
from proxy.guard.judge import judge, truncation_of
from proxy.guard.outlet import Outlet
from proxy.guard.output import Output
from proxy.guard.policy import Policy
from proxy.guard.queue import Queue
from proxy.guard.verdict import NO_TERMINAL_EVENT, SUSPECT, Verdict, too_large, upstream_failed
from proxy.wire import events
from proxy.wire.codec import as_text
from proxy.wire.errors import ApiError
from proxy.wire.events import Event, Response

_ENDS = events.TERMINAL | events.ERRORS | {events.DONE_MARKER}
_ITEM_COST = 256


class Guard:
    def __init__(self, policy: Policy, outlet: Outlet, *, retries_left: bool) -> None:
        self.policy = policy
        self.outlet = outlet
        self.output = Output(policy)
        self.queue = Queue(self.output, outlet, policy)
        self.verdict: Verdict | None = None
        self.response: Response | None = None
        """Upstream's latest word on the response."""
        self.terminal: Event | None = None
        self.error: ApiError | None = None
        self._retries_left = retries_left
        self._remembered = 0
        """Bytes of items that are kept until the end. The terminal event would repeat them, so its limit is theirs."""
        outlet.begin_attempt()

    @property
    def has_effects(self) -> bool:
        return self.policy.has_effects or self.output.showed_hosted_item

    @property
    def may_retry(self) -> bool:
        return self._retries_left and not self.outlet.has_items and not self.has_effects

    def feed(self, event: Event) -> None:
        """Take the next event. There is none to take once there is a verdict."""
        if event.type in _ENDS or self.error:
            self._feed_ending(event)
            return
        if event.response is not None:
            self._note(event.response)
        item, mark = self.output.item_of(event), 0
        if item:
            mark = item.take(event)
            if event.item is not None:
                self._remembered += len(event.frame) + _ITEM_COST
            if item.fault or item.done or mark > self.policy.max_held_bytes:
                self.verdict = self._early_verdict(item, mark)
                if self.verdict:
                    return
        self.queue.push(event, item, mark)
        if self.queue.size > self.policy.max_held_bytes:
            self._overflow()

    def keep_awake(self) -> None:
        """The client has waited long enough: send the envelope if it lacks one, else a heartbeat. Items stay held."""
        if self.outlet.envelope is None and self.response is not None and not self.outlet.has_items:
            self.queue.release_envelope()
        else:
            self.outlet.heartbeat()

    def interrupt(self, verdict: Verdict) -> None:
        """The attempt is over with no response to judge. An error that upstream has reported says more."""
        self.verdict = upstream_failed(self.error, "upstream reported an error") if self.error else verdict

    def unfinished_frame(self, size: int) -> None:
        """Upstream has sent this much without ending an event."""
        if size > self.policy.read_limit:
            last = self.output.last
            if isinstance(last, Call) and not last.done:
                last.check_growth(size)
            self.verdict = (last and last.fault) or too_large("an event")

    def conclude(self, response: Response, status: str) -> None:
        """Judge a response that has ended."""
        self._note(response)
        self.output.reconcile(response.output)
        if status == "failed":
            self.verdict = upstream_failed(self.error or ApiError.from_event({"error": response.error}))
        else:
            truncation = truncation_of(response, status, self.policy)
            self.verdict = judge(self.output, truncation, self.policy, may_retry=self.may_retry)

    def _note(self, response: Response) -> None:
        self.response = response
        self.output.note_model(as_text(response.model))

    def _feed_ending(self, event: Event) -> None:
        kind, response = event.type, event.response or Response()
        if kind == events.FAILED or (kind in events.TERMINAL and not self.error):
            self.terminal = event
            # Gateways announce failed and truncated responses as `response.completed` too.
            status = response.status if kind == events.COMPLETED else kind.removeprefix("response.")
            self.conclude(response, as_text(status))
        elif kind in events.TERMINAL or kind == events.DONE_MARKER:
            self.interrupt(NO_TERMINAL_EVENT)
        elif not self.error:
            # `response.failed` may follow an error. Nothing else that does will leave.
            self.error = ApiError.from_event(event.payload())
            self.queue.hold(event)

    def _early_verdict(self, item: Item, mark: int) -> Verdict | None:
        if item.fault:
            # After a call the turn may yet go on without the bad item. The end of the response will tell.
            calls = self.output.calls
            may_go_on = calls and calls[0].position < item.position and not item.runaway
            return None if may_go_on else item.fault
        if max(mark, self._remembered) > 2 * self.policy.read_limit:
            return too_large("a response")
        return SUSPECT if isinstance(item, Call) and item.suspect and self.may_retry else None

    def _overflow(self) -> None:
        # A growing call has a limit of its own. Releasing what is ahead of it would give up its retry.
        last = self.output.last
        limit = self.policy.max_held_bytes + (last.size if isinstance(last, Call) and not last.released else 0)
        if self.queue.size <= limit:
            return
        self.queue.overflow()
        if self.queue.size > max(limit, self.policy.read_limit):
            blocking = self.queue.entries[0].item
            if isinstance(blocking, Call):
                blocking.check_growth(self.queue.size)
            self.verdict = (blocking and blocking.fault) or too_large("text that could not be cleared")
