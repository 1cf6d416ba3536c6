"""Clients that build their URLs in ways of their own reach a profile's upstream, and no other."""

from contextlib import closing

import openai
import pytest

from tests.clients.programs import codex
from tests.clients.voice import livekit
from tests.support.running import RunningProxy
from tests.support.script import MODEL, say, whole
from tests.support.socket_upstream import SocketUpstream
from tests.support.task_model import HTTP_CASES, SOCKET_CASES, Model
from tests.support.upstream import Upstream


@pytest.fixture(scope="module")
def sockets():
    with closing(SocketUpstream()) as server:
        yield server


@pytest.fixture(scope="module")
def proxy(shared_upstream, sockets, tmp_path_factory):
    profiles = {
        "profiles__coding__upstream": shared_upstream.url,
        "profiles__azure__upstream": f"http://127.0.0.1:{shared_upstream.port}/openai/v1",
        "profiles__voice__upstream": sockets.url,
    }
    with closing(Upstream()) as main:
        running = RunningProxy(tmp_path_factory.mktemp("proxy"), main.url, **profiles)
        yield running
        running.kill()
        assert main.received == []


def test_codex_over_http(proxy, upstream):
    Model.over_http(upstream, case := HTTP_CASES["Leak"], codex)
    codex(job := case.job(f"{proxy.address}/profiles/coding/v1"))
    assert job.outcomes() == ["done"], job
    assert proxy.records(1)[0]["label"] == "coding"


@pytest.mark.parametrize("client", [livekit, codex], ids=["LiveKit", "Codex"])
def test_on_a_socket(proxy, sockets, client):
    Model.over_socket(sockets, case := SOCKET_CASES["Leak"], client)
    client(job := case.job(f"{proxy.address}/profiles/voice/labels/night/v1", socket=True, chained=True))
    assert job.outcomes() == ["done"], job
    assert proxy.records(1)[0]["label"] == "night"


@pytest.mark.parametrize("ending", ["", "/", "/v1"])
def test_the_azure_client(proxy, upstream, ending):
    upstream.will_send(whole(say("Hello.")))
    endpoint = f"{proxy.address}/profiles/azure{ending}"
    with openai.AzureOpenAI(azure_endpoint=endpoint, api_key="azure-key", api_version="preview") as client:
        assert client.responses.create(model=MODEL, input="Hello").output_text == "Hello."
    (received,) = upstream.received
    assert received.target == "/openai/responses?api-version=preview"
    assert received.header("api-key") == ["azure-key"]
