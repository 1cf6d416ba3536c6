"""Real clients against a server that refuses what they are configured to send, with and without the proxy."""

import json
from dataclasses import replace
from functools import partial

import agents
import pytest

from tests.clients.manual import compare, documented
from tests.clients.programs import codex
from tests.support.openai_agents import agents_sdk
from tests.support.script import error_body
from tests.support.task import Job
from tests.support.task_model import Case, Model
from tests.support.upstream import plain

LOOKAHEAD = r"^(?!\.)[\w.]+@[\w.]+$"
SCHEMA = {"type": "object", "properties": {"to": {"type": "string", "pattern": LOOKAHEAD}}, "required": ["to"]}
SEND_MAIL = agents.FunctionTool("send_mail", "Send a mail.", SCHEMA, on_invoke_tool=None)
# With each client, the refusals that it draws. Codex has no setting for retention, and strips patterns itself.
CLIENTS = {
    "Codex": (replace(codex, command=[*codex.command, "-c", "model_reasoning_effort=xhigh"]), {"effort", "summary"}),
    "Agents SDK": (
        partial(agents_sdk, more_tools=[SEND_MAIL], prompt_cache_retention="24h", reasoning={"effort": "xhigh"}),
        {"retention", "effort", "pattern"},
    ),
}
REFUSALS = {
    "retention": (
        lambda body: "prompt_cache_retention" in body,
        error_body("prompt_cache_retention is not supported on this model"),
    ),
    "effort": (
        lambda body: body.get("reasoning", {}).get("effort") == "xhigh",
        error_body(
            "Unsupported value: 'xhigh' is not supported with this model. "
            "Supported values are: 'low', 'medium', and 'high'.",
            "unsupported_value",
            "reasoning.effort",
        ),
    ),
    "summary": (
        lambda body: body.get("reasoning", {}).get("summary"),
        error_body("Unsupported parameter: 'reasoning.summary'.", "unsupported_parameter", "reasoning.summary"),
    ),
    "pattern": (
        lambda body: '"pattern": "^(?!' in json.dumps(body["tools"]),
        error_body(
            "Invalid JSON schema: regex lookaround is not supported. Found at $.properties.to.pattern.", param="tools"
        ),
    ),
}


def run(client, upstream, base_url):
    """Returns the job, and the refusals that it met."""
    Model.over_http(upstream, Case(), client)
    answer = upstream.answer
    met = []

    def refuse_or_answer(received):
        for name, (applies, error) in REFUSALS.items():
            if applies(received.json):
                met.append(name)
                return plain(error, 400)
        return answer(received)

    upstream.answer = refuse_or_answer
    client(job := Job(base_url))
    return job, met


@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_that_fails_alone_finishes_guarded(proxy, upstream, name):
    client, refusals = CLIENTS[name]
    alone, _ = run(client, upstream, upstream.url)
    guarded, met = run(client, upstream, proxy.url)
    compare(alone, guarded, documented("A refusal", name, "Refused parameters"))
    assert sorted(met) == sorted(refusals), "each is met once, and its repair is then remembered"
    assert upstream.received[-1].json["reasoning"]["effort"] == "high"
