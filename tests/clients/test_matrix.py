"""Every major client through every case, with and without the proxy. Run it with `tests/clients/run`."""

import subprocess
from pathlib import Path

import pytest

from tests.clients import frameworks
from tests.clients.programs import CODEX, codex, codex_call, codex_home, node
from tests.support import openai_agents
from tests.support.running import TURNGUARD
from tests.support.script import call
from tests.support.task import ANSWER, CASES, NOTE, PROMPT, Job, play_model

CLIENTS = {
    "Codex CLI": codex,
    "OpenAI Python, `create`": openai_agents.sdk_create,
    "OpenAI Python, `stream`": openai_agents.sdk_stream,
    "OpenAI Node, `create`": node("create"),
    "OpenAI Node, `stream`": node("stream"),
    "Agents SDK": openai_agents.agents_sdk,
    "Pydantic AI": frameworks.pydantic,
    "LangChain": frameworks.langchain,
    "AI SDK": node("ai"),
}
ACCEPTABLE = {"limit": ("notice, then done", "error, then done"), "lasting": ("error",)}


def documented(client, case):
    """The manual's table is the record of the results, so it cannot go stale."""
    lines = (
        (Path(__file__).parents[2] / "docs/clients.md").read_text().partition("## The client matrix")[2].splitlines()
    )
    (row,) = [line.split("|")[2:-1] for line in lines if line.startswith(f"| {client} |")]
    cell = [outcome.strip(" *") for outcome in row[CASES.index(case)].split("→")]
    return [cell[0], cell[-1]]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("client", CLIENTS)
def test_what_the_user_sees(proxy, start_proxy, upstream, client, case):
    proxy = start_proxy(max_silence_seconds=0.2) if case == "heartbeats" else proxy
    jobs = [Job.of(case, upstream.url), Job.of(case, proxy.url)]
    for job in jobs:
        upstream.forget()
        play_model(upstream, case, codex_call if client == "Codex CLI" else call)
        CLIENTS[client](job)
    assert jobs[1].outcome() in ACCEPTABLE.get(case, ["done"]), jobs[1]
    if case == "heartbeats":
        retried = proxy.records()[-1]
        assert retried["upstream_response_id"], "the retry was not behind an envelope"
        chained_to = upstream.received[-1].json.get("previous_response_id")
        assert chained_to == (None if client == "Codex CLI" else retried["upstream_response_id"])
    assert [job.outcome() for job in jobs] == documented(client, case), jobs


@pytest.mark.parametrize(
    "arguments",
    [["exec"], ["exec", "-c", 'model_reasoning_effort="low"'], ["-c", 'model_reasoning_effort="low"', "exec"]],
)
def test_turnguard_run_takes_codex_through_the_proxy(upstream, tmp_path, arguments):
    play_model(upstream, "leak", codex_call)
    flags = ["--upstream", upstream.url, "--ledger", tmp_path / "turns.db"]
    command = [*TURNGUARD, "run", *flags, "--", CODEX, *arguments, "--skip-git-repo-check", PROMPT]
    environment = codex_home(tmp_path, upstream.url)
    ran = subprocess.run(command, env=environment, cwd=tmp_path, input="", capture_output=True, text=True, timeout=120)
    assert (ran.returncode, ran.stdout.strip(), (tmp_path / "notes.txt").read_text().strip()) == (0, ANSWER, NOTE)
    assert "turnguard: retried: scaffolding_leak" in ran.stderr
    assert upstream.received[0].header("authorization") == ["Bearer sk-test"]


def test_codex_stops_at_once_on_a_final_failure(start_proxy, upstream):
    """It rests on how Codex is seen to treat `invalid_prompt`, which nothing documents."""
    play_model(upstream, "limit", codex_call)
    codex(job := Job(start_proxy(on_cut_call="fail").url, [PROMPT]))
    assert ("max_output_tokens" in job.replies[0]["error"], len(upstream.received)) == (True, 1)
