"""A client for WebSocket mode that reads one turn at a time."""

import json

import pytest
from websockets import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.support.promises import TERMINAL, Seen
from tests.support.script import request


class SocketAnswer(Seen):
    def __init__(self, frames):
        self.frames = frames
        every = list(map(json.loads, frames))
        self.raw = "".join(frames).encode()
        self.records = [event["record"] for event in every if event["type"] == "turnguard.record"]
        self.events = [event for event in every if event["type"] != "turnguard.record"]

    @property
    def record(self):
        (record,) = self.records
        return record

    @property
    def failure(self):
        """The status and code of the one error frame that ends a failed turn."""
        assert [kind for kind in self.types if kind in (*TERMINAL, "error")] == ["error"]
        return self.events[-1]["status"], self.events[-1]["error"]["code"]


class SocketClient:
    def __init__(self, proxy, path="/v1/responses", headers=None, **options):
        headers = {"authorization": f"Bearer {proxy.key}", "x-turnguard-record": "frame"} | (headers or {})
        url = f"ws://127.0.0.1:{proxy.port}{path}"
        options = {"max_size": None, "proxy": None, "close_timeout": 0.2} | options
        self.socket = connect(url, additional_headers=headers, **options).__enter__()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, kind, **fields):
        self.socket.send(frame := json.dumps({"type": kind, **fields}))
        return frame

    def create(self, *history, **fields):
        return self.send("response.create", **request(*history, **fields))

    def read(self, until=(*TERMINAL, "error")):
        frames = [self.socket.recv(20)]
        while json.loads(frames[-1])["type"] not in until:
            frames.append(self.socket.recv(20))
        return SocketAnswer(frames)

    def turn(self, *history, **fields):
        self.create(*history, **fields)
        return self.read()

    def close_code(self):
        """Of the close that is expected next."""
        with pytest.raises(ConnectionClosed):
            self.socket.recv(20)
        return self.socket.close_code


def denial(proxy, **options):
    with pytest.raises(InvalidStatus) as refusal:
        SocketClient(proxy, **options)
    return refusal.value.response.status_code, bytes(refusal.value.response.body)
