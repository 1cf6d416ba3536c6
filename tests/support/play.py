"""Runs the real turn between a fake upstream and a fake client, on an event loop whose clock moves only when told."""

import asyncio
import json
import selectors
from collections import deque
from types import SimpleNamespace

from proxy.guard.transport import HTTP, socket_lane
from proxy.settings import Settings
from proxy.turn.admission import stated_timeout, take_turn, timeout_on_a_socket
from proxy.turn.bookkeeper import Bookkeeper
from proxy.turn.memory import MemoryShare
from proxy.turn.peers import Peers
from proxy.turn.services import Services
from proxy.upstream.errors import Cut
from proxy.upstream.interface import RequestHead
from proxy.wire import events
from proxy.wire.request import Request
from proxy.wire.sse import Framer
from tests.support.promises import Seen
from tests.support.script import request, sse

DEFAULTS = Settings.model_construct()
_MOST_FREE_REQUESTS = 40
_INSTANT = 1e-8


class _Clock(selectors.SelectSelector):
    """Where the loop would sleep, time jumps."""

    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Clock()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


_loop = None


def loop():
    global _loop
    _loop = _loop or _VirtualLoop()
    return _loop


def pass_time(seconds=0.0):
    """Returns when the time has passed and every task is waiting."""
    loop().run_until_complete(asyncio.sleep(seconds + _INSTANT))


def cancel_open_turns():
    global _loop
    if _loop:
        for task in asyncio.all_tasks(_loop):
            task.cancel()
        pass_time()
        _loop.close()
    _loop = None


class FakeIds:
    def __init__(self):
        self.aliases = {}

    async def save(self, shown_id, real_id):
        self.aliases[shown_id] = real_id

    async def real_ids(self, shown_ids):
        return {shown: self.aliases[shown] for shown in shown_ids if shown in self.aliases}

    def note_ended(self, response_id):
        pass


class FakeRecorder:
    def __init__(self):
        self.notes, self.activities, self.errors = [], [], []

    def note(self, record, kind, name):
        self.notes.append((kind, name))

    def note_activity(self, record, activity):
        self.activities.append(activity)

    def count_upstream_error(self, record, status):
        self.errors.append(status)

    def open(self, record, traceparent):
        pass

    def add(self, record):
        pass

    async def flush(self):
        pass


class FakeServices(Services):
    """Several turns may share one, as they share a proxy."""

    def __init__(self, **settings):
        super().__init__(DEFAULTS.model_copy(update=settings), FakeRecorder())
        self.ids = FakeIds()
        self.read = self.work_on = self._at_once

    async def _at_once(self, size, work, *arguments):
        return work(*arguments)


class FakeReply:
    def __init__(self, status, headers, form, on_socket):
        self.status, self.headers, self.form = status, headers, form
        self.seconds_since_upload = 0
        self.closed_at = None
        self.inbox = asyncio.Queue()
        self._framer, self._on_socket = Framer(), on_socket

    @property
    def unfinished_bytes(self):
        return len(self._framer.pending)

    async def read_events(self):
        heard = map(events.from_sse, self._framer.feed(await self.read_bytes()))
        return [events.from_socket(each.data.strip()) for each in heard if each.data] if self._on_socket else [*heard]

    async def read_bytes(self):
        if isinstance(piece := await self.inbox.get(), Exception):
            self.inbox.put_nowait(piece)
            raise piece
        return piece

    def close(self):
        self.closed_at = self.closed_at or loop().time()


class Playbook:
    """A turn whose upstream does one step at a time. Each step returns what the client got from it."""

    def __init__(self, fields=None, *, services=None, headers=None, on_socket=False, **settings):
        self.services = services or FakeServices(**settings)
        self.aliases = self.services.ids.aliases
        self.sent, self.sent_at, self.generations, self.raw, self.finish = [], [], [], b"", None
        self.interrupted = asyncio.Event()
        self._on_socket, self._replies, self._answer = on_socket, deque(), None
        self._body = json.dumps(request(**(fields or {}))).encode()
        pairs = [(name.encode(), value.encode()) for name, value in (headers or {}).items()]
        self._task = loop().create_task(self._run(RequestHead("POST", "/responses", "", pairs)))
        self._settle()

    @property
    def delays(self):
        """The seconds between the end of each attempt and the next request."""
        return [round(sent - reply.closed_at, 3) for reply, sent in zip(self._replies, self.sent_at[1:], strict=False)]

    def open(self, form="stream", status=200, **headers):
        """Upstream's headers arrive. If the turn is waiting to send its request again, that time passes first."""
        self.until_sent()
        pairs = [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()]
        self._replies.append(FakeReply(status, pairs, form, self._on_socket))
        self._replies[-1].seconds_since_upload = loop().time() - self.sent_at[-1]
        self._answer.set_result(self._replies[-1])
        return self._settle()

    def read(self, steps):
        """These events, or bytes, arrive in one read."""
        if not self._is_open:
            self.open()
        self._replies[-1].inbox.put_nowait(sse(steps))
        return self._settle()

    def fail(self, error=None):
        """The request or its reply breaks off."""
        error = error or Cut("upstream ended the stream with no terminal event")
        if self._is_open:
            self._replies[-1].inbox.put_nowait(error)
        else:
            self.until_sent()
            self._replies.append(FakeReply(0, [], "whole", False))
            self._replies[-1].close()
            self._answer.set_exception(error)
        return self._settle()

    def reply(self, reply):
        """All of one attempt: a list of steps that arrive one by one, a response, a status with a body and any
        headers, or an exception."""
        if isinstance(reply, Exception):
            self.fail(reply)
        elif isinstance(reply, list):
            if not self._is_open:
                self.open()
            for step in reply:
                if self._is_open:
                    self.read([step])
            if self._is_open:
                self.fail()
        else:
            status, body, *headers = reply if isinstance(reply, tuple) else (200, reply)
            self.open("whole", status, **dict(*headers))
            if data := body if isinstance(body, bytes) else json.dumps(body).encode():
                self.read([data])
            self.read([b""])

    def wait(self, seconds):
        return self._settle(seconds)

    def interrupt(self):
        self.interrupted.set()
        self._settle()

    def hang_up(self):
        self._task.cancel()
        self._settle()

    @property
    def _is_open(self):
        return bool(self._replies) and not self._replies[-1].closed_at

    def until_sent(self):
        while self._answer.done():
            assert not self.finish, "the turn has ended"
            self._settle(0.25)

    def _settle(self, seconds=0.0):
        before = len(self.raw)
        pass_time(seconds)
        if self._task.done() and not self._task.cancelled():
            self._task.result()
        return Seen(self.raw[before:])

    async def _run(self, head):
        upstream = SimpleNamespace(send=self._send_upstream)
        transport = socket_lane("") if self._on_socket else HTTP
        timeout = (timeout_on_a_socket if self._on_socket else stated_timeout)(head.headers)
        with MemoryShare(self.services.memory) as share:
            async with Bookkeeper(self.services, head.headers, self, transport.name, is_kept=True) as books:
                self.record = books.record
                self.record.id = books.turn_id = "turn_1"
                peers = Peers(upstream, self, transport, share, timeout)
                await take_turn(self.services, head, Request(self._body), peers, books)

    async def _send_upstream(self, body, generation):
        self.generations.append(generation)
        self.sent.append(json.loads(body or self._body))
        self.sent_at.append(loop().time())
        self._answer = loop().create_future()
        return await self._answer

    # The turn's `Client`.

    async def send(self, reply, frames, record):
        for frame in frames:
            self.raw += events.to_sse(events.read(frame)) if self._on_socket else frame

    def status_after(self, finish):
        return finish and (finish.problem or finish.reply).status

    async def end(self, finish, record):
        self.finish = finish
        await self.send(finish.reply, finish.frames, record)


class Played(Seen):
    """A whole turn, which may retry once for each reply after the first. The last reply is repeated if need be."""

    def __init__(self, *replies, **options):
        kinds = set(map(type, replies))
        if dict in kinds and list not in kinds:  # a response in one piece answers a request that is not streamed
            options["fields"] = {"stream": False} | (options.get("fields") or {})
        playbook = Playbook(**({} if "services" in options else {"max_retries": len(replies) - 1}) | options)
        for reply in [*replies, *[replies[-1]] * _MOST_FREE_REQUESTS]:
            if not playbook.finish:
                playbook.reply(reply)
        assert playbook.finish, "the turn does not end"
        super().__init__(playbook.raw)
        self.record, self.sent, self.aliases = playbook.record, playbook.sent, playbook.aliases
        self.delays, self.problem, self.status = playbook.delays, playbook.finish.problem, playbook.record.status
        self.body = playbook.finish.body and json.loads(playbook.finish.body)
        self.reason, self.retried = self.record.finish_reason, self.record.retried
        self.dropped = self.record.dropped_calls
