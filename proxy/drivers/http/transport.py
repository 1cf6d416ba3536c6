"""A turn's requests to upstream over HTTP, with their replies decoded and cut into events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import closing, suppress

from proxy.drivers.alarm import Alarm
from proxy.drivers.http.exchange import HttpExchange, pieces_of
from proxy.drivers.http.request_body import RequestBody
from proxy.drivers.parts import DropConnection, ReplyHead
from proxy.drivers.services import Services
from proxy.guard.flow import Flow
from proxy.guard.policy import Policy, read_limit
from proxy.guard.verdict import NO_TERMINAL_EVENT
from proxy.turn.attempt import LINGER_SECONDS
from proxy.turn.signals import Broke, Events, Finish, Form, Happening, Opened, WholeReply
from proxy.upstream.encodings import Inflater
from proxy.upstream.errors import TooLarge, UpstreamError
from proxy.upstream.headers import encoding_of, header, without
from proxy.upstream.http import HttpReply
from proxy.wire import events, sse
from proxy.wire.errors import delay_in_headers
from proxy.wire.events import Event

_MAY_FOLLOW_AN_ENDING = (events.COMMENT, events.DONE_MARKER)
_STATING_A_DELAY = (b"retry-after-ms", b"retry-after")


class HttpTransport:
    def __init__(self, services: Services, body: RequestBody, policy: Policy) -> None:
        self._services = services
        self._body = body
        self._policy = policy
        self._limit = read_limit(services.settings)
        self._exchange: HttpExchange | None = None
        self._latest_head: ReplyHead | None = None
        self._good_head: ReplyHead | None = None
        """Of the latest reply that was a response. A turn can go back to it when the next one is a refusal."""

    def send(self, delay: float) -> None:
        # Only the first wait for a reply in one piece has no timer running, which could break it off.
        self._has_timers = self._policy.request.stream or self._exchange is not None
        self.close()
        repeatable = not self._policy.has_effects
        self._exchange = HttpExchange(self._services, *self._body.outgoing(), delay=delay, repeatable=repeatable)
        self._latest_head = None
        self._reply: HttpReply | None = None
        self._is_sse = False
        self._inflater: Inflater | None = None
        self._framer = sse.Framer()
        self._whole = bytearray()
        self._unheard: Events | None = None

    def close(self) -> None:
        if self._exchange:
            self._exchange.close()

    async def save_alias(self, shown_id: str, real_id: str) -> bool:
        return not self._policy.request.stored or await self._services.recorder.map_id(shown_id, real_id)

    def head_for(self, finish: Finish | None = None) -> ReplyHead | None:
        """The upstream head that the client's reply is to have."""
        is_about_latest = finish and (finish.untouched or (finish.problem and not finish.events))
        return self._latest_head if is_about_latest else self._good_head

    def status_of(self, finish: Finish) -> int | None:
        if finish.problem and not finish.events:
            return finish.problem.status
        head = self.head_for(finish)
        return head.status if head else None

    async def next_happening(self) -> Happening:
        if self._reply is None:
            assert self._exchange
            self._reply = await (self._exchange.resumable_reply() if self._has_timers else self._exchange.reply())
            return self._opened(self._reply)
        if self._unheard:
            unheard, self._unheard = self._unheard, None
            return unheard
        data = await self._reply.read()
        if not data:
            return self._ended(self._reply.status)
        if self._inflater:
            data = self._inflater.feed(data)
        if self._is_sse:
            return Events(list(map(events.from_sse, self._framer.feed(data))), len(self._framer.pending))
        self._whole += data
        if len(self._whole) > self._limit:
            raise TooLarge
        return WholeReply(self._reply.status, self._whole) if self._reply.has_ended else Events([], len(self._whole))

    async def through(self, flow: Flow, alarm: Alarm) -> AsyncIterator[bytes]:
        """The reads that the flow takes. Whatever ends them, `next_happening` finds it again."""
        assert self._reply
        read, cut, now = self._reply.read, self._framer.feed, asyncio.get_running_loop().time
        with suppress(TimeoutError, UpstreamError):
            while not self._inflater:
                with alarm:
                    frames = cut(await read())
                heard = list(map(events.from_sse, frames))
                if not flow.takes(heard, now()):
                    self._unheard = Events(heard, len(self._framer.pending))
                    return
                yield b"".join(frames)

    async def after_ending(self, already_read: list[Event]) -> AsyncIterator[bytes]:
        """What may follow a terminal event. Anything else would be a second response, or an unguarded call."""
        happening: Happening = Events(already_read)
        with closing(Alarm(self._services)) as alarm, suppress(TimeoutError, UpstreamError, TooLarge):
            alarm.set(asyncio.get_running_loop().time() + LINGER_SECONDS)
            while isinstance(happening, Events) and happening.unfinished_bytes <= self._limit:
                if data := b"".join(event.frame for event in happening.events if event.type in _MAY_FOLLOW_AN_ENDING):
                    yield data
                with alarm:
                    happening = await self.next_happening()

    async def untouched_rest(self) -> AsyncIterator[bytes]:
        """Every byte that has not been handed on as an event."""
        assert self._reply
        if buffered := bytes(self._framer.pending or self._whole):
            yield buffered
        try:
            async for piece in pieces_of(self._services, self._reply):
                yield self._inflater.feed(piece) if self._inflater else piece
        except (UpstreamError, TooLarge):
            raise DropConnection from None

    def _opened(self, reply: HttpReply) -> Opened:
        head = ReplyHead(reply.status, reply.headers)
        headers, streams = head.headers, self._policy.request.stream
        content_type, encoding = header(headers, b"content-type").lower(), encoding_of(headers)
        is_sse = head.status == 200 and ("text/event-stream" in content_type if content_type else streams)
        # Reading a stream of an unknown kind to its end would only hold it up.
        is_other_stream = head.status == 200 and streams and not is_sse and "json" not in content_type
        self._inflater = None if is_other_stream else Inflater.of(encoding, self._limit)
        is_opaque = is_other_stream or bool(encoding and not self._inflater)
        if not is_opaque:
            head = ReplyHead(head.status, without(headers, (b"content-length", b"content-encoding")), None, is_sse)
        self._latest_head, self._is_sse = head, head.is_sse
        if head.status < 300 and not is_opaque:
            self._good_head = head
        stated = {
            name.decode(): value.decode("latin-1") for name, value in reversed(headers) if name in _STATING_A_DELAY
        }
        form: Form = "opaque" if is_opaque else "stream" if is_sse else "whole"
        return Opened(form, header(headers, b"x-request-id"), delay_in_headers(stated))

    def _ended(self, status: int) -> Happening:
        if not self._is_sse:
            return WholeReply(status, self._whole)
        # Some servers leave out the blank line after their last event.
        last = events.from_sse(bytes(self._framer.pending))
        is_whole_comment = last.frame.endswith(b"\n") and last.frame.lstrip()[:1] in (b":", b"")
        if last.type in events.ENDINGS or last.type == events.DONE_MARKER or is_whole_comment:
            self._framer.pending.clear()
            return Events([last])
        return Broke(NO_TERMINAL_EVENT)
