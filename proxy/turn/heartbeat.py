"""Keeps holding from tripping the client's timers. It runs on across the attempts of a turn.

The client hears something only when upstream has said something, or while the proxy itself is waiting. So a silent
upstream gives a silent proxy, and the client's own stall timer still works.
"""

import asyncio
import math

from proxy.guard.policy import Policy
from proxy.guard.writer import ResponseWriter
from proxy.turn.attempt import Attempt
from proxy.wire import events
from proxy.wire.events import Event

_LEAST_SILENCE_SECONDS = 0.05


class Heartbeat:
    def __init__(self, policy: Policy, writer: ResponseWriter) -> None:
        self._now = asyncio.get_running_loop().time
        longest = min(policy.settings.max_silence_seconds, policy.client_timeout / 2)
        self.max_silence = math.inf if policy.is_observing else max(longest, _LEAST_SILENCE_SECONDS)
        self.due_at = self._now() + self.max_silence
        self.is_owed = False
        """Whether upstream has said something since the client last heard anything."""
        self._on_socket = policy.on_socket
        self._writer = writer
        self._event_count = 0

    @property
    def is_due(self) -> bool:
        return self.is_owed and self._now() >= self.due_at

    def after_read(self, heard: list[Event]) -> None:
        if self._writer.event_count != self._event_count:
            self._event_count = self._writer.event_count
            self.due_at, self.is_owed = self._now() + self.max_silence, False
        elif any(event.type != events.COMMENT for event in heard):
            self.is_owed = True
        elif heard and self._now() >= self.due_at:
            self._writer.send_comment()  # upstream's own comments, which reset the timers that count bytes, are held

    def beat(self, attempt: Attempt) -> None:
        """Over HTTP the first is `response.created`. Items stay held."""
        writer = self._writer
        if not (self._on_socket or writer.envelope or writer.items) and attempt.inspector.response:
            attempt.buffer.release_envelope()
        else:
            writer.send_heartbeat()
        self.due_at, self.is_owed = self._now() + self.max_silence, False
