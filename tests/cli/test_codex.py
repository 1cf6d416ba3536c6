"""How `run` reads Codex's command line and files. tests/clients/test_codex_run.py checks this against Codex itself."""

import json
import shlex

import pytest

from proxy.cli.codex.config import UnknownAddress
from proxy.cli.codex.invocation import Invocation
from proxy.cli.codex.provider import point_codex
from proxy.cli.proxies import Address
from tests.cli.conftest import NamedProxies

API = 'openai_base_url="<https://api.openai.com/v1>/v1"'
CHATGPT = 'openai_base_url="<https://chatgpt.com/backend-api/codex>/v1"'
GATEWAY = 'model_providers.gateway.base_url="<https://gateway/v1>/v1"'
CONFIG = """
[model_providers]
gateway = { base_url = "https://gateway/v1", env_key = "GATEWAY_KEY" }
"corp.eu" = { base_url = "https://corp/v1" }
keyed = { env_key = "OPENAI_API_KEY" }
signed = { base_url = "https://signed/v1", aws = {} }
[profiles.old]
model_provider = "gateway"
"""


@pytest.fixture
def pointed(tmp_path):
    (tmp_path / "config.toml").write_text(CONFIG)
    (tmp_path / "work.config.toml").write_text('model_provider = "gateway"')
    (tmp_path / "auth.json").write_text(json.dumps({"OPENAI_API_KEY": None, "tokens": {}}))

    def point(line, chosen=None):
        environment = {"CODEX_HOME": str(tmp_path), "OPENAI_API_KEY": "sk-1", "OPENAI_BASE_URL": "https://ignored"}
        return point_codex(Invocation.of(shlex.split(line), environment), chosen, NamedProxies())

    return point


@pytest.mark.parametrize(
    ("line", "added"),
    [
        ("codex exec hello", CHATGPT),
        ("npx -y @openai/codex@latest", CHATGPT),
        ("env CODEX_API_KEY=sk-2 /opt/codex -m gpt-5.4 exec hello", API),
        ("env CODEX_API_KEY=sk-2 codex -C exec hello", CHATGPT),
        ("env CODEX_HOME=/nowhere/codex codex", API),
        ("codex exec -c openai_base_url=https://own", 'openai_base_url="<https://own>/v1"'),
        ("codex -c chatgpt_base_url=https://eu/backend-api/", 'openai_base_url="<https://eu/backend-api/codex>/v1"'),
        ("codex -p work exec", GATEWAY),
        ("codex exec --profile=old", GATEWAY),
        ("codex exec -p work --ignore-user-config", CHATGPT),
        ("codex -cmodel_provider=keyed exec --config 'model_provider = \"gateway\"' hello", GATEWAY),
        ("codex exec -- '-c model_provider=gateway'", CHATGPT),
        ("codex --oss --local-provider gateway", GATEWAY),
        ("codex -c model_provider=keyed", 'model_providers.keyed.base_url="<https://api.openai.com/v1>/v1"'),
        ("codex -c model_provider=corp.eu", 'model_providers={"corp.eu"={base_url="<https://corp/v1>/v1"}}'),
    ],
)
def test_only_the_address_is_added_and_it_is_the_last_override(pointed, line, added):
    command, variables = pointed(line)
    position = command.index(added)
    assert ([*command[: position - 1], *command[position + 1 :]], variables) == (shlex.split(line), {})
    assert Invocation.of(command, {}).values("--config")[-1] == added


@pytest.mark.parametrize("saved", [{"OPENAI_API_KEY": "sk-3", "tokens": {}}, {"auth_mode": "apikey"}, []])
def test_a_saved_key_is_no_chatgpt_login(pointed, tmp_path, saved):
    (tmp_path / "auth.json").write_text(json.dumps(saved))
    assert API in pointed("codex")[0]


@pytest.mark.parametrize(
    ("line", "from_dotenv", "upstream"),
    [("codex -p work", False, "<chosen>"), ("codex -p work", True, "<https://gateway"), ("codex", True, "<chosen>")],
)
def test_upstream_beats_the_configuration_unless_it_is_from_dotenv(pointed, line, from_dotenv, upstream):
    assert upstream in pointed(line, Address("chosen", "UPSTREAM", from_dotenv))[0][2]


def test_a_local_server_is_moved_by_its_variable(pointed):
    assert pointed("codex --oss --local-provider lmstudio")[1] == {
        "CODEX_OSS_BASE_URL": "<http://localhost:1234>/v1/./v1"
    }


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-c model_provider=signed", "signs"),
        ("-c model_provider=amazon-bedrock", "signs"),
        ("-c model_provider=elsewhere", "not in its configuration"),
        ("--oss", "--local-provider"),
        ("-p broken", "broken.config.toml cannot be read"),
    ],
)
def test_an_address_is_never_guessed(pointed, tmp_path, flags, cause):
    (tmp_path / "broken.config.toml").write_text("model_provider = ")
    with pytest.raises(UnknownAddress, match=cause):
        pointed(f"codex {flags}")


def test_another_program_is_not_taken_for_codex():
    assert Invocation.of(["cat", "codex"], {}) is None
