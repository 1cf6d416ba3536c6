"""One request to upstream, and the guards that its reply goes through."""

import asyncio
import math
import time
from collections import deque

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.buffer import Buffer
from proxy.guard.finisher import Finisher
from proxy.guard.inspector import Inspector
from proxy.guard.policy import Policy, read_limit
from proxy.guard.resumption import Resumption
from proxy.guard.verdict import IN_BACKGROUND, NOT_UNDERSTOOD, Ended, Suspicion, Verdict, error_of
from proxy.guard.writer import ResponseWriter
from proxy.turn.json_stream import JsonAsStream
from proxy.turn.upstream_errors import verdict_on_error, verdict_on_status
from proxy.upstream.errors import TooLarge
from proxy.upstream.headers import as_mapping, header
from proxy.upstream.interface import Reply, Upstream
from proxy.wire import events
from proxy.wire.codec import Bytes, as_text
from proxy.wire.errors import ApiError
from proxy.wire.events import Event
from proxy.wire.shape import Shaper

# How long upstream may keep a stream open after its last word: for the rest of a failure, or for `[DONE]`.
LINGER_SECONDS = 2

# How many deltas of a burst are scanned as one. A marker among them costs this many more scans.
_RUN = 32
# How much of a reply in one piece is read before its memory is counted.
_UNCOUNTED_BYTES = 32 * 1024
_STILL_RUNNING = ("queued", "in_progress")


class Attempt:
    def __init__(
        self,
        policy: Policy,
        writer: ResponseWriter,
        turn_id: str,
        number: int = 1,
        resumes: AssistantMessage | None = None,
        cut_calls: tuple[str, ...] = (),
    ) -> None:
        writer.begin_attempt()
        self.policy = policy
        self.number = number
        self.cut_calls = cut_calls
        """The tools whose calls the model is told to shorten."""
        self.inspector = Inspector(policy, writer.items)
        self.output = self.inspector.output
        self.buffer = Buffer(self.output, writer, policy)
        self.finisher = Finisher(self.inspector, self.buffer, writer, policy, turn_id)
        self.resumption = Resumption(resumes, writer) if resumes else None
        self.reply: Reply | None = None
        self.is_stream = False
        self.passes_untouched = False
        """Whether the reply is an HTTP error, or something else that is not a response to judge."""
        self.unread: deque[Event] = deque()
        """The events that have been made well-formed, and have not been through the guards yet."""
        self.body = bytearray()
        """The reply, if it is in one piece."""
        self.has_whole_body = False
        self.stalls_at = math.inf
        """Set only while upstream is waited for, so that time spent on a slow client does not count."""
        self._now = asyncio.get_running_loop().time
        self._writer = writer
        self._turn_id = turn_id
        self._shaper: Shaper | None = None
        """Made only for a reply that is a stream, or should have been one."""
        self._latest_read: list[Event] = []
        self._next_verdict: Verdict | None = None
        self._began_at = self._uploaded_at = self._now()
        self._judged_at: float | None = None

    @property
    def response_id(self) -> str:
        """Upstream's own id for the response."""
        return self._shaper.response_id if self._shaper and self.is_stream else self._inspected_id

    @property
    def shown_id(self) -> str:
        """The client knows a response by the id of the first attempt that it had anything of."""
        if self.policy.is_observed:
            return self.response_id
        return (self._writer.is_spliced and self._writer.response_id) or self._inspected_id

    @property
    def filled_in(self) -> list[str]:
        """The kinds of defect in upstream's stream. They were mended, unless the turn is observed."""
        return [defect.value for defect in self._shaper.defects] if self._shaper else []

    @property
    def _inspected_id(self) -> str:
        return as_text(self.inspector.response.id) if self.inspector.response else ""

    @property
    def request_id(self) -> str:
        return header(self.reply.headers, b"x-request-id") if self.reply else ""

    @property
    def usage(self) -> object:
        return self.inspector.response.usage if self.inspector.response else None

    @property
    def duration(self) -> float:
        """The seconds until its verdict, or so far."""
        return (self._now() if self._judged_at is None else self._judged_at) - self._began_at

    @property
    def seconds_at_upstream(self) -> float:
        """The seconds from the end of its upload until its verdict."""
        return self.duration - (self._uploaded_at - self._began_at)

    @property
    def has_resumed(self) -> bool:
        return self.resumption is not None and self.resumption.is_proved

    @property
    def is_resuming(self) -> bool:
        """Whether it has yet to prove that it continues the client's answer."""
        return self.resumption is not None and not self.resumption.is_proved

    @property
    def memory(self) -> int:
        unfinished = self.reply.unfinished_bytes if self.reply else 0
        waiting = self._shaper.memory if self._shaper else 0
        return waiting + self.buffer.memory + self.inspector.memory + len(self.body) + unfinished

    def real_ids(self) -> dict[str, str]:
        """Upstream's id for each that the client was shown in its place."""
        of_items = self._shaper.real_ids if self._shaper else {}
        real_ids = of_items | {self.shown_id: self.response_id}
        if self.resumption and self.resumption.rewrite:
            shown_message = as_text(self._writer.items[self.resumption.answer].body.get("id"))
            rewrite_id = as_text(self.resumption.rewrite.body.get("id"))
            real_ids[shown_message] = of_items.get(rewrite_id, rewrite_id)
        return {shown: real for shown, real in real_ids.items() if shown and real not in ("", shown)}

    def stated_delay(self, verdict: Verdict) -> float | None:
        """The seconds that upstream asks to wait. For an error inside a stream, the stream's headers may say."""
        error = error_of(verdict)
        if error is None:
            return None
        stream = self.reply if self.is_stream else None
        if stream and error.delay is None:
            return ApiError.from_http(error.status, b"", as_mapping(stream.headers)).delay
        return error.delay

    async def send(self, upstream: Upstream, body: Bytes | None, generation: int) -> None:
        """A short reply in one piece is read and judged at once, since nothing can be done with a part of it."""
        policy = self.policy
        # A reply in one piece is silent for as long as the model thinks, so only a stream can stall before it begins.
        if policy.is_streamed:
            self.stalls_at = self._now() + policy.settings.idle_seconds
        self.reply = reply = await upstream.send(body, generation=generation)
        self._uploaded_at = self._now() - reply.seconds_since_upload
        self.stalls_at = math.inf
        self.is_stream = reply.form == "stream"
        if self.is_stream:
            self._shaper = self._new_shaper()
        # Over HTTP, clients resume a background stream by its sequence numbers, so it must not be touched.
        in_background = policy.request.background and policy.transport.has_status
        is_not_ours_to_judge = in_background or not policy.is_generation
        if reply.form != "whole" and is_not_ours_to_judge:
            self._next_verdict = self._untouched(IN_BACKGROUND)
        elif reply.form == "opaque":
            self._next_verdict = self._untouched(verdict_on_status(reply, self.body) or NOT_UNDERSTOOD)
        elif reply.form == "whole":
            await self._read_body(reply)

    async def read(self) -> None:
        assert self.reply
        if not self.is_stream:
            return await self._read_body(self.reply)
        assert self._shaper
        patience = LINGER_SECONDS if self.inspector.has_heard_an_ending else self.policy.settings.idle_seconds
        self.stalls_at = self._now() + patience
        self._latest_read = await self.reply.read_events()
        self.stalls_at = math.inf
        self.unread += self._shaper.feed(self._latest_read)

    def take_latest_read(self) -> list[Event]:
        """The events of the latest read, as they came. Each read can be taken once."""
        heard = self._latest_read
        self._latest_read = []
        return heard

    def inspect(self) -> Verdict | None:
        """Takes what has been read through the guards, up to the first verdict."""
        verdict = self._next_verdict
        self._next_verdict = None
        while self.unread and not verdict:
            flowing = self.unread[0].type == events.TEXT_DELTA and self.flowing_text()
            if not (flowing and self.passes_clean_deltas(*flowing)):
                verdict = self._feed(self.unread.popleft())
        if verdict is None:
            unfinished = self.reply and self.reply.unfinished_bytes
            return self.inspector.unfinished_frame(unfinished) if unfinished else None
        for event in self.unread:
            if event.item is not None:
                self.output.note_ahead(event.item)
        has_ended_as_a_stream = self.inspector.terminal and isinstance(verdict, Ended)
        if self.resumption and has_ended_as_a_stream:
            return self.resumption.conclude(self.output) or verdict
        return verdict

    def skim(self) -> None:
        """After the verdict on an observed turn, takes from what has been read only what the record needs."""
        while self.unread:
            event = self.unread.popleft()
            if event.response is not None:
                self.inspector.note(event.response)
            elif event.type == events.TEXT_DELTA:
                self.inspector.note_more_text(event)

    def note_verdict(self) -> None:
        self._judged_at = self._now()

    def go_on(self) -> None:
        """A suspicion has found no retry."""
        self._judged_at = None
        self._next_verdict = self.inspector.go_on()
        if not self.is_resuming:
            self.buffer.release_cleared()

    def broke(self, error: Exception) -> Verdict:
        """Nothing more will come of this attempt."""
        self.stalls_at = math.inf
        # What was waiting may be a call that is now lost. The break is the verdict, whatever else the guards find.
        for event in self._shaper.flush() if self._shaper else ():
            self._feed(event)
        return self.inspector.broke(verdict_on_error(error, self.policy.settings.idle_seconds))

    def drop_held_items(self) -> None:
        """Frees their memory, if the attempt can only ever end as a failure."""
        self.buffer.take_where(set(self.output.items))

    def close(self) -> None:
        if self.reply:
            self.reply.close()

    def flowing_text(self) -> tuple[AssistantMessage, object] | None:
        """The message and the place of the delta that has just left as it came, if nothing is held behind it."""
        message = self.output.last
        if not isinstance(message, AssistantMessage):
            return None
        if self._writer.is_edited or not self.buffer.flows(message):
            return None
        open_text = self._writer.items[message].open_text
        delta = open_text and open_text.latest_delta
        return (message, delta.place()) if delta and delta.type == events.TEXT_DELTA else None

    def passes_clean_deltas(self, message: AssistantMessage, place: object) -> bool:
        """The short way for nearly every token: more text for that place, if it is plainly clean."""
        unread = self.unread
        text = ""
        run: list[Event] = []
        for _ in range(min(_RUN, len(unread))):
            if unread[0].place() != place:
                break
            run.append(delta := unread.popleft())
            text += delta.delta or ""
        if run and self.inspector.takes_clean_text(message, text):
            self._writer.admit_deltas(run, message, text)
            return True
        unread.extendleft(reversed(run))
        return False

    async def _read_body(self, reply: Reply) -> None:
        """Reads more of a reply in one piece, and judges it at its end."""
        settings = self.policy.settings
        enough = len(self.body) + _UNCOUNTED_BYTES
        while len(self.body) < enough:
            self.stalls_at = self._now() + settings.idle_seconds
            piece = await reply.read_bytes()
            self.stalls_at = math.inf
            if not piece:
                return self._end_body(reply)
            self.body += piece
            if len(self.body) > read_limit(settings):
                raise TooLarge

    def _end_body(self, reply: Reply) -> None:
        if not self._becomes_a_stream(reply):
            self.has_whole_body = True
            self._next_verdict = self._judge_whole(reply)

    def _feed(self, event: Event) -> Verdict | None:
        inspector = self.inspector
        item = inspector.item_of(event)
        finding = inspector.feed(event, item)
        ends_the_response = event.type in events.ENDINGS or inspector.has_heard_an_ending or finding
        if item is None and ends_the_response:  # the ending is the finisher's to write
            if event is inspector.error_event:
                self.buffer.hold(event)
            return finding
        if self.resumption and item and self.resumption.absorbs(item):
            difference = self.resumption.take(event, item)
            return finding or difference
        if self.is_resuming:
            self.buffer.hold(event, item)
            return finding
        overflow = self.buffer.push(event, item)
        if isinstance(finding, Suspicion):
            return overflow or finding
        return finding or overflow

    def _untouched(self, verdict: Verdict) -> Verdict:
        self.passes_untouched = True
        return verdict

    def _new_shaper(self) -> Shaper:
        policy = self.policy
        return Shaper(
            model=policy.request.model,
            now=int(time.time()),
            seed=f"{self._turn_id}_{self.number}",
            most_held_bytes=policy.settings.max_held_bytes,
            on_socket=not policy.transport.has_status,
            reasoning_is_live=policy.settings.reasoning == "live",
        )

    def _becomes_a_stream(self, reply: Reply) -> bool:
        """Some servers answer a streaming request with JSON, which no streaming client can read."""
        policy = self.policy
        wants_a_stream = policy.is_streamed and policy.is_generation and not policy.request.background
        if not wants_a_stream or reply.status != 200:
            return False
        self._shaper = self._new_shaper()
        shaped = self._shaper.stream_of(self.body)
        if shaped is None or policy.is_observed:
            return False
        self.reply = JsonAsStream(reply)
        self.is_stream = True
        self.body = bytearray()
        self.unread += shaped
        return True

    def _judge_whole(self, reply: Reply) -> Verdict:
        if rejection := verdict_on_status(reply, self.body):
            return self._untouched(rejection)
        response = events.read_response(self.body)
        if response is None:
            return self._untouched(NOT_UNDERSTOOD)
        is_running = self.policy.request.background or response.status in _STILL_RUNNING
        if is_running or not self.policy.is_generation:
            self.inspector.note(response)
            return self._untouched(IN_BACKGROUND)
        status = as_text(response.status) or ("failed" if response.error else "completed")
        return self.inspector.conclude(response, status)
