"""One request to upstream: turns what comes of it into released events and verdicts."""

from collections import deque
from collections.abc import Iterator
from itertools import islice, takewhile

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.buffer import Buffer
from proxy.guard.endings import Endings
from proxy.guard.flow import Flow
from proxy.guard.inspector import Inspector
from proxy.guard.items import Call
from proxy.guard.policy import Policy
from proxy.guard.verdict import NOT_UNDERSTOOD, SUSPECT, Verdict
from proxy.guard.writer import ResponseWriter
from proxy.turn.signals import NEVER, Broke, Buffering, Events, Happening, Opened, Tick, WholeReply
from proxy.wire import events
from proxy.wire.codec import Bytes, as_text
from proxy.wire.errors import ApiError
from proxy.wire.events import Event
from proxy.wire.reasons import Reason

# How long upstream may keep a stream open after it has said its last: for the rest of a failure, or for `[DONE]`.
LINGER_SECONDS = 2

_MEMORY_STEP_BYTES = 256 * 1024
# How many deltas of a burst are tried as one. A marker among them costs this many more scans.
_RUN = 32
_STILL_RUNNING = ("queued", "in_progress")
_IN_BACKGROUND = Verdict(Reason.BACKGROUND)


class Attempt:
    def __init__(self, policy: Policy, writer: ResponseWriter, turn_id: str, starts_at: float) -> None:
        writer.begin_attempt()
        self.inspector = Inspector(policy, writer.items)
        self.buffer = Buffer(self.inspector.output, writer, policy)
        self.endings = Endings(self.inspector, self.buffer, writer, policy, turn_id)
        self.opened: Opened | None = None
        self.whole_reply: Bytes | None = None
        self.passes_untouched = False
        """Whether the reply is an HTTP error, or something else that is not a response to judge."""
        self.unread: deque[Event] = deque()
        """What came in the same read as a verdict, after it."""
        self.flow: Flow | None = None
        """Set while the latest event is a text delta, and it has left."""
        self._policy = policy
        self._writer = writer
        self._heard_at = starts_at
        self._unfinished_bytes = self._announced_bytes = 0

    @property
    def is_stream(self) -> bool:
        return self.opened is not None and self.opened.form == "stream"

    @property
    def response_id(self) -> str:
        return as_text(self.inspector.response and self.inspector.response.id)

    @property
    def stalls_at(self) -> float:
        if self.opened is None and not self._policy.request.stream:
            return NEVER  # a reply in one piece is silent for as long as the model thinks
        patience = LINGER_SECONDS if self.inspector.awaits_rest_of_failure else self._policy.settings.idle_seconds
        return self._heard_at + patience

    def news_of_memory(self) -> list[Buffering]:
        """Nothing, unless the size has moved by a step that matters."""
        size = self.buffer.size + self.inspector.remembered_bytes + self._unfinished_bytes
        if abs(size - self._announced_bytes) < _MEMORY_STEP_BYTES:
            return []
        self._announced_bytes = size
        return [Buffering(size)]

    def catch_up(self, now: float) -> float | None:
        """Account for what a driver has sent through the flow. Returns when it last did, if it has."""
        if not self.flow:
            return None
        self._heard_at = max(self._heard_at, min(self.flow.heard_at, now))
        return self._heard_at if self.flow.settle() else None

    def take(self, happening: Happening, now: float) -> Iterator[Verdict]:
        """The verdicts that this leads to. The caller stops at the first that it acts on."""
        if type(happening) is Events:
            self._heard_at, self._unfinished_bytes = now, happening.unfinished_bytes
            self.unread += happening.events
            while self.unread:
                if verdict := self._feed_next(now):
                    yield from self._after_any_suspicion(verdict) if self.inspector.terminal else [verdict]
            if self._unfinished_bytes and (verdict := self.inspector.unfinished_frame(self._unfinished_bytes)):
                yield verdict
        elif isinstance(happening, Opened):
            self._heard_at, self.opened = now, happening
            # Clients resume a background stream by its sequence numbers, so it must not be touched.
            in_background = self._policy.request.background and happening.form != "whole" and not self._policy.on_socket
            if in_background or happening.form == "opaque":
                self.passes_untouched = True
                yield _IN_BACKGROUND if in_background else NOT_UNDERSTOOD
        elif isinstance(happening, WholeReply):
            yield from self._after_any_suspicion(self._judge_whole(happening))
        elif isinstance(happening, Broke):
            yield self.inspector.broke(happening.verdict)
        elif isinstance(happening, Tick) and now >= self.stalls_at:
            silence = f"upstream was silent for {self._policy.settings.idle_seconds:g} s"
            yield self.inspector.broke(Verdict(Reason.STALLED, silence, retryable=True))

    def _feed_next(self, now: float) -> Verdict | None:
        if flow := self.flow:
            run = list(takewhile(flow.fits, islice(self.unread, _RUN)))
            if flow.takes(run, now):
                flow.settle()
                self._writer.queue([self.unread.popleft() for _ in run])
                return None
        inspector, event, self.flow = self.inspector, self.unread.popleft(), None
        item = inspector.item_of(event)
        finding = inspector.feed(event, item)
        if item is None and (event.type in events.ENDINGS or inspector.awaits_rest_of_failure or finding):
            if event is inspector.error_event:
                self.buffer.hold(event)
            return finding
        overflow = self.buffer.push(event, item)
        is_plain = event.type == events.TEXT_DELTA and not self._writer.is_edited
        if is_plain and isinstance(item, AssistantMessage) and not item.fault and self.buffer.flows(item):
            self.flow = Flow(event, item, self._writer, now)
        return finding if finding and not finding.provisional else overflow or finding

    def _after_any_suspicion(self, verdict: Verdict) -> Iterator[Verdict]:
        """A call that shows only in the final `output` has had no event on which to raise one."""
        calls: list[Call] = self.inspector.output.calls
        if not verdict.failure and not verdict.error and any(call.suspect for call in calls):
            yield SUSPECT
        yield verdict

    def _judge_whole(self, reply: WholeReply) -> Verdict:
        self.whole_reply = reply.body
        response = events.read_response(reply.body) if reply.status < 300 else None
        self.passes_untouched = response is None or self._policy.request.background or response.status in _STILL_RUNNING
        if reply.status >= 300:
            error = ApiError.from_http(reply.status, bytes(reply.body))
            return Verdict(Reason.UPSTREAM_ERROR, f"upstream answered {reply.status}", error)
        if response is None:
            return NOT_UNDERSTOOD
        if self.passes_untouched:
            self.inspector.note(response)
            return _IN_BACKGROUND
        status = as_text(response.status) or ("failed" if response.error else "completed")
        return self.inspector.conclude(response, status)
