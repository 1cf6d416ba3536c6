"""The demo's upstream: a scripted model behind a server that refuses and truncates as OpenAI's does."""

import json
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

import uvicorn
from fastapi import FastAPI, Response, WebSocket

from proxy.cli.check.cases import NOTE
from proxy.wire import events
from proxy.wire.codec import Json
from proxy.wire.errors import Problem
from proxy.wire.events import Event
from proxy.wire.items import message, text_part

_ANSWER = "A lighthouse warns ships away from the rocks, and shows them the way into the harbour."

app = FastAPI()


@app.post("/v1/responses")
def respond(request: Json) -> Response:
    answered = {item["call_id"] for item in request["input"] if item["type"] == "function_call_output"}
    for item in request["input"]:
        if item["type"] == "function_call" and item["call_id"] not in answered:
            refusal = Problem(400, "invalid_request", f"No tool output found for function call {item['call_id']}.")
            return Response(refusal.body(), refusal.status, media_type="application/json")
    return Response(b"".join(map(events.to_sse, _generate(request))), media_type="text/event-stream")


@app.websocket("/v1/responses")
async def respond_on_a_socket(connection: WebSocket) -> None:
    await connection.accept()
    async for request in connection.iter_json():
        for event in _generate(request):
            await connection.send_text(event.data.decode())


def _generate(request: Json) -> list[Event]:
    """One character counts as one token. Once it is told of a cut call, the model writes a shorter note."""
    last, limit = request["input"][-1], request["max_output_tokens"]
    response: Json = {"id": f"resp_{uuid4().hex}", "status": "in_progress", "output": []}
    if "tools" in request and last["type"] == "message":
        arguments = json.dumps({"text": "Do the chores." if "[turnguard]" in last["content"] else NOTE})
        text, status = arguments[:limit], "incomplete" if len(arguments) > limit else "completed"
        item: Json = {"type": "function_call", "call_id": f"call_{uuid4().hex}", "name": "save_note", "arguments": text}
        opening, delta = item | {"arguments": ""}, "response.function_call_arguments.delta"
    else:
        text, status = _ANSWER, "completed"
        item = message("assistant", text_part(text)) | {"id": f"msg_{uuid4().hex}"}
        opening, delta = item | {"content": []}, events.TEXT_DELTA
    item["status"] = status
    ending: Json = {"status": status, "output": [item], "usage": {"output_tokens": len(text)}}
    if status == "incomplete":
        ending["incomplete_details"] = {"reason": "max_output_tokens"}
    return [
        events.write(events.CREATED, response=response),
        events.write(events.ITEM_ADDED, output_index=0, item=opening),
        events.write(delta, output_index=0, delta=text),
        events.write(events.ITEM_DONE, output_index=0, item=item),
        events.write(f"response.{status}", response=response | ending),
    ]


@contextmanager
def builtin_upstream() -> Iterator[str]:
    """Its base URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
