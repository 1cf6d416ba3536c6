"""Keeps holding from tripping the client's timers. It runs on across the attempts of a turn.

The client hears something only when upstream has said something, or while the proxy itself is waiting. So a silent
upstream gives a silent proxy, and the client's own stall timer still works.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from proxy.guard.policy import Policy
from proxy.guard.writer import ResponseWriter
from proxy.turn.attempt import Attempt
from proxy.wire import events
from proxy.wire.events import Event

_LEAST_SILENCE_SECONDS = 0.05


class Heartbeat:
    def __init__(self, policy: Policy, writer: ResponseWriter, now: float) -> None:
        self.due_at = math.inf
        self._on_socket = policy.on_socket
        longest = min(policy.settings.max_silence_seconds, max(policy.client_timeout / 2, _LEAST_SILENCE_SECONDS))
        self._max_silence = math.inf if policy.is_observing else longest
        self._writer = writer
        self._spoke_at = now
        self._event_count = 0

    def after_read(self, heard: list[Event], now: float) -> None:
        if self._writer.event_count != self._event_count:
            self._note_spoken(now)
        elif any(event.type != events.COMMENT for event in heard):
            self._owe()
        elif heard and now >= self._spoke_at + self._max_silence:
            self._writer.send_comment()  # upstream's own comments, which reset the timers that count bytes, are held

    def waive(self) -> None:
        self.due_at = math.inf

    def beat(self, attempt: Attempt, now: float) -> None:
        """Over HTTP the first is `response.created`. Items stay held."""
        writer = self._writer
        if not (self._on_socket or writer.envelope or writer.items) and attempt.inspector.response:
            attempt.buffer.release_envelope()
        else:
            writer.send_heartbeat()
        self._note_spoken(now)

    @contextmanager
    def meanwhile(self, beat: Callable[[], Awaitable[None]], *, repeated: bool) -> Iterator[None]:
        """For a time in which nothing is being read."""

        async def beat_when_due() -> None:
            while self.due_at < math.inf:
                await asyncio.sleep(self.due_at - asyncio.get_running_loop().time())
                await beat()
                if repeated:
                    self._owe()

        if repeated:
            self._owe()
        beating = asyncio.create_task(beat_when_due()) if self.due_at < math.inf else None
        try:
            yield
        finally:
            if beating:
                beating.cancel()

    def _owe(self) -> None:
        self.due_at = self._spoke_at + self._max_silence

    def _note_spoken(self, now: float) -> None:
        self._event_count, self._spoke_at, self.due_at = self._writer.event_count, now, math.inf
