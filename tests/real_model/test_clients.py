"""Strict clients work through a task of two tools on llama.cpp, whose streams they cannot read alone."""

import json
import subprocess

import pytest

from tests.real_model.conftest import CACHE, HERE
from tests.real_model.test_agent import ANSWER, CALLS
from tests.support.running import clean_environment


@pytest.mark.parametrize("client", ["openai_stream", "pydantic", "langchain"])
def test_a_strict_client_finishes_the_task_through_the_proxy(llama, start_proxy, client):
    proxy = start_proxy(upstream=llama)
    command = [CACHE / "clients/bin/python", "-m", "tests.real_model.strict_clients", client, proxy.url]
    ran = subprocess.run(command, env=clean_environment(), cwd=HERE.parents[1], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout) == {"calls": CALLS, "answer": ANSWER}
    # Nothing that was filled in is refused when it comes back, so later turns need no repair that the first did not.
    first, *later = [record["repairs"] for record in reversed(proxy.records())]
    assert "stream_shape" in first
    assert later == [first] * 2
