"""Keeps holding from tripping the client's timers. It runs on across the attempts of a turn.

The client hears something only when upstream has said something, or while the proxy itself is waiting. So a silent
upstream gives a silent proxy, and the client's own stall timer still works.
"""

import asyncio

from proxy.guard.writer import ResponseWriter
from proxy.turn.attempt import Attempt
from proxy.wire import events
from proxy.wire.events import Event


class Heartbeat:
    def __init__(self, writer: ResponseWriter, max_silence: float) -> None:
        self._now = asyncio.get_running_loop().time
        self.max_silence = max_silence
        self.due_at = self._now() + max_silence
        self._is_owed = False
        """Whether upstream has said something since the client last heard anything."""
        self._writer = writer
        self._event_count = 0

    @property
    def is_due(self) -> bool:
        return self._is_owed and self._now() >= self.due_at

    def owe(self) -> None:
        self._is_owed = True

    def forgive(self) -> None:
        self._is_owed = False

    def after_read(self, heard: list[Event]) -> None:
        if self._writer.event_count != self._event_count:
            self._event_count = self._writer.event_count
            self._restart()
        elif any(event.type != events.COMMENT for event in heard):
            self._is_owed = True
        elif heard and self._now() >= self.due_at:
            # Upstream's own comments are held, though they would reset the timers that count bytes.
            self._writer.send_comment()

    def beat(self, attempt: Attempt) -> None:
        """Over HTTP the first heartbeat is `response.created`. Items stay held."""
        writer = self._writer
        has_nothing = writer.envelope is None and not writer.items
        can_open = attempt.inspector.response is not None and not attempt.policy.transport.fails_in_one_frame
        if has_nothing and can_open:
            attempt.buffer.release_envelope()
        else:
            writer.send_heartbeat()
        self._restart()

    def _restart(self) -> None:
        self.due_at = self._now() + self.max_silence
        self._is_owed = False
