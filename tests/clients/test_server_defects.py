"""Real clients against servers whose streams are defective, alone and through the proxy."""

import re
from pathlib import Path

import pytest

from tests.clients.programs import codex, pi
from tests.clients.roster import HTTP_CLIENTS
from tests.support.script import error_body, preamble, say, stream, think
from tests.support.task import ANSWER, NOTES, PREAMBLE, Job
from tests.support.task_model import note_call
from tests.support.upstream import plain
from tests.wire.shape import damage

CLIENTS = ["Python `stream`", "Node `stream`", "Agents SDK", "Pydantic AI", "LangChain", "AI SDK", "Codex", "pi"]
JSON_REPLY = "A JSON reply"
DEFECTS = damage.SERVERS | {
    "No opening": [damage.no_opening],
    "No `.added` events": [damage.no_item_openings],
    "No `.done` events": [damage.no_closings],
    "Only the ending": [damage.only_the_ending],
    "No empty fields or status": [damage.no_empty_fields, damage.no_status],
    "Pings": [damage.pings],
    JSON_REPLY: [],
}
MANUAL = (Path(__file__).parents[2] / "docs/streams.md").read_text()


class DefectiveServer:
    """Asks for all the notes in one turn, and then answers. It knows a response or an item only by its last id."""

    def __init__(self, upstream, defect, client):
        self._upstream = upstream
        self._defect = defect
        self._make_call = client.make_call if client in (codex, pi) else note_call
        self._stored = {}
        upstream.forget()
        upstream.answer = self._answer

    def _answer(self, received):
        for item in received.json["input"]:
            if item.get("type") == "item_reference" and item["id"] not in self._stored:
                return plain(error_body(f"Item with id '{item['id']}' not found.", param="input"), 404)
            if item.get("encrypted_content") not in (None, "sealed", f"sealed for {item.get('id')}"):
                return plain(error_body("The encrypted content could not be verified."), 400)
        if refusal := self._upstream.refusal_of(received):
            return refusal
        history = self._upstream.history_of(received.json)
        if any(item.get("type") == "function_call_output" for item in history):
            turn = [think(), say(ANSWER)]
        else:
            turn = [think(), preamble(PREAMBLE), *map(self._make_call, NOTES)]
        events = damage.damaged(stream(*turn, piece=20), *DEFECTS[self._defect])
        self._stored |= {item.get("id"): item for item in events[-1]["response"]["output"]}
        return events[-1]["response"] if self._defect == JSON_REPLY else events


def run(client, defect, upstream, base_url, **options):
    DefectiveServer(upstream, defect, HTTP_CLIENTS[client])
    HTTP_CLIENTS[client](job := Job(base_url, **options))
    return job


def fail_alone(defect):
    """The clients that the manual's table names for this defect."""
    (cell,) = re.findall(rf"(?m)^\| {re.escape(defect)} \|.*\| (.*) \|$", MANUAL)
    return CLIENTS if cell == "all" else cell.split(", ")


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("defect", DEFECTS)
def test_every_client_finishes_through_the_proxy(proxy, upstream, defect, client):
    job = run(client, defect, upstream, proxy.url)
    assert job.outcomes() == ["done"], job
    assert len(upstream.received) == 2


# Alone, Codex and pi spend a long time on their own retries.
@pytest.mark.parametrize("client", CLIENTS[:-2])
@pytest.mark.parametrize("defect", DEFECTS)
def test_the_manual_says_which_clients_fail_alone(upstream, defect, client):
    job = run(client, defect, upstream, upstream.url)
    assert (job.outcomes() != ["done"]) == (client in fail_alone(defect)), job


@pytest.mark.parametrize("client", ["Python `stream`", "Pydantic AI", "LangChain", "AI SDK"])
@pytest.mark.parametrize("defect", ["Copilot", "No opening"])
def test_a_client_can_chain_to_the_id_that_it_was_shown(proxy, upstream, defect, client):
    job = run(client, defect, upstream, proxy.url, chained=True)
    assert job.outcomes() == ["done"], job
    assert upstream.received[1].json["previous_response_id"] in upstream.histories
