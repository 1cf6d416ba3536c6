"""A scripted Responses server for WebSocket mode, on loopback."""

import asyncio
import json
import socket
import struct
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from tests.support.script import ask, error_body, stream
from tests.support.upstream import HANG, RESET


@dataclass
class Close:
    code: int = 1000
    reason: str = ""


def error_frame(message, code=None, status=400):
    return {"type": "error", "status": status, **error_body(message, code)}


def too_old():
    """What a socket is told after 60 minutes."""
    return error_frame("Responses websocket connection limit reached.", "websocket_connection_limit_reached")


@dataclass
class _Lane:
    busy: asyncio.Lock = field(default_factory=asyncio.Lock)
    latest: str | None = None
    """The id of the one response that this lane has in its cache."""


class SocketUpstream:
    """Answers each `response.create` with what `will_send` queued, or with whatever `answer` is replaced by.

    A reply is a list of steps: events, raw frames (text or bytes), seconds to wait, a `threading.Event` to wait for,
    `Close`, RESET or HANG. A warm-up, an orphan or a lost parent is answered here, and uses up no reply.
    A path that does not end in /responses echoes.
    """

    def __init__(self, tls=None):
        async def listen():
            hooks = {"process_request": self._greet, "process_response": self._add_headers}
            return await serve(self._serve, "127.0.0.1", 0, ssl=tls, max_size=None, ping_interval=None, **hooks)

        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(listen())
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/api/v1"
        self._sockets = set()
        self.forget()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def forget(self):
        self.received = []  # every frame, as it came
        self.handshakes = []  # each has a `path` and `headers`
        self.close_codes = []  # one for each socket that has ended
        self.refuse_upgrade = None  # a status
        self.handshake_headers = []  # pairs to add to the 101, or to the refusal
        self.histories = {}  # for each response's id, the conversation up to its end
        self.answer = lambda body: self._next_reply()
        self._queued, self._latest, self._unstored = deque(), None, set()

    def will_send(self, *replies):
        self._queued += replies

    @property
    def open_sockets(self):
        return len(self._sockets)

    @property
    def creates(self):
        return [body for frame in self.received if (body := _as_create(frame))]

    def history_of(self, body):
        given = body.get("input") or []
        given = [ask(given)] if isinstance(given, str) else given
        return [*self.histories.get(body.get("previous_response_id"), []), *given]

    def close_sockets(self, code=1000):
        for each in list(self._sockets):
            asyncio.run_coroutine_threadsafe(each.close(code), self._loop)

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)

    def _next_reply(self):
        """The last one is repeated, as a real server repeats a refusal."""
        self._latest = self._queued.popleft() if self._queued else self._latest
        return self._latest

    def _greet(self, connection, request):
        self.handshakes.append(request)
        if self.refuse_upgrade:
            return connection.respond(self.refuse_upgrade, json.dumps(error_body("The upgrade is refused.")))
        return None

    def _add_headers(self, connection, request, response):
        response.headers.update(self.handshake_headers)

    async def _serve(self, connection):
        echoes = not urlsplit(connection.request.path).path.rstrip("/").endswith("/responses")
        lanes, close_codes = {}, self.close_codes
        self._sockets.add(connection)
        try:
            async with asyncio.TaskGroup() as group:
                turns = []
                with suppress(ConnectionClosed):
                    async for frame in connection:
                        self.received.append(frame)
                        if echoes:
                            await connection.send(frame)
                        elif body := _as_create(frame):
                            turns = [turn for turn in turns if not turn.done()]
                            turns.append(group.create_task(self._take_turn(connection, lanes, body)))
                for turn in turns:
                    turn.cancel()
        finally:
            close_codes.append(connection.close_code)
            self._sockets.remove(connection)

    async def _take_turn(self, connection, lanes, body):
        name = body.get("stream_id")
        lane = lanes.setdefault(name, _Lane())
        async with lane.busy:
            with suppress(ConnectionClosed):
                for step in self._reply_to(body, lanes):
                    if isinstance(step, dict):
                        self._remember(body, lane, step)
                        step = json.dumps(step if name is None else step | {"stream_id": name})
                    await _perform(step, connection)

    def _reply_to(self, body, lanes):
        parent = body.get("previous_response_id")
        evicted = parent in self._unstored and all(lane.latest != parent for lane in lanes.values())
        if parent and (evicted or parent not in self.histories):
            return [error_frame(f"Previous response with id '{parent}' not found.", "previous_response_not_found")]
        if complaint := _unpaired(self.history_of(body)):
            return [error_frame(complaint)]
        return stream() if body.get("generate") is False else self.answer(body)

    def _remember(self, body, lane, event):
        if event.get("type") in ("response.completed", "response.incomplete"):
            lane.latest = event["response"]["id"]
            self.histories[lane.latest] = [*self.history_of(body), *event["response"]["output"]]
            if body.get("store") is False:
                self._unstored.add(lane.latest)
        elif event.get("type") in ("error", "response.failed") and lane.latest == body.get("previous_response_id"):
            lane.latest = None


def _as_create(frame):
    with suppress(ValueError, AttributeError):
        if (body := json.loads(frame)).get("type") == "response.create":
            return body
    return None


def _unpaired(history):
    calls, outputs = (
        {item["call_id"]: item for item in history if item.get("type") == kind}
        for kind in ("function_call", "function_call_output")
    )
    complaints = [f"No tool output found for function call {key}." for key in calls if key not in outputs]
    complaints += [
        f"No tool call found for function call output with call_id {key}." for key in outputs if key not in calls
    ]
    return next(iter(complaints), None)


async def _perform(step, connection):
    if step is RESET:
        await asyncio.sleep(0.05)  # a reset discards whatever the peer has not read yet
        linger = struct.pack("ii", 1, 0)
        with suppress(OSError):  # the peer may have gone meanwhile
            connection.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        connection.transport.abort()
    elif step is HANG:
        await connection.wait_closed()
    elif isinstance(step, Close):
        await connection.close(step.code, step.reason)
    elif isinstance(step, threading.Event):
        while not step.is_set():  # noqa: ASYNC110 (another thread sets it)
            await asyncio.sleep(0.005)
    elif isinstance(step, int | float):
        await asyncio.sleep(step)
    else:
        await connection.send(step)
