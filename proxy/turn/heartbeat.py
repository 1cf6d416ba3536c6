"""Keeps holding from tripping the client's timers. It runs on across the attempts of a turn.

The client hears something only when upstream has said something, so a silent upstream gives a silent proxy
and the client's own stall timer still works.
"""

from proxy.guard.policy import Policy
from proxy.guard.writer import ResponseWriter
from proxy.turn.attempt import Attempt
from proxy.turn.signals import NEVER
from proxy.wire import events
from proxy.wire.events import Event


class Heartbeat:
    def __init__(self, policy: Policy, writer: ResponseWriter, now: float) -> None:
        self.due_at = NEVER
        self._policy = policy
        self._writer = writer
        self._spoke_at = now
        self._event_count = 0

    def after_read(self, heard: list[Event], now: float) -> None:
        if self._writer.event_count != self._event_count:
            self.note_spoken(now)
        elif any(event.type != events.COMMENT for event in heard):
            self.due_at = self._spoke_at + self._policy.max_silence
        elif heard and now >= self._spoke_at + self._policy.max_silence:
            self._writer.send_comment()  # upstream's own comments, which reset the timers that count bytes, are held

    def on_tick(self, attempt: Attempt, now: float) -> None:
        if now >= self.due_at:
            self._beat(attempt, now)

    def before_next_attempt(self, discarded: Attempt, now: float, delay: float) -> None:
        """A heartbeat that would fall due in the wait goes now, while there is an envelope to go ahead of it."""
        if self._writer.event_count != self._event_count:
            self.note_spoken(now)
        elif delay and now + delay >= self.due_at:
            self._beat(discarded, now)
        elif self._writer.envelope is None and not self._policy.on_socket:
            self.due_at = NEVER

    def _beat(self, attempt: Attempt, now: float) -> None:
        """Over HTTP the first is the envelope. Items stay held."""
        writer, on_socket = self._writer, self._policy.on_socket
        if not on_socket and not writer.envelope and not writer.items and attempt.inspector.response:
            attempt.buffer.release_envelope()
        else:
            writer.send_heartbeat(on_socket=on_socket)
        self.note_spoken(now)

    def note_spoken(self, now: float) -> None:
        self._event_count, self._spoke_at, self.due_at = self._writer.event_count, now, NEVER
