"""Items and streams, as an upstream would send them."""

import json
import secrets

MODEL = "gpt-5.4"
TOOLS = [{"type": "function", "name": name, "parameters": {"type": "object"}} for name in ("save_note", "deploy")]
TOOLS += [{"type": "custom", "name": "shell"}]
ARGUMENTS = '{"text":"Water the plants on Friday"}'
HALF_ARGUMENTS = ARGUMENTS[:-11]
TEXT = "Of course. The plants need water twice a week, so I am putting down Friday."
LEAK = f"to=functions.save_note  桃花json\n{ARGUMENTS}"


def new_id(prefix):
    return f"{prefix}_{secrets.token_hex(6)}"


def ask(text="Remind me about the plants."):
    return {"type": "message", "role": "user", "content": text}


def say(text=TEXT):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"id": new_id("msg"), "type": "message", "role": "assistant", "status": "completed", "content": content}


def preamble(text="I will put that in your notes now, and then check the calendar."):
    return say(text) | {"phase": "commentary"}


def real_turn():
    """What a GPT-5.x model makes of a task with tools."""
    return [think(), preamble(), call(), call()]


def think(**fields):
    summary = [{"type": "summary_text", "text": "A note will do."}]
    return {"id": new_id("rs"), "type": "reasoning", "summary": summary, "encrypted_content": "sealed"} | fields


def call(arguments=ARGUMENTS, **fields):
    item = {"id": new_id("fc"), "type": "function_call", "call_id": new_id("call"), "name": "save_note"}
    return item | {"arguments": arguments, "status": "completed"} | fields


def cut_call(**fields):
    return call(HALF_ARGUMENTS, status="incomplete") | fields


def custom_call(text="echo hello", **fields):
    item = {"id": new_id("ctc"), "type": "custom_tool_call", "call_id": new_id("call"), "name": "shell"}
    return item | {"input": text, "status": "completed"} | fields


def search():
    return {"id": new_id("ws"), "type": "web_search_call", "status": "completed"}


def result(of, output="saved"):
    return {"type": f"{of['type']}_output", "call_id": of["call_id"], "output": output}


def request(*history, **fields):
    return {"model": MODEL, "stream": True, "tools": TOOLS, "input": list(history) or [ask()]} | fields


def whole(*items, cut_by=None, **fields):
    """A response. `cut_by` is the reason for which it is truncated."""
    details = {"input_tokens_details": {"cached_tokens": 2}, "output_tokens_details": {"reasoning_tokens": 1}}
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": 1_798_000_000,
        "model": MODEL,
        "status": "incomplete" if cut_by else "completed",
        "incomplete_details": {"reason": cut_by} if cut_by else None,
        "error": None,
        "output": list(items),
        "usage": {"input_tokens": 20, "output_tokens": 9, "total_tokens": 29, **details},
    } | fields


def stream(*items, piece=6, **fields):
    """The events of that response, with text and arguments in pieces of this length."""
    last = whole(*items, **fields)
    first = last | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None, "error": None}
    events = [("created", {"response": first}), ("in_progress", {"response": first})]
    for index, item in enumerate(items):
        emptied, inner = _inside(item, piece)
        place = {"output_index": index, "item_id": item.get("id")}
        events.append(("output_item.added", {"output_index": index, "item": item | emptied}))
        events += [(kind, place | body) for kind, body in inner]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append((last["status"], {"response": last}))
    return [{"type": f"response.{kind}", "sequence_number": n, **body} for n, (kind, body) in enumerate(events)]


def _inside(item, piece):
    def spelled(kind, field, text, **place):
        deltas = [(f"{kind}.delta", {**place, "delta": text[at : at + piece]}) for at in range(0, len(text), piece)]
        return [*deltas, (f"{kind}.done", {**place, field: text})]

    def in_parts(parts, part_kind, text_kind, index_name):
        for index, part in enumerate(parts):
            yield f"{part_kind}.added", {index_name: index, "part": part | {"text": ""}}
            yield from spelled(text_kind, "text", part["text"], **{index_name: index})
            yield f"{part_kind}.done", {index_name: index, "part": part}

    begun = {"status": "in_progress"}
    match item["type"]:
        case "message":
            return begun | {"content": []}, in_parts(item["content"], "content_part", "output_text", "content_index")
        case "reasoning":
            kinds = "reasoning_summary_part", "reasoning_summary_text"
            return {"summary": []}, in_parts(item["summary"], *kinds, "summary_index")
        case "function_call":
            return begun | {"arguments": ""}, spelled("function_call_arguments", "arguments", item["arguments"])
        case "custom_tool_call":
            return begun | {"input": ""}, spelled("custom_tool_call_input", "input", item["input"])
    return begun, []


def unfinished(*items, **fields):
    """A stream that stops two deltas before the end of its last item."""
    events = stream(*items, **fields)
    deltas = [at for at, event in enumerate(events) if "delta" in event]
    return events[: deltas[-2]]


def error_event(code, message="It went wrong."):
    return {"type": "error", "error": {"type": code, "code": code, "message": message, "param": None}}


def failed_event(events, code, output=()):
    response = events[0]["response"] | {"status": "failed", "output": list(output)}
    return {"type": "response.failed", "response": response | {"error": {"code": code, "message": "It went wrong."}}}


def error_body(message, code=None, param=None):
    return {"error": {"message": message, "type": "invalid_request_error", "param": param, "code": code}}


def as_llama_cpp(events):
    """No indexes or sequence numbers, calls known by `call_id`, and every item done at the very end."""
    call_ids = {e["item"]["id"]: e["item"]["call_id"] for e in events if "call_id" in e.get("item", {})}

    def plain(event):
        event = {key: value for key, value in event.items() if not key.endswith(("_index", "sequence_number"))}
        if event.get("item_id") in call_ids:
            event["item_id"] = call_ids[event["item_id"]]
        if "call_id" in event.get("item", {}):
            event["item"] = {key: value for key, value in event["item"].items() if key != "id"}
        return event

    *body, last = map(plain, events)
    last["response"] = last["response"] | {"output": [e["item"] for e in body if e["type"].endswith("item.done")]}
    return [*sorted(body, key=lambda event: event["type"].endswith(".done")), last]


def sse(events):
    return b"".join(
        event if isinstance(event, bytes) else f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
        for event in events
    )


def paced(steps):
    """Each in a read of its own, as tokens come."""
    return [each for step in steps for each in (0.003, step)]
