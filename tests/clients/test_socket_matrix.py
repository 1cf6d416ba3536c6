"""The clients that offer WebSocket mode through every case, with and without the proxy."""

import re
import subprocess
import sys

import pytest

from tests.clients.manual import SET_UP, compare, documented
from tests.clients.programs import HERE
from tests.clients.roster import SOCKET_CLIENTS as CLIENTS
from tests.support.running import TURNGUARD, RunningProxy, clean_environment
from tests.support.socket_upstream import SocketUpstream
from tests.support.task import ANSWER, PREAMBLE
from tests.support.task_model import SOCKET_CASES, Model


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
    if case is SOCKET_CASES["Cut answer"] and base_url != upstream.url:
        assert model.remembers_the_answer()
    return job


@pytest.mark.parametrize("case", SOCKET_CASES)
@pytest.mark.parametrize("client", CLIENTS)
def test_what_the_user_sees(proxy, upstream, client, case):
    alone, guarded = (run(client, SOCKET_CASES[case], upstream, url) for url in (upstream.url, proxy.url))
    compare(alone, guarded, documented("Over a socket", client, case))


@pytest.mark.parametrize("client", ["LiveKit", "unstored LiveKit"])
def test_livekit_is_given_no_character_of_a_leak_to_speak(proxy, upstream, client):
    (reply,) = run(client, SOCKET_CASES["Leak"], upstream, proxy.url).replies
    assert reply["answer"].replace(PREAMBLE, "") == ANSWER


def test_the_manuals_recipe_guards_a_livekit_agent_that_cannot_be_edited(upstream, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(re.search(r"```python\n(# \S*sitecustomize.*?)```", SET_UP, re.S)[1])
    Model.over_socket(upstream, SOCKET_CASES["Leak"])
    agent = ["env", f"PYTHONPATH={tmp_path}", sys.executable, "-m", "tests.clients.voice"]
    command = [*TURNGUARD, "run", "--upstream", upstream.url, "--ledger", tmp_path / "turns.db", "--", *agent]
    environment = clean_environment(OPENAI_API_KEY="sk-test")
    ran = subprocess.run(command, env=environment, cwd=HERE.parents[1], capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout == "done\n", ran.stderr
    assert "retried: scaffolding_leak" in ran.stderr
