"""What servers are known to do to a stream. Each function takes the events, and changes them in place."""

import itertools
import json

CALLS = ("function_call", "custom_tool_call")


def damaged(events, *damages):
    """A copy, numbered afresh, as a server that sends fewer events would."""
    events = json.loads(json.dumps(events))
    for damage in damages:
        damage(events)
    numbers = itertools.count()
    return [event | {"sequence_number": next(numbers)} if "sequence_number" in event else event for event in events]


def responses(events):
    return [event["response"] for event in events if "response" in event]


def items(events, *types):
    found = [event["item"] for event in events if "item" in event]
    found += [item for response in responses(events) for item in response.get("output") or []]
    return [item for item in found if not types or item["type"] in types]


def forget(objects, *names):
    for each, name in itertools.product(objects, names):
        each.pop(name, None)


def leave_out(events, *endings):
    events[:] = [event for event in events if not event["type"].endswith(endings)]


def no_numbers(events):
    forget(events, "sequence_number")


def no_indexes(events):
    forget(events, "output_index", "content_index", "summary_index")


def shared_index(events):
    for event in events:
        if "output_index" in event:
            event["output_index"] = 0


def parts_counted_across_items(events):
    for event in events:
        if "content_index" in event:
            event["content_index"] += event.get("output_index", 0) + 1


def no_status(events):
    forget(items(events), "status")


def no_empty_fields(events):
    """As Go's `omitempty` has it."""
    parts = [event["part"] for event in events if "part" in event]
    parts += [part for item in items(events) for part in item.get("content", [])]
    for each in [*items(events), *parts, *responses(events)]:
        forget([each], *[name for name, value in each.items() if value in ("", [])])


def bare_opening(events):
    forget([each for each in responses(events) if each["status"] == "in_progress"], "created_at", "model", "output")


def float_times(events):
    for response in responses(events):
        response["created_at"] = 1_798_000_000.5


def sparse_usage(events):
    forget([each["usage"] for each in responses(events) if each.get("usage")], "output_tokens_details")


def empty_output(events):
    events[-1]["response"]["output"] = []


def no_opening(events):
    leave_out(events, "response.created", "response.in_progress")


def no_item_openings(events):
    leave_out(events, ".added")


def no_part_events(events):
    leave_out(events, "part.added", "part.done")


def no_closings(events):
    leave_out(events, ".done")


def no_deltas(events):
    leave_out(events, ".delta")


def only_the_ending(events):
    del events[:-1]


def pings(events):
    events.insert(len(events) // 2, {"type": "response.keep_alive"})
    events.insert(0, {"type": "ping"})


def new_ids_each_time(events):
    serial = itertools.count()
    for each in [*responses(events), *items(events)]:
        if "id" in each:
            each["id"] += f"x{next(serial)}"
        if "encrypted_content" in each:
            each["encrypted_content"] = f"sealed for {each['id']}"
    for event in events:
        if "item_id" in event:
            event["item_id"] += f"x{next(serial)}"


def new_ids_at_the_end(events):
    for item in items(events[-1:], "message", *CALLS):
        item["id"] = f"{item.get('id')}_stored"


def calls_without_ids(events):
    call_ids = {call.pop("id"): call["call_id"] for call in items(events, *CALLS) if "id" in call}
    for event in events:
        if event.get("item_id") in call_ids:
            event["item_id"] = call_ids[event["item_id"]]


def closings_last(events):
    *body, last = events
    events[:] = [*sorted(body, key=lambda event: event["type"].endswith(".done")), last]


def reasoning_as_content(events):
    for event in events:
        if "reasoning_summary" in event["type"]:
            event["type"] = event["type"].replace("reasoning_summary", "reasoning")
            if "summary_index" in event:
                event["content_index"] = event.pop("summary_index")
            if "part" in event:
                event["part"]["type"] = "reasoning_text"
    for item in items(events, "reasoning"):
        item["content"] = [part | {"type": "reasoning_text"} for part in item.get("summary", [])]
        item["summary"] = []


def bridged_reasoning(events):
    """It opens with no `summary` and no part, and only its closing events have an index."""
    leave_out(events, "summary_part.added")
    forget([event for event in events if event["type"].endswith(".delta")], "summary_index")
    forget([event["item"] for event in events if event["type"] == "response.output_item.added"], "summary")


def text_left_open_before_a_call(events):
    """The call takes the text's index, and the text is listed last."""
    opened = [event for event in events if event["type"] == "response.output_item.added"]
    pairs = itertools.pairwise(opened)
    text = next((a for a, b in pairs if a["item"]["type"] == "message" and b["item"]["type"] in CALLS), None)
    if text is None:
        return
    index = text["output_index"]
    events[:] = [event for event in events if event.get("output_index") != index or ".done" not in event["type"]]
    for event in events:
        if event.get("output_index", 0) > index:
            event["output_index"] -= 1
    if output := events[-1].get("response", {}).get("output"):
        output.append(output.pop(index))


def no_summary_parts(events):
    leave_out(events, "summary_part.added", "summary_part.done")


def no_end_of_arguments(events):
    leave_out(events, "arguments.done")


def no_argument_deltas(events):
    leave_out(events, "arguments.delta")


DAMAGES = [
    no_indexes,
    shared_index,
    parts_counted_across_items,
    no_status,
    no_empty_fields,
    bare_opening,
    float_times,
    sparse_usage,
    no_opening,
    no_item_openings,
    no_part_events,
    no_closings,
    no_deltas,
    only_the_ending,
    pings,
    new_ids_each_time,
    new_ids_at_the_end,
    calls_without_ids,
    closings_last,
    reasoning_as_content,
    bridged_reasoning,
]

SERVERS = {
    "llama.cpp": [
        no_numbers,
        no_indexes,
        bare_opening,
        sparse_usage,
        no_end_of_arguments,
        calls_without_ids,
        closings_last,
    ],
    "Ollama": [no_summary_parts, text_left_open_before_a_call],
    "vLLM": [reasoning_as_content, parts_counted_across_items, new_ids_at_the_end],
    "LiteLLM": [bridged_reasoning, sparse_usage],
    "Bedrock": [float_times, reasoning_as_content, parts_counted_across_items],
    "Copilot": [new_ids_each_time],
    "LM Studio": [no_argument_deltas],
}
