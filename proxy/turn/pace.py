"""Keeps holding from tripping the client's timers. It runs on across the attempts of a turn.

The client hears something only when upstream has said something, so a silent upstream gives a silent proxy
and the client's own stall timer still works.
"""

from proxy.guard.guard import Guard
from proxy.turn.exchange import FOREVER


class Pace:
    def __init__(self, max_silence: float, now: float) -> None:
        self.heartbeat_at = FOREVER
        self._max_silence = max_silence
        self._spoke_at = now
        self._events_sent = 0
        self._held_seconds = 0.0
        self._holding_since = FOREVER

    def held_seconds(self, now: float) -> float:
        return self._held_seconds + max(0, now - self._holding_since)

    def on_data(self, guard: Guard, now: float, *, heard_event: bool) -> None:
        if guard.queue.entries:
            self._holding_since = min(self._holding_since, now)
        elif self._holding_since < FOREVER:
            self._held_seconds, self._holding_since = self.held_seconds(now), FOREVER

        if guard.outlet.events_sent != self._events_sent:
            self._spoke(guard, now)
        elif heard_event:
            self.heartbeat_at = self._spoke_at + self._max_silence
        elif now >= self._spoke_at + self._max_silence and not guard.outlet.frames and not guard.verdict:
            guard.outlet.comment()  # upstream's own comments, which reset the timers that count bytes, are held

    def on_timer(self, guard: Guard, now: float) -> None:
        if now >= self.heartbeat_at:
            guard.keep_awake()
            self._spoke(guard, now)

    def on_another_attempt(self, discarded: Guard, now: float, delay: float) -> None:
        """A heartbeat that would fall due in the wait goes now, while there is an envelope to go ahead of it."""
        if delay and now + delay >= self.heartbeat_at:
            discarded.keep_awake()
            self._spoke(discarded, now)
        elif discarded.outlet.envelope is None:
            self.heartbeat_at = FOREVER

    def _spoke(self, guard: Guard, now: float) -> None:
        self._events_sent, self._spoke_at, self.heartbeat_at = guard.outlet.events_sent, now, FOREVER
