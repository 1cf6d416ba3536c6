"""A Responses server on loopback that has each of the four faults on request."""

import json
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from proxy.wire import events
from proxy.wire.codec import Json
from proxy.wire.errors import Problem
from proxy.wire.events import Event
from proxy.wire.items import message, text_part

ARGUMENTS = '{"path":"notes.txt","text":"Buy milk"}'
CALL = {
    "type": "function_call",
    "call_id": "call_1",
    "name": "edit_file",
    "arguments": ARGUMENTS,
    "status": "completed",
}
PREAMBLE = "I will add that now."
_PREAMBLE = message("assistant", text_part(PREAMBLE)) | {"phase": "commentary"}
_HALF_CALL = CALL | {"arguments": ARGUMENTS[:-7], "status": "incomplete"}
_LEAK = message("assistant", text_part(f"to=functions.edit_file json {ARGUMENTS}"))


def _item_events(index: int, item: Json) -> list[Event]:
    place = {"output_index": index}
    opening: Json
    if item["type"] == "message":
        opening = item | {"content": []}
        delta = events.write(events.TEXT_DELTA, **place, content_index=0, delta=item["content"][0]["text"])
    else:
        opening = item | {"arguments": "", "status": "in_progress"}
        delta = events.write("response.function_call_arguments.delta", **place, delta=item["arguments"])
    return [
        events.write(events.ITEM_ADDED, **place, item=opening),
        delta,
        events.write(events.ITEM_DONE, **place, item=item),
    ]


def _stream(item: Json, status: str = "completed", **outcome: object) -> list[bytes]:
    """A preamble, as real models write one, and then the item."""
    response, output = {"id": f"resp_{secrets.token_hex(4)}", "object": "response"}, [_PREAMBLE, item]
    stream = [
        events.write(events.CREATED, response=response | {"status": "in_progress", "output": []}),
        *(event for index, each in enumerate(output) for event in _item_events(index, each)),
        events.write(f"response.{status}", response=response | {"status": status, "output": output, **outcome}),
    ]
    return list(map(events.to_sse, stream))


class _Server(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.faults_had: set[str] = set()


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        fault, kinds = request["metadata"]["fault"], [item.get("type") for item in request["input"]]
        # A leak and a cut are bad luck, and strike once. The other two faults last until the request changes.
        first_time = fault not in self.server.faults_had
        self.server.faults_had.add(fault)
        if "function_call" in kinds and "function_call_output" not in kinds:
            refusal = Problem(400, "invalid_request", f"No tool output found for function call {CALL['call_id']}.")
            self._reply(400, "application/json", [refusal.body()])
        elif "max_output_tokens" in request and "function_call_output" not in kinds:
            self._reply_with(_stream(_HALF_CALL, "incomplete", incomplete_details={"reason": "max_output_tokens"}))
        elif fault == "leak" and first_time:
            self._reply_with(_stream(_LEAK))
        elif fault == "cut" and first_time:
            self._reply_with(_stream(_HALF_CALL)[:-2])
        else:
            self._reply_with(_stream(CALL))

    def _reply_with(self, frames: list[bytes]) -> None:
        self._reply(200, "text/event-stream", frames)

    def _reply(self, status: int, content_type: str, pieces: list[bytes]) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()
        self.wfile.write(b"".join(pieces))

    def log_message(self, format: str, *args: object) -> None:
        """The demo's table is its only output."""


@contextmanager
def faulty_upstream() -> Iterator[str]:
    """Its address."""
    with _Server() as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
