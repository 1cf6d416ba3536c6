"""Clients with habits of their own on the wire: Java's, Go's and Azure's."""

import json
import subprocess

import httpx
import openai
import pytest

from tests.clients.programs import HERE
from tests.support.script import MODEL, say, whole
from tests.support.task import final_response, plain_loop
from tests.support.task_model import HTTP_CASES, Model


def read_as_old_openai_go(text):
    """Up to 3.42, every blank line ends an event, and its data has to be JSON even if there is none."""
    data = ""
    for line in text.split("\n")[:-1]:
        if not line:
            yield json.loads(data)
            data = ""
        elif line.startswith("data:"):
            data += line.removeprefix("data:")


def test_the_go_reader_fails_as_openai_go_does():
    with pytest.raises(json.JSONDecodeError):
        list(read_as_old_openai_go(": a comment\n\n"))


@pytest.mark.parametrize("name", ["Healthy", "Slow", "Slow cut", "Leak after preamble", "Cut answer", "Salvage"])
def test_openai_go_can_read_all_of_the_stream(proxy_for, upstream, name):
    def respond(request):
        answer = httpx.post(f"{job.base_url}/responses", json=request | {"stream": True}, trust_env=False, timeout=30)
        return final_response(list(read_as_old_openai_go(answer.text)))

    Model.over_http(upstream, case := HTTP_CASES[name])
    plain_loop(job := case.job(proxy_for(case).url), respond)
    assert set(job.outcomes()) == {"done"}, job


def test_javas_http_client_does_the_task(proxy, upstream):
    """It offers `Upgrade: h2c` with every request to an http:// address."""

    def respond(request):
        command, body = ["java", HERE / "Post.java", f"{proxy.url}/responses"], json.dumps(request | {"stream": True})
        lines = subprocess.check_output(command, input=body, text=True, timeout=60).splitlines()
        return final_response(json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:"))

    Model.over_http(upstream, case := HTTP_CASES["Healthy"])
    plain_loop(job := case.job(proxy.url), respond)
    assert job.outcomes() == ["done"], job


@pytest.mark.parametrize("path", ["/openai", "/openai/v1"])
def test_the_azure_client_takes_the_proxy_as_its_endpoint(start_proxy, upstream, path):
    proxy = start_proxy(upstream=f"http://127.0.0.1:{upstream.port}{path}")
    upstream.will_send(whole(say("Hello.")))
    with openai.AzureOpenAI(azure_endpoint=proxy.address, api_key="azure-key", api_version="preview") as client:
        assert client.responses.create(model=MODEL, input="Hello").output_text == "Hello."
    (received,) = upstream.received
    assert received.target == "/openai/responses?api-version=preview"
    assert received.header("api-key") == ["azure-key"]
    assert len(proxy.records()) == 1
