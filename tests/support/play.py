"""Drives the real turn with plain values: no socket, and a clock that moves only when told."""

import json

from proxy.guard.policy import Policy
from proxy.guard.verdict import NO_TERMINAL_EVENT
from proxy.record.record import Record
from proxy.repair.pending import PendingRequest
from proxy.settings import Settings
from proxy.turn.observer import Observer
from proxy.turn.signals import (
    NEVER,
    Amend,
    Broke,
    Done,
    Emit,
    Events,
    Finish,
    Opened,
    SaveAlias,
    Send,
    Tick,
    WakeAt,
    WholeReply,
)
from proxy.turn.turn import Turn
from proxy.wire import events
from proxy.wire.request import Request
from proxy.wire.sse import Framer
from tests.support.promises import Seen
from tests.support.script import request, sse

DEFAULTS = Settings.model_construct()


class Playbook:
    """A turn that is told what happens, one step at a time. Each step returns what it released."""

    def __init__(
        self, fields=None, *, alias_answer=None, memory=None, on_socket=False, parent_is_unstored=False, **settings
    ):
        settings = DEFAULTS.model_copy(update=settings)
        self.pending = PendingRequest(Request(json.dumps(request(**(fields or {}))).encode()), cache=memory)
        policy = Policy.of(settings, self.pending.request, on_socket=on_socket, parent_is_unstored=parent_is_unstored)
        self.record, self.now, self.wakes_at, self.finish = Record(id="turn_1"), 0.0, NEVER, None
        self.sent, self.delays, self.aliases, self.raw = [], [], {}, b""
        self.flowed = []
        self._alias_answer = alias_answer or Done(True)
        self._turn = (Observer if settings.mode == "observe" else Turn)(policy, self.pending, self.record, self.now)
        self._perform(self._turn.start(self.now))

    @property
    def flow(self):
        return self._turn.flow

    def tell(self, happening):
        before = len(self.raw)
        self._perform(self._turn.handle(happening, self.now))
        return Seen(self.raw[before:])

    def read(self, steps):
        """These events, or bytes, arrive in one read."""
        if self._framer is None:
            self._framer = Framer()
            self.tell(Opened("stream"))
        frames = self._framer.feed(sse(steps))
        heard = list(map(events.from_sse, frames))
        if self.flow and self.flow.takes(heard, self.now):
            self.raw += b"".join(frames)
            self.flowed += heard
            return Seen(b"".join(frames))
        return self.tell(Events(heard, len(self._framer.pending)))

    def wait(self, seconds):
        before, until = len(self.raw), self.now + seconds
        while self.wakes_at <= until and not self.finish:
            self.now, self.wakes_at = max(self.now, self.wakes_at), NEVER
            self.tell(Tick())
        self.now = until
        return Seen(self.raw[before:])

    def reply(self, reply):
        """All of one attempt: a list of steps that arrive one by one, a response, or a status and an error body."""
        requests = len(self.sent)
        if isinstance(reply, list):
            for step in reply or [b""]:
                if not self.finish and len(self.sent) == requests:
                    self.read([step])
            if not self.finish and len(self.sent) == requests:
                self.tell(Broke(NO_TERMINAL_EVENT))
        else:
            status, body = reply if isinstance(reply, tuple) else (200, reply)
            self.tell(Opened("whole"))
            self.tell(WholeReply(status, json.dumps(body).encode()))

    def _perform(self, actions):
        assert not self.finish, "the turn has ended"
        for action in actions:
            match action:
                case Send(delay):
                    self.sent.append(json.loads(self.pending.body))
                    self.delays.append(delay)
                    self._framer = None
                case Emit(released) | Finish(released):
                    self.raw += b"".join(map(events.to_sse, released))
                    self.finish = action if isinstance(action, Finish) else None
                case WakeAt(time):
                    self.wakes_at = time
                case Amend(work):
                    self.tell(Done(work()))
                case SaveAlias(shown_id, real_id):
                    self.aliases[shown_id] = real_id
                    self.tell(self._alias_answer)


class Played(Seen):
    """A whole turn, which may retry once for each reply after the first."""

    def __init__(self, *replies, **options):
        playbook = Playbook(**{"max_retries": len(replies) - 1} | options)
        for reply in replies:
            if not playbook.finish:
                playbook.reply(reply)
        super().__init__(playbook.raw)
        self.record, self.sent, self.aliases = playbook.record, playbook.sent, playbook.aliases
        self.delays, self.problem = playbook.delays, playbook.finish.problem
        self.body = playbook.finish.body and json.loads(playbook.finish.body)
        self.reason, self.retried, self.dropped = (
            self.record.finish_reason,
            self.record.retried,
            self.record.dropped_calls,
        )
