"""One attempt: its reads and timers, which reach the guard as events and interruptions."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from proxy.guard import verdict as verdicts
from proxy.guard.guard import Guard
from proxy.guard.verdict import NO_TERMINAL_EVENT, Verdict, fault, too_large
from proxy.turn.exchange import FOREVER, Exchange
from proxy.turn.messages import Head
from proxy.turn.pace import Pace
from proxy.turn.services import Services
from proxy.upstream import Cut, Inflater, TooLarge, Unreachable, UpstreamError, encoding_of, header, without
from proxy.wire import events, sse
from proxy.wire.codec import as_text
from proxy.wire.errors import ApiError
from proxy.wire.request import Request

# How long upstream may keep a stream open after it has said its last: for `response.failed`, or for `[DONE]`.
LINGER_SECONDS = 2

_STILL_RUNNING = ("queued", "in_progress")
_NOT_UNDERSTOOD = Verdict(verdicts.UPSTREAM_ERROR, "upstream's reply is not a response that the proxy can read")
_UNMAPPED = Verdict(verdicts.STREAM_CUT, "the retry's response id could not be written to the ledger")


class Attempt:
    def __init__(self, services: Services, request: Request, exchange: Exchange, guard: Guard, pace: Pace) -> None:
        self.guard = guard
        self.head: Head | None = None
        self.body = bytearray()
        """Of a reply that is not a stream."""
        self.passes_as_it_is = False
        """Whether that body is an HTTP error, or something else that the guard does not judge."""
        self.is_opaque = False
        """Whether the reply is to be relayed unread."""
        self._services = services
        self._request = request
        self._exchange = exchange
        self._pace = pace
        self._now = asyncio.get_running_loop().time
        self._heard_at = self._now() + exchange.delay
        self._inflater: Inflater | None = None
        self._framer = sse.Framer()
        self._after_terminal = b""
        self._mapped_id = ""

    async def advance(self) -> None:
        """Wait for upstream or for a timer. What may leave goes to the outlet, and a verdict to the guard."""
        try:
            if self.head is None:
                await self._await_head()
            elif self.head.is_sse:
                data = await self._exchange.read(self._deadline())
                if data:
                    await self._feed(self._decoded(data))
                elif data is None:
                    self._on_timer()
                else:
                    self._on_end_of_stream()
            else:
                await self._read_whole(self.head)
        except UpstreamError as error:
            reason = verdicts.UPSTREAM_ERROR if isinstance(error, Unreachable) else verdicts.STREAM_CUT
            self.guard.interrupt(Verdict(reason, str(error), retryable=isinstance(error, Cut)))
        except TooLarge:
            self.guard.interrupt(too_large("a reply"))

    async def trailing_bytes(self) -> AsyncIterator[bytes]:
        """What follows the terminal event."""
        if self._after_terminal:
            yield self._after_terminal
        with suppress(UpstreamError, TooLarge):
            while data := await self._exchange.read(self._now() + LINGER_SECONDS):
                yield self._decoded(data)

    def _decoded(self, data: bytes) -> bytes:
        return self._inflater.feed(data) if self._inflater else data

    def _stalls_at(self) -> float:
        if self.head is None and not self._request.stream:
            return FOREVER  # a reply in one piece is silent for as long as the model thinks
        return self._heard_at + (LINGER_SECONDS if self.guard.error else self._services.settings.idle_seconds)

    def _deadline(self) -> float:
        return min(self._stalls_at(), self._pace.heartbeat_at)

    def _on_timer(self) -> None:
        now = self._now()
        if now >= self._stalls_at():
            silence = f"upstream was silent for {self._services.settings.idle_seconds:g} s"
            self.guard.interrupt(fault(verdicts.STALLED, silence))
        else:
            self._pace.on_timer(self.guard, now)

    async def _await_head(self) -> None:
        head = await self._exchange.read_head(self._deadline())
        if head is None:
            self._on_timer()
            return
        self._heard_at = self._now()
        content_type, encoding = header(head.headers, b"content-type").lower(), encoding_of(head.headers)
        is_sse = head.status == 200 and ("text/event-stream" in content_type if content_type else self._request.stream)
        self._inflater = Inflater.of(encoding, self.guard.policy.read_limit)
        # Reading a stream of an unknown kind to its end would only hold it up.
        is_other_stream = head.status == 200 and self._request.stream and not is_sse and "json" not in content_type
        is_undecodable = bool(encoding) and not self._inflater
        self.is_opaque = is_other_stream or is_undecodable or (is_sse and self._request.background)
        if self.is_opaque:
            self.head = head
            self.guard.interrupt(Verdict(verdicts.BACKGROUND) if self._request.background else _NOT_UNDERSTOOD)
        else:
            self.head = Head(head.status, without(head.headers, (b"content-length", b"content-encoding")), None, is_sse)

    async def _feed(self, data: bytes) -> None:
        guard, now = self.guard, self._now()
        self._heard_at = now
        heard_event = False
        frames = iter(self._framer.feed(data))
        for frame in frames:
            event = events.parse(frame)
            heard_event = heard_event or event.type != events.COMMENT
            if guard.outlet.spliced and event.response and not await self._is_mapped(as_text(event.response.id)):
                guard.interrupt(_UNMAPPED)
            else:
                guard.feed(event)
            if guard.verdict:
                self._after_terminal = b"".join(frames) + self._framer.pending
                break
        else:
            guard.unfinished_frame(len(self._framer.pending))
        self._pace.on_data(guard, now, heard_event=heard_event)

    def _on_end_of_stream(self) -> None:
        # Some servers leave out the blank line after their last event.
        last = events.parse(bytes(self._framer.pending))
        if last.type in events.TERMINAL | events.ERRORS:
            self.guard.feed(last)
        if not self.guard.verdict:
            self.guard.interrupt(NO_TERMINAL_EVENT)

    async def _is_mapped(self, real_id: str) -> bool:
        """A retry goes on under the id that the client has seen, so later requests will need the real one."""
        if not self._request.stored or real_id in ("", self._mapped_id):
            return True
        self._mapped_id = real_id
        return await self._services.recorder.map_id(self.guard.outlet.response_id, real_id)

    async def _read_whole(self, head: Head) -> None:
        data = await self._exchange.read(self._deadline())
        if data:
            self._heard_at = self._now()
            self.body += self._decoded(data)
            if len(self.body) > self.guard.policy.read_limit:
                raise TooLarge
        elif data is None:
            self._on_timer()
        else:
            self._judge_whole(head.status)

    def _judge_whole(self, status: int) -> None:
        response = events.read_response(self.body) if status < 300 else None
        self.passes_as_it_is = response is None or self._request.background or response.status in _STILL_RUNNING
        if status >= 300:
            error = ApiError.from_http(status, bytes(self.body))
            self.guard.interrupt(Verdict(verdicts.UPSTREAM_ERROR, f"upstream answered {status}", error))
        elif response is None:
            self.guard.interrupt(_NOT_UNDERSTOOD)
        elif self.passes_as_it_is:
            self.guard.response = response
            self.guard.interrupt(Verdict(verdicts.BACKGROUND))
        else:
            self.guard.conclude(response, as_text(response.status) or ("failed" if response.error else "completed"))
