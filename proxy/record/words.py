"""Plain words for the names that a record holds. The words for causes are in `causes.py`."""

from typing import NamedTuple

from proxy.wire.reasons import NotRetried


class Obstacle(NamedTuple):
    """Why a turn was not tried again."""

    why: str
    remedy: str = ""
    setting: str = ""


class Repair(NamedTuple):
    defect: str
    mending: str


class Step(NamedTuple):
    """One way to simplify a refused request."""

    change: str
    loss: str


_HOLD_ALL = ("Such a turn can be retried, at the cost of streaming, with", "TURNGUARD_HOLD=all")
NOT_RETRIED: dict[str, Obstacle] = {
    NotRetried.LASTING: Obstacle("another try would not mend this"),
    NotRetried.INTERRUPTED: Obstacle("the client had interrupted or steered it"),
    NotRetried.OUTAGE: Obstacle(
        "it could wait no longer",
        "A request gets one wait, and so does an outage. To make that wait longer, set a time such as",
        "TURNGUARD_MAX_WAIT_SECONDS=300",
    ),
    NotRetried.BUDGET: Obstacle("it had no retries left"),
    NotRetried.EFFECTS: Obstacle(
        "it may have acted already",
        "A conversation, the background or a hosted tool was in use. Check what the turn did before you run it again.",
    ),
    NotRetried.CALL_RELEASED: Obstacle("the client already had a call, which could have run twice", *_HOLD_ALL),
    NotRetried.ANSWER_RELEASED: Obstacle("the client already had part of the answer", *_HOLD_ALL),
    NotRetried.PARENT_LOST: Obstacle(
        "its parent response was lost with upstream's socket",
        "If the client does not then send its whole history, have it send store: true, or keep it on HTTP with",
        "TURNGUARD_WEBSOCKETS=false",
    ),
}
REPAIRS = {
    "orphan_call": Repair("a call with no output", "it was given one"),
    "orphan_output": Repair("an output with no call", "it was quoted as text"),
    "cut_arguments": Repair("cut arguments in the history", "they were replaced with {}"),
    "notice": Repair("one of the proxy's own notices", "its id was removed"),
    "reminder": Repair("the output of a shortened call", "a line was added, which says that work may be left"),
    "stranded_reasoning": Repair("reasoning without the item that it led to", "it was dropped"),
    "missing_reasoning": Repair(
        "an item without its reasoning", "its id was dropped, or the reasoning was referred to"
    ),
    "duplicate_item": Repair("two items with one id", "the copy or its id was dropped"),
    "unknown_item": Repair("an id that upstream does not know", "the id or its item was dropped"),
    "bad_encrypted_content": Repair("encrypted content that upstream cannot read", "it was dropped"),
    "bad_id": Repair("an id that was empty, reused, too long or of the wrong kind", "it was replaced or removed"),
    "bad_name": Repair("a tool's name in the history", "it was rewritten"),
    "unsupported_parameter": Repair("a hint that upstream does not support", "it was left out"),
    "bad_parameter": Repair("a value that upstream does not take", "it was changed to the nearest that it does"),
    "bad_tool": Repair("a tool that upstream refuses", "it was respelled, or a constraint moved to its description"),
    "dropped_parameter": Repair("a parameter that upstream refuses", "it was left out, as you allowed"),
    "dropped_tool": Repair("a whole tool that upstream refuses", "it was left out, as you allowed"),
    "tools_as_text": Repair("calls and outputs that upstream refuses", "they were turned into messages"),
    "control_tokens": Repair("quoted control tokens", "they were escaped"),
    "unknown_field": Repair("a field that upstream does not know", "it was dropped"),
    "missing_field": Repair("a missing field", "it was added empty"),
    "wrong_part": Repair("a part of the wrong type", "it was converted, quoted or dropped"),
    "bad_media": Repair("an image or a file that upstream cannot use", "it was replaced with a note"),
    "too_long": Repair("an output or arguments past upstream's limit", "they were shortened"),
    "call_order": Repair("a message between a call and its output", "it was moved after them"),
    "expired_container": Repair("an expired container", "its calls were quoted as text"),
    "bad_text": Repair("half of a character", "it was replaced"),
    "simplified": Repair("a request that upstream refused", "it took a simpler one"),
    "repeated_call": Repair("a call that upstream sent twice", "the copy was dropped"),
    "empty_output": Repair("an empty final output", "it was filled with the streamed items"),
    "stream_shape": Repair("gaps in upstream's stream", "what the stream implied was filled in"),
}
SIMPLIFICATIONS = {
    "respell": Step("writing the request in its plainest form", "nothing but annotations"),
    "reorder": Step("moving outputs next to their calls", "nothing"),
    "add_message": Step("adding one neutral message", "nothing"),
    "other_spelling": Step("spelling a role or a field another way", "little"),
    "instructions_as_user": Step("sending instructions as the user's", "the authority of those instructions"),
    "quote_items": Step("quoting rare items as text", "the form of those items"),
    "drop_sealed": Step("replacing encrypted parts with a note", "what those parts held"),
    "drop_files": Step("replacing older files with a note", "those files"),
    "empty_arguments": Step("replacing arguments that are not JSON with {}", "those arguments"),
    "drop_reasoning": Step("dropping reasoning", "hidden reasoning from earlier turns"),
    "quote_calls": Step("quoting earlier calls and outputs as text", "the form of those calls"),
    "drop_images": Step("replacing older images with a note", "those images"),
}
STREAM_DEFECTS = {
    "opening_events": "events that open a response, an item or a part were missing",
    "closing_events": "events that close an item or a part were missing",
    "deltas": "text or arguments came only at the end",
    "indexes": "indexes were missing or wrong",
    "ids": "ids were missing or kept changing",
    "item_fields": "items lacked fields",
    "response_fields": "the response lacked fields",
    "usage": "the token counts lacked details",
    "final_output": "the final output left items out",
    "sequence_numbers": "sequence numbers were missing or did not rise",
    "pings": "pings came as events",
    "event_names": "events had the wrong name",
    "stray_events": "events came twice or too late",
    "json_reply": "it was one JSON reply, and no stream",
}
WOULD = {
    "retry": "generated the response again",
    "resume": "asked the model to finish its answer",
    "wait": "waited for upstream to recover",
    "drop": "kept back what was not a whole call",
    "simplified": "tried simpler forms of the request",
}


# A ledger may hold a name that this release no longer uses, so each table has a fallback.


def obstacle(name: str) -> Obstacle:
    return NOT_RETRIED.get(name, Obstacle("it was ruled out"))


def repair(name: str) -> Repair:
    return REPAIRS.get(name, Repair(name.replace("_", " "), "it was mended"))


def step(name: str) -> Step:
    return SIMPLIFICATIONS.get(name, Step(f"the step {name}", "what that step takes out"))
