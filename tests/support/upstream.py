"""A scripted Responses server on loopback, written on raw sockets so that it can misbehave in any way."""

import asyncio
import json
import socket
import struct
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from tests.support.script import error_body, sse

RESET = "reset the connection"
HANG = "stay silent until the peer hangs up"


@dataclass
class Reply:
    """Its steps are events, bytes, seconds to wait, a `threading.Event` to wait for, RESET or HANG."""

    steps: object
    status: int | None = 200
    """None for a reply that has not even headers."""
    headers: list = field(default_factory=lambda: [("content-type", "text/event-stream")])
    thinks_for: float = 0
    """Seconds before the headers."""


def plain(body, status=200, headers=()):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return Reply([data], status, [("content-type", "application/json"), *headers])


@dataclass
class Received:
    method: str
    target: str
    headers: list
    body: bytes
    hung_up: threading.Event = field(default_factory=threading.Event)

    @property
    def json(self):
        return json.loads(self.body)

    def header(self, name):
        return [value for key, value in self.headers if key == name]


class Upstream:
    """Answers with what `will_send` queued, or with whatever `answer` is replaced by."""

    def __init__(self, tls=None, port=0):
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._serve, "127.0.0.1", port, ssl=tls, backlog=2048)
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/api/v1"
        self._writers = set()
        self.forget()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def forget(self):
        self.received, self.histories, self._queued = [], {}, deque()
        self.answer = self.answer_like_openai

    def will_send(self, *replies):
        self._queued += replies

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)

    def stop(self):
        """Returns when the port and every connection are closed."""
        self.close()
        self.close_connections()
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01), self._loop).result()

    def close_connections(self):
        for writer in list(self._writers):
            self._loop.call_soon_threadsafe(writer.close)

    def answer_like_openai(self, received):
        return self.refusal_of(received) or self._queued.popleft()

    def history_of(self, body):
        given = body.get("input", [])
        given = [{"role": "user", "content": given}] if isinstance(given, str) else given
        return [*self.histories.get(body.get("previous_response_id") or body.get("conversation"), []), *given]

    def refusal_of(self, received):
        try:
            body = received.json
            history = self.history_of(body)
        except (ValueError, AttributeError, RecursionError):
            return None
        if (previous := body.get("previous_response_id")) and previous not in self.histories:
            text = f"Previous response with id '{previous}' not found."
            return plain(error_body(text, "previous_response_not_found"), 400)
        calls, outputs = (
            [item["call_id"] for item in history if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        unpaired = [f"No tool output found for function call {key}." for key in calls if key not in set(outputs)]
        unpaired += [
            f"No tool call found for function call output with call_id {key}." for key in outputs if key not in calls
        ]
        return plain(error_body(unpaired[0]), 400) if unpaired else None

    def _remember(self, received, reply):
        last = reply[-1] if isinstance(reply, list) and reply else reply
        response = last.get("response", last) if isinstance(last, dict) else {}
        if response.get("status") in ("completed", "incomplete"):
            with suppress(ValueError):
                self.histories[response["id"]] = [*self.history_of(received.json), *response["output"]]

    async def _serve(self, reader, writer):
        self._writers.add(writer)
        with suppress(OSError, EOFError):
            while True:
                received = await _read_request(reader)
                self.received.append(received)
                reply = self.answer(received)
                if self.histories is not None:
                    self._remember(received, reply)
                reply = Reply(reply) if isinstance(reply, list) else plain(reply) if isinstance(reply, dict) else reply
                try:
                    await _send(reply, reader, writer)
                except OSError:
                    received.hung_up.set()
                    raise
        self._writers.remove(writer)
        writer.close()


async def _read_request(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
    headers = [(name.lower(), value.strip()) for name, _, value in (line.partition(":") for line in lines)]
    body = await reader.readexactly(int(dict(headers).get("content-length", 0)))
    if "transfer-encoding" in dict(headers):
        while size := int(await reader.readline() or b"0", 16):
            body += (await reader.readexactly(size + 2))[:-2]
        await reader.readexactly(2)
    return Received(*first.split()[:2], headers, body)


async def _send(reply, reader, writer):
    async def wait(until):
        while not until():
            if reader.at_eof() or writer.is_closing():
                raise ConnectionError
            await asyncio.sleep(0.005)

    await asyncio.sleep(reply.thinks_for)
    if reply.status:
        lines = [f"HTTP/1.1 {reply.status} X", *map(": ".join, reply.headers), "transfer-encoding: chunked"]
        writer.write("\r\n".join([*lines, "", ""]).encode())
    now = asyncio.get_running_loop().time
    for step in reply.steps:
        if step is RESET:
            await asyncio.sleep(0.05)  # a reset discards whatever the peer has not read yet
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            writer.transport.abort()
            raise EOFError
        if step is HANG:
            await wait(lambda: False)
        elif isinstance(step, threading.Event):
            await wait(step.is_set)
        elif isinstance(step, int | float):
            await wait(lambda end=now() + step: now() >= end)  # noqa: B008
        elif data := sse([step]):
            writer.write(b"%x\r\n%s\r\n" % (len(data), data))
            await writer.drain()
    writer.write(b"0\r\n\r\n")
