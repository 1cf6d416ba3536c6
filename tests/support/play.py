"""Drives the guard with plain values."""

import json

from proxy.guard import endings
from proxy.guard.guard import Guard
from proxy.guard.outlet import Outlet
from proxy.guard.policy import Policy
from proxy.guard.verdict import NO_TERMINAL_EVENT, retry_delay
from proxy.settings import Settings
from proxy.wire import events
from proxy.wire.request import Request
from proxy.wire.sse import Framer
from tests.support.promises import Seen
from tests.support.script import request, sse

DEFAULTS = Settings.model_construct()


def guard_for(fields=None, outlet=None, retries_left=False, **settings):
    body = json.dumps(request(**(fields or {}))).encode()
    policy = Policy.of(DEFAULTS.model_copy(update=settings), Request(body))
    return Guard(policy, outlet or Outlet(), retries_left=retries_left)


def feed(guard, stream):
    """Returns what these events released."""
    feed_bytes(guard, [sse(stream)])
    return Seen(guard.outlet.take())


def feed_bytes(guard, chunks):
    framer = Framer()
    for frame in (frame for chunk in chunks for frame in framer.feed(chunk)):
        if not guard.verdict:
            guard.feed(events.parse(frame))


def play(*attempts, fields=None, **settings):
    """A whole turn. Each attempt is a list of events, or of bytes that arrive one by one."""
    outlet, retried = Outlet(), []
    for number, attempt in enumerate(attempts, 1):
        guard = guard_for(fields, outlet, number < len(attempts), **settings)
        feed_bytes(guard, [sse([step]) for step in attempt])
        if not guard.verdict:
            guard.interrupt(NO_TERMINAL_EVENT)
        if not guard.may_retry or retry_delay(guard.verdict) is None:
            break
        retried.append(guard.verdict.reason)
    ending = endings.end_stream(guard, guard.verdict, "turn_1")
    return outlet.take() + ending.terminal, guard.verdict.reason, retried, ending


class Played(Seen):
    def __init__(self, *attempts, **options):
        raw, self.reason, self.retried, self.ending = play(*attempts, **options)
        self.dropped = self.ending.dropped_calls
        super().__init__(raw)


def judge_whole(response, fields=None, **settings):
    """The verdict on a reply in one piece, and its ending."""
    guard, body = guard_for(fields, **settings), json.dumps(response).encode()
    guard.conclude(events.read_response(body), response["status"])
    return guard.verdict, endings.end_whole(guard, guard.verdict, "turn_1", body)
