"""One tool-using task for real clients, and what a user would see of it."""

import json
import time
from dataclasses import dataclass, field

from tests.support.script import MODEL, TOOLS, call, new_id

NOTES = ["Water the plants on Friday", "Feed the cat on Friday", "Call the bank on Friday", "Pay the rent on Friday"]
NOTE = NOTES[0]
PROMPT = "Save my notes."
SECOND_PROMPT = "Please try again."
PREAMBLE = "I will save those notes now, two at a time, and tell you as soon as that is done."
ANSWER_START = "The notes"
ANSWER = f"{ANSWER_START} are saved."
WEDGED = "resp_wedged"
"""A response that upstream holds, whose call was never answered."""

# Higher is better. A failure that shows beats one that does not, and a wrong action is the worst.
WORTH = {
    "done": 3,
    "notice": 2,
    "error": 2,
    "silent loss": 1,
    "garbage": 1,
    "said twice": 1,
    "ran twice": 0,
    "half call": 0,
}


@dataclass
class Job:
    """What a client is to do, and what came of it."""

    base_url: str
    key: str = field(default_factory=lambda: new_id("sk-test"))
    """Each job has its own, since a proxy remembers outages and heals by key."""
    prompts: list = field(default_factory=lambda: [PROMPT])
    orphan: bool = False
    """Start from a history that holds an unanswered call."""
    chained: bool = False
    """Use `previous_response_id`, if the client leaves that to the application."""
    store: bool = True
    socket: bool = False
    tool_seconds: float = 0
    fallback_url: str | None = None
    """A second provider, for a client that can fail over."""
    began_at: float = 0
    """When the client, once it was set up, was given its first prompt."""
    saved: list = field(default_factory=list)
    replies: list = field(default_factory=list)
    """For each prompt, the answer or the error, and how many notes had been saved by then."""

    def converse(self, send):
        self.began_at = time.monotonic()
        for prompt in self.prompts:
            try:
                reply = {"answer": send(prompt)}
            except Exception as error:
                reply = {"error": repr(error)}
            self.replies.append(reply | {"saved": len(self.saved)})

    def outcomes(self):
        return [_outcome(reply, self.saved[: reply["saved"]]) for reply in self.replies]


def _outcome(reply, saved):
    answer = reply.get("answer") or ""
    if not set(saved) <= set(NOTES):
        return "half call"
    if len(set(saved)) < len(saved):
        return "ran twice"
    if answer.count(ANSWER_START) > 1:
        return "said twice"
    if "to=functions" in answer:
        return "garbage"
    if len(saved) == len(NOTES) and ANSWER in answer:
        return "done"
    if "error" in reply:
        return "error"
    return "notice" if "[turnguard]" in answer else "silent loss"


def plain_loop(job, respond):
    """The loop that an application writes for itself. `respond` takes a request and returns its response, or None."""
    history, chain = [call()] if job.orphan and not job.chained else [], {}
    if job.orphan and job.chained:
        chain["previous_response_id"] = WEDGED

    def send(prompt):
        history.append({"role": "user", "content": prompt})
        while response := respond({"model": MODEL, "tools": TOOLS, "store": job.store, "input": history, **chain}):
            output = response["output"]
            history.extend(output)
            if job.chained:
                history.clear()
                chain["previous_response_id"] = response["id"]
            calls = [item for item in output if item["type"] == "function_call"]
            if not calls:
                return "".join(part["text"] for item in output for part in item.get("content") or [])
            for each in calls:
                if each["name"] != "save_note":
                    raise KeyError(each["name"])
                history.append({"type": "function_call_output", "call_id": each["call_id"], "output": "saved"})
                job.saved.append(json.loads(each["arguments"])["text"])
            time.sleep(job.tool_seconds)
        return ""

    job.converse(send)


def final_response(events):
    ends = ("response.completed", "response.incomplete", "response.failed")
    return next((event["response"] for event in events if event["type"] in ends), None)
