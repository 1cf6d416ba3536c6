"""Under `run`, each request goes where it would have gone without the proxy, unless UPSTREAM is set."""

import sys
from urllib.parse import urlsplit

import pytest

from proxy.cli.run_proxy import Address
from proxy.cli.sdks import API_BASE, AZURE_ENDPOINT, BASE_URL, point_sdks
from tests.cli.conftest import NamedProxy
from tests.support.script import say, whole
from tests.support.upstream import Upstream

KEY = {"OPENAI_API_KEY": "sk-openai"}
OPENAI = "<https://api.openai.com/v1>/v1"
ASKS = "import os, urllib.request; urllib.request.urlopen(os.environ['OPENAI_BASE_URL'] + '/models')"
BOTH_CLIENTS = """
import openai
openai.AzureOpenAI(api_version="preview").responses.create(model="gpt-5.4", input="Hello")
openai.OpenAI().responses.create(model="gpt-5.4", input="Hello")
"""


@pytest.fixture
def other():
    server = Upstream()
    yield server
    server.close()


@pytest.fixture
def environment(environment, other):
    """With no UPSTREAM, and an outbound proxy on loopback, so that even a wrong default goes nowhere else."""
    del environment["TURNGUARD_UPSTREAM"]
    return environment | {"https_proxy": f"http://127.0.0.1:{other.port}"}


@pytest.mark.parametrize(
    ("program", "exported", "env_file", "expected"),
    [
        ("node", {}, {}, {BASE_URL: OPENAI, API_BASE: OPENAI}),
        ("node", {BASE_URL: "a", API_BASE: "b"}, {}, {BASE_URL: "<a>/v1", API_BASE: "<b>/v1"}),
        ("node", {BASE_URL: "a"}, {BASE_URL: "b"}, {BASE_URL: "<a>/v1", API_BASE: "<a>/v1"}),
        ("node", {API_BASE: "a"}, {BASE_URL: "b"}, {BASE_URL: "<b>/v1", API_BASE: "<a>/v1"}),
        ("node", {API_BASE: "a"}, {}, {API_BASE: "<a>/v1"}),
        ("node", {AZURE_ENDPOINT: "z/"} | KEY, {}, {AZURE_ENDPOINT: "<z/>/"}),
        ("node", {AZURE_ENDPOINT: "z"}, {BASE_URL: "a"}, {AZURE_ENDPOINT: "<z>"}),
        ("node", {BASE_URL: "a"}, {AZURE_ENDPOINT: "z"}, {AZURE_ENDPOINT: "<z>", BASE_URL: "<a>/v1"}),
        ("python3", {AZURE_ENDPOINT: "z"}, {}, {AZURE_ENDPOINT: "<z>"}),
        ("python3", {AZURE_ENDPOINT: "z"}, KEY, {AZURE_ENDPOINT: "<z>", BASE_URL: OPENAI}),
    ],
)
def test_each_variable_leads_where_it_led(monkeypatch, program, exported, env_file, expected):
    monkeypatch.setattr("os.environ", exported)
    assert point_sdks([program], env_file, None, NamedProxy(), print) == expected


def test_upstream_takes_azures_place_too(monkeypatch):
    monkeypatch.setattr("os.environ", {AZURE_ENDPOINT: "z"})
    assert point_sdks(["node"], {}, Address("u", "UPSTREAM"), NamedProxy(), print) == {AZURE_ENDPOINT: "<u>"}


@pytest.mark.parametrize("name", [API_BASE, AZURE_ENDPOINT])
def test_what_is_left_unguarded_is_said_before_the_start(turnguard, environment, upstream, name):
    environment |= KEY | {name: upstream.url}
    warning, started, *_ = turnguard("run", "sh", "-c", "echo started >&2").stderr.splitlines()
    assert f"only what goes to {name} is guarded" in warning
    assert started == "started"


@pytest.mark.parametrize(("exported", "in_file"), [(BASE_URL, "TURNGUARD_UPSTREAM"), ("TURNGUARD_UPSTREAM", BASE_URL)])
def test_the_environment_beats_the_env_file(turnguard, environment, upstream, other, tmp_path, exported, in_file):
    environment[exported] = upstream.url
    (tmp_path / ".env").write_text(f"{in_file}={other.url}")
    upstream.will_send({})
    turnguard("run", "--env-file", ".env", sys.executable, "-c", ASKS)
    assert len(upstream.received) == 1
    assert not other.received


@pytest.mark.parametrize(("name", "status"), [(BASE_URL, 1), (AZURE_ENDPOINT, 0)])
def test_an_address_that_is_no_url_is_named(turnguard, tmp_path, name, status):
    (tmp_path / ".env").write_text(f"{name}=your_endpoint_here")
    result = turnguard("run", "--env-file", ".env", "true")
    assert result.returncode == status
    assert f"bad value for {name} in the env file: it needs a scheme" in result.stderr


def test_azure_and_openai_side_by_side_each_get_their_own_key(turnguard, environment, upstream, other):
    azure = {AZURE_ENDPOINT: f"http://127.0.0.1:{other.port}/", "AZURE_OPENAI_API_KEY": "azure-key"}
    environment |= azure | KEY | {BASE_URL: upstream.url}
    upstream.will_send(whole(say()))
    other.will_send(whole(say()))
    result = turnguard("run", "--strict", sys.executable, "-c", BOTH_CLIENTS)
    (to_openai,), (to_azure,) = upstream.received, other.received
    assert to_azure.target == "/openai/responses?api-version=preview"
    assert to_azure.header("api-key") == ["azure-key"]
    assert to_openai.target == "/api/v1/responses"
    assert to_openai.header("authorization") == ["Bearer sk-openai"]
    assert result.returncode == 0
    assert "2 turns" in result.stderr


@pytest.fixture
def two_addresses(environment, upstream, other):
    environment |= {BASE_URL: upstream.url, API_BASE: other.url}


@pytest.mark.usefixtures("two_addresses")
def test_one_proxy_serves_several_addresses(turnguard):
    first, second = map(urlsplit, turnguard("run", "printenv", BASE_URL, API_BASE).stdout.split())
    assert first.netloc == second.netloc
    assert first.path != second.path


@pytest.mark.usefixtures("two_addresses")
def test_a_client_that_drops_the_path_of_its_address_reaches_neither_upstream(turnguard, upstream, other):
    agent = ASKS.replace("os.environ['OPENAI_BASE_URL']", "os.environ['OPENAI_API_BASE'].partition('/profiles')[0]")
    assert "HTTP Error 404" in turnguard("run", sys.executable, "-c", agent).stderr
    assert upstream.received == other.received == []


@pytest.mark.parametrize(
    ("setting", "said"), [("MAX_WAIT_SECONDS", "profiles are for `turnguard serve`"), ("UPSTRAEM", "names no setting")]
)
def test_a_profile_is_not_ignored_in_silence(turnguard, environment, upstream, setting, said):
    environment |= {BASE_URL: upstream.url, f"TURNGUARD_PROFILES__VOICE__{setting}": "0"}
    assert said in turnguard("run", "true").stderr
