"""One request to upstream, and the guards that its reply goes through."""

import asyncio
import math
from collections import deque
from operator import attrgetter

from msgspec.structs import replace

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.buffer import Buffer
from proxy.guard.endings import Endings
from proxy.guard.inspector import Inspector
from proxy.guard.items import Call
from proxy.guard.policy import Policy, read_limit
from proxy.guard.resumption import Resumption
from proxy.guard.verdict import IN_BACKGROUND, NOT_UNDERSTOOD, UNREACHABLE, Verdict
from proxy.guard.writer import ResponseWriter
from proxy.upstream.errors import Cut, TooLarge, Unreachable, UpgradeRefused
from proxy.upstream.headers import Headers, header, stated_delay
from proxy.upstream.interface import Reply, Upstream
from proxy.wire import events
from proxy.wire.codec import Bytes, as_text
from proxy.wire.errors import ApiError, forbids_retry
from proxy.wire.events import Event
from proxy.wire.reasons import Reason

# How long upstream may keep a stream open after its last word: for the rest of a failure, or for `[DONE]`.
LINGER_SECONDS = 2

# How many deltas of a burst are scanned as one. A marker among them costs this many more scans.
_RUN = 32
_STILL_RUNNING = ("queued", "in_progress")
_place_of = attrgetter("type", "output_index", "content_index", "item_id")


class Attempt:
    def __init__(self, policy: Policy, writer: ResponseWriter, turn_id: str, resumes: AssistantMessage | None) -> None:
        writer.begin_attempt()
        self.inspector = Inspector(policy, writer.items)
        self.output = self.inspector.output
        self.buffer = Buffer(self.output, writer, policy)
        self.endings = Endings(self.inspector, self.buffer, writer, policy, turn_id)
        self.resumption = Resumption(resumes, writer) if resumes else None
        self.reply: Reply | None = None
        self.is_stream = False
        self.passes_untouched = False
        """Whether the reply is an HTTP error, or something else that is not a response to judge."""
        self.latest_read: list[Event] = []
        self.unread: deque[Event] = deque()
        self.body = bytearray()
        """Of a reply in one piece."""
        self.has_whole_body = False
        self.stalls_at = math.inf
        """Set only while upstream is waited for, so that time spent on a slow client does not count."""
        self._now = asyncio.get_running_loop().time
        self._policy = policy
        self._writer = writer
        self._next_verdict: Verdict | None = None

    @property
    def response_id(self) -> str:
        return as_text(self.inspector.response and self.inspector.response.id)

    @property
    def has_resumed(self) -> bool:
        return self.resumption is not None and self.resumption.is_proved

    @property
    def is_resuming(self) -> bool:
        """Whether it is yet to prove that it has the start of the client's answer."""
        return self.resumption is not None and not self.resumption.is_proved

    @property
    def memory(self) -> int:
        unfinished = self.reply.unfinished_bytes if self.reply else 0
        return self.buffer.memory + self.inspector.memory + len(self.body) + unfinished

    @property
    def leaves_nothing(self) -> bool:
        """Whether it has neither text nor a call."""
        return not self.output.calls and all(message.blank for message in self.output.messages)

    def stated_delay(self, verdict: Verdict) -> float | None:
        return stated_delay(self.reply.headers) if verdict.delay is None and self.reply else verdict.delay

    async def send(self, upstream: Upstream, body: Bytes | None) -> None:
        # A reply in one piece is silent for as long as the model thinks.
        if self._policy.request.stream or self._policy.on_socket:
            self.stalls_at = self._now() + self._policy.settings.idle_seconds
        self.reply = reply = await upstream.send(body)
        self.is_stream, self.stalls_at = reply.form == "stream", math.inf
        # Clients resume a background stream by its sequence numbers, so it must not be touched.
        in_background = self._policy.request.background and not self._policy.on_socket
        if reply.form != "whole" and (in_background or not self._policy.is_generation):
            self.passes_untouched, self._next_verdict = True, IN_BACKGROUND
        elif reply.form == "opaque":
            self.passes_untouched = True
            self._next_verdict = self._judge_error(reply) if reply.status >= 300 else NOT_UNDERSTOOD

    async def read(self) -> None:
        assert self.reply
        patience = LINGER_SECONDS if self.inspector.awaits_rest_of_failure else self._policy.settings.idle_seconds
        self.stalls_at = self._now() + patience
        if self.is_stream:
            self.latest_read = await self.reply.read_events()
            self.unread += self.latest_read
        elif piece := await self.reply.read_bytes():
            self.body += piece
            if len(self.body) > read_limit(self._policy.settings):
                raise TooLarge
        else:
            self.has_whole_body = True
            self._next_verdict = self._judge_whole(self.reply)
        self.stalls_at = math.inf

    def inspect(self) -> Verdict | None:
        """Takes what has been read through the guards, up to the first verdict."""
        verdict, self._next_verdict = self._next_verdict, None
        while self.unread and not verdict:
            flowing = self.unread[0].type == events.TEXT_DELTA and self.flowing_text()
            verdict = None if flowing and self.passes_clean_deltas(*flowing) else self._feed(self.unread.popleft())
        if verdict is None:
            unfinished = self.reply and self.reply.unfinished_bytes
            return self.inspector.unfinished_frame(unfinished) if unfinished else None
        if self.resumption and self.inspector.terminal and not (verdict.has_failed or verdict.provisional):
            return self.resumption.conclude(self.output) or verdict
        return verdict

    def go_on(self) -> None:
        """A provisional verdict has found no retry."""
        self._next_verdict = self.inspector.go_on()
        if not self.is_resuming:
            self.buffer.release_cleared()

    def broke(self, error: Exception) -> Verdict:
        """Nothing more will come of this attempt."""
        self.stalls_at = math.inf
        if isinstance(error, TimeoutError):
            silence = f"upstream was silent for {self._policy.settings.idle_seconds:g} s"
            verdict = Verdict(Reason.STALLED, silence, retryable=True)
        elif isinstance(error, TooLarge):
            verdict = Verdict.of_excess("a reply")
        elif isinstance(error, UpgradeRefused):
            verdict = _verdict_on_status(error.status or 502, error.headers, error.body, str(error))
        elif isinstance(error, Unreachable):
            verdict = Verdict(Reason.UPSTREAM_ERROR, str(error), error_code=UNREACHABLE, was_turned_away=True)
            verdict = replace(verdict, looks_like_outage=error.is_outage)
        else:
            verdict = Verdict(Reason.STREAM_CUT, str(error), retryable=isinstance(error, Cut))
        return self.inspector.broke(verdict)

    def close(self) -> None:
        if self.reply:
            self.reply.close()

    def flowing_text(self) -> tuple[AssistantMessage, object] | None:
        """The message and the place of the delta that has just left as it came, if nothing is held behind it."""
        message = self.output.last
        if self._writer.is_edited or not isinstance(message, AssistantMessage) or not self.buffer.flows(message):
            return None
        open_text = self._writer.items[message].open_text
        delta = open_text and open_text.latest_delta
        return (message, _place_of(delta)) if delta and delta.type == events.TEXT_DELTA else None

    def passes_clean_deltas(self, message: AssistantMessage, place: object) -> bool:
        """The short way for nearly every token: more text for that place, if it is plainly clean."""
        unread, text = self.unread, ""
        run: list[Event] = []
        while unread and len(run) < _RUN and _place_of(unread[0]) == place:
            run.append(delta := unread.popleft())
            text += delta.delta or ""
        if run and self.inspector.takes_clean_text(message, text):
            self._writer.admit_deltas(run, message, text)
            return True
        unread.extendleft(reversed(run))
        return False

    def _feed(self, event: Event) -> Verdict | None:
        inspector, resumption = self.inspector, self.resumption
        item = inspector.item_of(event)
        if isinstance(item, Call) and item.was_streamed and event.type == events.ITEM_DONE:
            return None  # a client would run the call again
        finding = inspector.feed(event, item)
        if item is None and (event.type in events.ENDINGS or inspector.awaits_rest_of_failure or finding):
            if event is inspector.error_event:
                self.buffer.hold(event)
            return finding
        if resumption and item and resumption.absorbs(item):
            difference = resumption.take(event, item)
            return finding or difference
        if self.is_resuming:
            self.buffer.hold(event, item)
            return finding
        overflow = self.buffer.push(event, item)
        return finding if finding and not finding.provisional else overflow or finding

    def _judge_error(self, reply: Reply) -> Verdict:
        verdict = _verdict_on_status(reply.status, reply.headers, self.body, f"upstream answered {reply.status}")
        return replace(verdict, retryable=False)  # outages are waited for, and the rest is the client's to retry

    def _judge_whole(self, reply: Reply) -> Verdict:
        response = events.read_response(self.body) if reply.status < 300 else None
        is_running = self._policy.request.background or (response and response.status in _STILL_RUNNING)
        self.passes_untouched = response is None or bool(is_running) or not self._policy.is_generation
        if reply.status >= 300:
            return self._judge_error(reply)
        if response is None:
            return NOT_UNDERSTOOD
        if self.passes_untouched:
            self.inspector.note(response)
            return IN_BACKGROUND
        status = as_text(response.status) or ("failed" if response.error else "completed")
        return self.inspector.conclude(response, status)


def _verdict_on_status(status: int, headers: Headers, body: Bytes, description: str) -> Verdict:
    error = ApiError.from_http(status, bytes(body))
    verdict = Verdict.of_error(error, description)
    if forbids_retry({"x-should-retry": header(headers, b"x-should-retry")}):
        return replace(verdict, looks_like_outage=False, retryable=False)
    delay = stated_delay(headers)
    return verdict if delay is None else replace(verdict, delay=delay)
