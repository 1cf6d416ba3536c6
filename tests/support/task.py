"""One tool-using task for real clients: a model that plays it with a fault, and what a user would see of it."""

from dataclasses import dataclass, field

from tests.support.script import LEAK, ask, call, error_body, say, stream, think, unfinished
from tests.support.upstream import plain

NOTE = "Water the plants on Friday"
PROMPT = "Save a note about the plants."
ANSWER = "The note is saved."
WEDGED = "resp_wedged"
CASES = ("healthy", "orphan", "leak", "cut", "limit", "heartbeats", "lasting")


@dataclass
class Job:
    """What a client is to do, and what came of it."""

    base_url: str
    prompts: list
    orphan: bool = False
    """Start from a history that holds an unanswered call."""
    chained: bool = False
    """Use `previous_response_id`, if the client can."""
    saved: list = field(default_factory=list)
    replies: list = field(default_factory=list)
    """For each prompt, the answer or the error, and how many notes had been saved by then."""

    @classmethod
    def of(cls, case, base_url):
        prompts = [PROMPT, "Please try again."] if case == "limit" else [PROMPT]
        return cls(base_url, prompts, orphan=case == "orphan", chained=case == "heartbeats")

    def converse(self, send):
        for prompt in self.prompts:
            try:
                reply = {"answer": send(prompt)}
            except Exception as error:
                reply = {"error": repr(error)}
            self.replies.append(reply | {"saved": len(self.saved)})

    def outcome(self):
        before = [0, *(reply["saved"] for reply in self.replies)]
        turns = [
            _outcome(reply, self.saved[start : reply["saved"]])
            for start, reply in zip(before, self.replies, strict=False)
        ]
        return ", then ".join(turns)


def _outcome(reply, saved):
    answer = reply.get("answer") or ""
    if any(note != NOTE for note in saved):
        return "half call"
    if len(saved) > 1:
        return "ran twice"
    if "to=functions" in answer:
        return "garbage"
    if saved and ANSWER in answer:
        return "done"
    if "error" in reply:
        return "error"
    return "notice" if answer.startswith("[turnguard]") else "silent loss"


def play_model(upstream, case, make_call=call):
    """Have the upstream answer a prompt with a call, a call's result with ANSWER, and at first with the fault."""
    whole_arguments = make_call()["arguments"]
    half = make_call() | {"arguments": whole_arguments[: whole_arguments.index("on Friday")], "status": "incomplete"}
    faults = {
        "leak": lambda: stream(think(), say(LEAK)),
        "cut": lambda: unfinished(think(), make_call()),
        "limit": lambda: stream(think(), half, cut_by="max_output_tokens"),
        "heartbeats": lambda: [step for event in unfinished(think(), make_call()) for step in (event, 0.04)],
    }
    fault, whole_calls = faults.get("cut" if case == "lasting" else case), set()
    upstream.histories[WEDGED] = [ask(), call()]

    def answer(received):
        nonlocal fault
        if refusal := upstream.refusal_of(received):
            return refusal
        *earlier, last = upstream.history_of(received.json)
        if len(earlier) > 20:  # a client that answers every broken call would go round for ever
            return plain(error_body("The input exceeds the context window.", "context_length_exceeded"), 400)
        if last.get("type") == "function_call_output" and last["call_id"] in whole_calls:
            return stream(say(ANSWER))
        if fault:
            reply, fault = fault(), fault if case == "lasting" else None
            return reply
        whole_calls.add((made := make_call())["call_id"])
        return stream(think(), made)

    upstream.answer = answer
