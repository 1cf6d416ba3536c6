"""The clients that offer WebSocket mode through every case, with and without the proxy."""

import re
import subprocess
import sys

import pytest

from tests.clients import frameworks
from tests.clients.manual import MANUAL, compare, documented
from tests.clients.programs import HERE, codex
from tests.clients.voice import livekit
from tests.support import openai_agents
from tests.support.running import TURNGUARD, RunningProxy, clean_environment
from tests.support.socket_upstream import SocketUpstream
from tests.support.task import ANSWER, PREAMBLE
from tests.support.task_model import SOCKET_CASES, Model

# With each client, whether it has its responses stored. Codex never does.
CLIENTS = {
    "LiveKit": (livekit, True),
    "LiveKit, `store:false`": (livekit, False),
    "Codex": (codex, False),
    "Agents SDK": (openai_agents.agents_sdk, True),
    "Pydantic AI": (frameworks.pydantic, True),
    "Pydantic AI, `store:false`": (frameworks.pydantic, False),
    "Python SDK": (openai_agents.sdk_socket, True),
}


@pytest.fixture(scope="module")
def upstream():
    server = SocketUpstream()
    yield server
    server.close()


@pytest.fixture(scope="module")
def proxy(upstream, tmp_path_factory):
    running = RunningProxy(tmp_path_factory.mktemp("proxy"), upstream.url)
    yield running
    running.kill()
    assert "Traceback" not in running.log


def run(name, case, upstream, base_url):
    client, store = CLIENTS[name]
    model = Model.over_socket(upstream, case, client)
    client(job := case.job(base_url, socket=True, chained=True, store=store))
    assert upstream.creates, job
    assert model.faults or not case.fault, job
    return job


@pytest.mark.parametrize("case", SOCKET_CASES)
@pytest.mark.parametrize("client", CLIENTS)
def test_what_the_user_sees(proxy, upstream, client, case):
    alone, guarded = (run(client, SOCKET_CASES[case], upstream, url) for url in (upstream.url, proxy.url))
    compare(alone, guarded, documented("Over a socket", client, case))


@pytest.mark.parametrize("client", ["LiveKit", "LiveKit, `store:false`"])
def test_livekit_is_given_no_character_of_a_leak_to_speak(proxy, upstream, client):
    (reply,) = run(client, SOCKET_CASES["Leak"], upstream, proxy.url).replies
    assert reply["answer"].replace(PREAMBLE, "") == ANSWER


def test_the_manuals_recipe_guards_a_livekit_agent_that_cannot_be_edited(upstream, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(re.search(r"```python\n(# \S*sitecustomize.*?)```", MANUAL, re.S)[1])
    Model.over_socket(upstream, SOCKET_CASES["Leak"])
    agent = ["env", f"PYTHONPATH={tmp_path}", sys.executable, "-m", "tests.clients.voice"]
    command = [*TURNGUARD, "run", "--upstream", upstream.url, "--ledger", tmp_path / "turns.db", "--", *agent]
    environment = clean_environment(OPENAI_API_KEY="sk-test")
    ran = subprocess.run(command, env=environment, cwd=HERE.parents[1], capture_output=True, text=True, timeout=120)
    assert (ran.returncode, ran.stdout) == (0, "done\n"), ran.stderr
    assert "retried: scaffolding_leak" in ran.stderr
