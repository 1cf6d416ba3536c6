"""The demo's upstream: a scripted model behind a server that refuses and truncates as OpenAI's does."""

import json
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

import uvicorn
from fastapi import FastAPI, Response, WebSocket
from fastapi.responses import JSONResponse
from sse_starlette import EventSourceResponse, JSONServerSentEvent

from proxy.cli.check.cases import NOTE
from proxy.wire import events
from proxy.wire.codec import Json
from proxy.wire.items import message, text_part

_ANSWER = "A lighthouse warns ships away from the rocks, and shows them the way into the harbour."
_UNSUPPORTED = ("temperature", "prompt_cache_retention")

app = FastAPI()


@app.post("/v1/responses")
def respond(request: Json) -> Response:
    if refusal := _refusal_of(request):
        return refusal
    return EventSourceResponse(JSONServerSentEvent(event, event=event["type"]) for event in _stream(request))


@app.websocket("/v1/responses")
async def respond_on_a_socket(connection: WebSocket) -> None:
    await connection.accept()
    async for request in connection.iter_json():
        for event in _stream(request):
            await connection.send_json(event)


@app.delete("/v1/responses/{response_id}")
def delete(response_id: str) -> Json:
    return {"id": response_id, "object": "response", "deleted": True}


def _refusal_of(request: Json) -> Response | None:
    for name in _UNSUPPORTED:
        if name in request:
            return _refusal(f"Unsupported parameter: '{name}' is not supported with this model.", name)
    answered = {item["call_id"] for item in request["input"] if item["type"] == "function_call_output"}
    for item in request["input"]:
        if item["type"] == "function_call" and item["call_id"] not in answered:
            return _refusal(f"No tool output found for function call {item['call_id']}.", "input")
    return None


def _refusal(text: str, parameter: str) -> Response:
    error = {"message": text, "type": "invalid_request_error", "param": parameter, "code": None}
    return JSONResponse({"error": error}, 400)


def _generate(request: Json) -> Json:
    """One character counts as one token. Once it is told of a cut call, the model writes a shorter note."""
    last = request["input"][-1]
    if "tools" not in request or last["type"] != "message":
        return message("assistant", text_part(_ANSWER)) | {"id": _new_id("msg"), "status": "completed"}
    limit = request["max_output_tokens"]
    arguments = json.dumps({"text": "Do the chores." if "[turnguard]" in last["content"] else NOTE})
    return {
        "type": "function_call",
        "id": _new_id("fc"),
        "call_id": _new_id("call"),
        "name": "save_note",
        "arguments": arguments[:limit],
        "status": "incomplete" if len(arguments) > limit else "completed",
    }


def _stream(request: Json) -> list[Json]:
    item = _generate(request)
    opening = {
        "id": _new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": request["model"],
        "status": "in_progress",
        "output": [],
    }
    ending = opening | {"status": item["status"], "output": [item], "usage": _usage(item)}
    if item["status"] == "incomplete":
        ending["incomplete_details"] = {"reason": "max_output_tokens"}
    stream: list[Json] = [
        {"type": events.CREATED, "response": opening},
        *(event | {"output_index": 0} for event in _events_of(item)),
        {"type": f"response.{item['status']}", "response": ending},
    ]
    return [event | {"sequence_number": number} for number, event in enumerate(stream)]


def _events_of(item: Json) -> Iterator[Json]:
    begun = item | {"status": "in_progress"}
    place = {"item_id": item["id"]}
    if item["type"] == "function_call":
        yield {"type": events.ITEM_ADDED, "item": begun | {"arguments": ""}}
        yield {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
        yield {"type": "response.function_call_arguments.done", **place, "arguments": item["arguments"]}
    else:
        place["content_index"] = 0
        yield {"type": events.ITEM_ADDED, "item": begun | {"content": []}}
        yield {"type": events.PART_ADDED, **place, "part": text_part("")}
        yield {"type": events.TEXT_DELTA, **place, "delta": _ANSWER, "logprobs": []}
        yield {"type": events.TEXT_DONE, **place, "text": _ANSWER, "logprobs": []}
        yield {"type": events.PART_DONE, **place, "part": text_part(_ANSWER)}
    yield {"type": events.ITEM_DONE, "item": item}


def _usage(item: Json) -> Json:
    tokens = len(item.get("arguments", _ANSWER))
    return {
        "input_tokens": 0,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": tokens,
    }


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid4().hex}"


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
