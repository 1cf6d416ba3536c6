"""`turnguard run -- codex` changes nothing but the address. Each case runs the real Codex without it and with it."""

import base64
import json
import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from tests.clients.outbound import impersonating
from tests.clients.programs import CODEX, CODEX_CONFIG, codex_call
from tests.support.running import TURNGUARD, clean_environment
from tests.support.script import LEAK, say, stream, think
from tests.support.socket_upstream import SocketUpstream
from tests.support.task import NOTE
from tests.support.upstream import plain

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ANSWER = "All done."
QUIET = CODEX_CONFIG.partition("model_provider =")[0]
PROVIDERS = """
[model_providers.gateway]
name = "Gateway"
base_url = "https://gateway.test/team/v1/"
env_key = "GATEWAY_KEY"
http_headers = { x-team = "garden" }
env_http_headers = { x-user = "GATEWAY_USER" }
query_params = { api-version = "preview" }

[model_providers."corp.eu"]
name = "Corp"
base_url = "https://gateway.test"
env_key = "GATEWAY_KEY"
"""
ACCOUNT = {"id": "account", "workspace_backend_origin": "NO_CONSTRAINT", "account_routing_override": "NO_CONSTRAINT"}
CLAIMS = {"exp": 4102444800, "https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_user_id": "user"}}
TOKEN = f"e30.{base64.urlsafe_b64encode(json.dumps(CLAIMS).encode()).decode().rstrip('=')}.c2ln"
LOGIN = {
    "auth_mode": "chatgpt",
    "tokens": {"id_token": TOKEN, "access_token": TOKEN, "refresh_token": "refresh", "account_id": "account"},
    "last_refresh": datetime.now(UTC).isoformat(),
}
REGION, AZURE = "us.chatgpt.com", "team.openai.azure.com"
HOSTS = ("api.openai.com", "gov.api.openai.com", "chatgpt.com", "gov.chatgpt.com", "gateway.test", REGION, AZURE)
ROUTING = "x-openai-account-routing-override"
API = "api.openai.com/v1/responses"
CHATGPT = "chatgpt.com/backend-api/codex/responses"
GATEWAY = "gateway.test/team/v1/responses?api-version=preview"
USE_GATEWAY = 'model_provider = "gateway"'
# Codex itself leaves the first out for any address but OpenAI's. The proxy frames and decodes for itself.
MAY_DIFFER = ("x-codex-installation-id", "content-length", "accept-encoding")


class Machine:
    """A user's machine with a saved ChatGPT login and several keys, on which every host is the scripted upstream."""

    def __init__(self, folder, internet, outbound):
        self.folder, self.internet, self.home = folder, internet, folder / "home"
        self.home.mkdir()
        self.configure("")
        (self.home / "work.config.toml").write_text(USE_GATEWAY)
        (self.home / "auth.json").write_text(json.dumps(LOGIN))
        keys = {"OPENAI_API_KEY": "sk-personal", "GATEWAY_KEY": "sk-gateway", "GATEWAY_USER": "gardener"}
        own = {"CODEX_HOME": self.home, "TURNGUARD_LEDGER": folder / "turns.db"}
        self.environment = clean_environment(**keys, **own, **outbound, OPENAI_BASE_URL="https://gateway.test/unused")
        self.account, self.launcher, internet.answer = ACCOUNT, [], self.answer

    def configure(self, settings):
        (self.home / "config.toml").write_text(f"{QUIET}{settings}\n{PROVIDERS}")

    def pin(self, routing):
        self.account = ACCOUNT | {"workspace_backend_origin": f"https://{REGION}", "account_routing_override": routing}

    def answer(self, received):
        if received.target.endswith("/accounts/check"):
            return {"accounts": [self.account]} if self.account else plain({}, 500)
        return answer(received)

    def start(self, *arguments, wrapped, prompt="Hello."):
        self.internet.received.clear()
        wrapper = [*TURNGUARD, "run", "--strict", "--"] if wrapped else []
        command = [*self.launcher, *wrapper, CODEX, *arguments, "--skip-git-repo-check", prompt]
        return subprocess.run(
            command, env=self.environment, cwd=self.folder, input="", capture_output=True, text=True, timeout=120
        )

    def codex(self, *arguments, **options):
        ran = self.start(*arguments, **options)
        assert ran.returncode == 0, ran.stderr
        assert ran.stdout.strip() == ANSWER
        return ran.stderr

    def turns(self):
        return [each for each in self.internet.received if each.method == "POST" and "/responses" in each.target]

    def upgrades(self):
        upgrades = (each for each in self.internet.received if each.header("upgrade"))
        return {(*each.header("host"), *each.header(ROUTING)) for each in upgrades}

    def credentials_by_host(self):
        return {(*each.header("host"), key) for each in self.internet.received for key in each.header("authorization")}


def answer(received):
    if received.header("upgrade"):
        return plain({}, 426)
    if "/responses" in received.target:
        return stream(think(), say(ANSWER))
    return plain({}, 404)


def body_of(received):
    return json.loads(zstd.decompress(received.body) if received.header("content-encoding") else received.body)


def without_ids(value):
    """As lines, without the ids and times that are new on every run."""
    text = json.dumps(value, indent=0, sort_keys=True)
    return re.sub(r"resp_\w+|[0-9a-f]{8}-[0-9a-f-]{27}|\d{10,}(\.\d+)?", "…", text).splitlines()


def comparable(received):
    headers = sorted(pair for pair in received.headers if pair[0] not in MAY_DIFFER)
    return without_ids([received.target, headers, body_of(received)])


@pytest.fixture
def machine(tmp_path):
    with impersonating(tmp_path, *HOSTS) as (internet, outbound):
        yield Machine(tmp_path, internet, outbound)


def assert_unchanged(machine, arguments, url, key):
    machine.codex(*arguments, wrapped=False)
    (direct,), credentials = machine.turns(), machine.credentials_by_host()
    upgrades = machine.upgrades()
    assert "1 turn; nothing was repaired" in machine.codex(*arguments, wrapped=True)
    (proxied,) = machine.turns()
    assert proxied.header("host")[0] + proxied.target == url
    assert proxied.header("authorization") == [f"Bearer {key}"]
    assert machine.upgrades() == upgrades
    assert comparable(proxied) == comparable(direct)
    assert machine.credentials_by_host() <= credentials


def assert_not_wrapped(machine, cause, *arguments):
    ran = machine.start("exec", *arguments, wrapped=True)
    assert ran.returncode == 4
    (line,) = ran.stderr.splitlines()
    assert cause in line
    assert not machine.turns()


@pytest.mark.parametrize(
    ("settings", "arguments", "url", "key"),
    [
        ("", "exec", CHATGPT, TOKEN),
        ('cli_auth_credentials_store = "auto"', "exec", CHATGPT, TOKEN),
        ('openai_base_url = "https://gateway.test/own"', "exec", "gateway.test/own/responses", TOKEN),
        ("", "exec -c openai_base_url=https://gateway.test/own", "gateway.test/own/responses", TOKEN),
        (
            'chatgpt_base_url = "https://gateway.test/site/backend-api/"',
            "exec",
            "gateway.test/backend-api/codex/responses",
            TOKEN,
        ),
        (USE_GATEWAY, "exec", GATEWAY, "sk-gateway"),
        ("", "-p work exec", GATEWAY, "sk-gateway"),
        ("", "exec --profile=work", GATEWAY, "sk-gateway"),
        ("", "-c model_provider=gateway exec -c model_reasoning_effort=low", GATEWAY, "sk-gateway"),
        ("", "exec --oss --local-provider gateway", GATEWAY, "sk-gateway"),
        ("", "exec -c model_provider=corp.eu", "gateway.test/responses", "sk-gateway"),
        (
            USE_GATEWAY,
            "exec --config=model_providers.gateway.base_url=https://gateway.test/b",
            "gateway.test/b/responses?api-version=preview",
            "sk-gateway",
        ),
    ],
    ids=lambda value: "login" if value == TOKEN else None,
)
def test_the_same_request_reaches_the_same_host(machine, settings, arguments, url, key):
    machine.configure(settings)
    assert_unchanged(machine, arguments.split(), url, key)


@pytest.mark.parametrize(("key", "url"), [("sk-codex", API), ("sk-proj-fedramp-codex", f"gov.{API}")])
@pytest.mark.parametrize("place", ["environment", "file", "auto"])
def test_the_built_in_provider_with_a_key(machine, place, key, url):
    if place == "environment":
        machine.environment["CODEX_API_KEY"] = key
    else:
        machine.configure(f'cli_auth_credentials_store = "{place}"')
        (machine.home / "auth.json").write_text(json.dumps({"OPENAI_API_KEY": key}))
    assert_unchanged(machine, ["exec"], url, key)


def test_asking_codex_does_not_send_a_login_that_the_command_will_not_use(machine):
    machine.configure('openai_base_url = "https://gateway.test/own"')
    machine.environment["CODEX_API_KEY"] = "sk-codex"
    assert_unchanged(machine, ["exec"], "gateway.test/own/responses", "sk-codex")


@pytest.mark.parametrize(
    ("routing", "settings"),
    [
        ("us", ""),
        ("NO_CONSTRAINT", ""),
        ("us_cr", 'openai_base_url = "https://chatgpt.com/backend-api/codex"'),
        ("us", f'openai_base_url = "https://{REGION}/backend-api/codex"'),
    ],
)
def test_a_pinned_workspace_stays_in_its_region(machine, routing, settings):
    machine.pin(routing)
    machine.configure(settings)
    assert_unchanged(machine, ["exec"], f"{REGION}/backend-api/codex/responses", TOKEN)
    header = [] if routing == "NO_CONSTRAINT" else [routing]
    assert machine.turns()[0].header(ROUTING) == header
    assert machine.upgrades() == {(REGION, *header)}


def test_a_pinned_workspace_is_not_routed_at_a_gateway(machine):
    machine.pin("us")
    machine.configure('openai_base_url = "https://gateway.test/own"')
    assert_unchanged(machine, ["exec"], "gateway.test/own/responses", TOKEN)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_redirect_out_of_the_region_is_not_followed(machine, wrapped):
    def redirect(received):
        moved = plain({}, 307, [("location", "https://gateway.test/responses")])
        return moved if received.method == "POST" and received.header("host") == [REGION] else machine.answer(received)

    machine.pin("us")
    machine.internet.answer = redirect
    assert machine.start("exec", wrapped=wrapped).returncode == 1
    assert {each.header("host")[0] for each in machine.turns()} == {REGION}


def test_codex_is_not_wrapped_when_its_region_cannot_be_found(machine):
    machine.account = None
    assert_not_wrapped(machine, "discovery failed")


def test_codex_is_not_wrapped_before_it_is_logged_in(machine):
    (machine.home / "auth.json").unlink()
    assert_not_wrapped(machine, "not logged in")


def test_a_federated_identity_is_not_taken_for_an_api_key(machine):
    (machine.home / "auth.json").unlink()
    (machine.folder / "identity").write_text(TOKEN)
    machine.environment |= {
        "OPENAI_FEDERATION_RULE_ID": "rule",
        "OPENAI_IDENTITY_TOKEN_FILE": machine.folder / "identity",
    }
    assert_not_wrapped(machine, "`codex app-server`")


@pytest.mark.parametrize(
    ("name", "table", "cause"),
    [
        ("gcp", '{ project_id = "garden", location = "us-central1" }', "makes its own address"),
        ("keyed", '{ name = "Keyed", env_key = "GATEWAY_KEY" }', "has no base_url"),
    ],
)
def test_the_address_of_another_provider_is_never_guessed(machine, name, table, cause):
    machine.configure(f'model_provider = "{name}"\nmodel_providers.{name} = {table}')
    assert_not_wrapped(machine, cause)


def test_a_configuration_that_the_command_ignores_is_not_followed(machine):
    machine.configure(USE_GATEWAY)
    assert_not_wrapped(machine, "config.toml sets model_provider", "--ignore-user-config")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("managed_config.toml", 'openai_base_url = "https://gateway.test/managed"'),
        ("requirements.toml", f"{USE_GATEWAY}\n{PROVIDERS}"),
    ],
    ids=["managed", "required"],
)
def test_an_address_that_an_administrator_has_set_is_noticed_before_the_start(machine, file, text):
    etc = machine.folder / "etc"
    (etc / "codex").mkdir(parents=True)
    (etc / "codex" / file).write_text(text)
    mount = f'mount -t overlay none -o lowerdir={etc}:/etc /etc && exec "$@"'
    machine.launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*machine.launcher, "true"], check=False).returncode:
        pytest.skip("no private /etc can be mounted here")
    assert_not_wrapped(machine, "an administrator has set its address")


def test_codexs_own_certificate_authority_is_trusted(machine):
    machine.environment["CODEX_CA_CERTIFICATE"] = machine.environment.pop("SSL_CERT_FILE")
    assert_unchanged(machine, ["exec"], CHATGPT, TOKEN)


def test_the_outbound_proxy_in_codexs_own_env_file_is_used_upstream_only(machine):
    outbound = machine.environment.pop("HTTPS_PROXY")
    (machine.home / ".env").write_text(f"HTTP_PROXY={outbound}\nHTTPS_PROXY={outbound}\n")
    assert_unchanged(machine, ["exec"], CHATGPT, TOKEN)
    assert not machine.internet.in_clear_text


def test_codex_is_not_wrapped_if_it_would_reach_us_through_an_outbound_proxy(machine):
    (machine.home / ".env").write_text(f"HTTP_PROXY={machine.environment['HTTPS_PROXY']}\nNO_PROXY=intranet.test\n")
    assert_not_wrapped(machine, "NO_PROXY must be intranet.test,127.0.0.1")


@pytest.mark.parametrize("wrapped", [False, True])
def test_azure_under_another_name_still_compacts_remotely(machine, wrapped):
    def compact(received):
        if received.method == "POST" and body_of(received)["input"][-1]["type"] == "compaction_trigger":
            return stream({"type": "compaction", "id": "cmp_1", "encrypted_content": "summary"})
        return answer(received)

    machine.configure(f"{USE_GATEWAY}\nmodel_auto_compact_token_limit = 1")
    machine.internet.answer = compact
    address = ["-c", f"model_providers.gateway.base_url=https://{AZURE}/openai"]
    machine.codex("exec", *address, wrapped=False)
    machine.codex("exec", *address, "resume", "--last", wrapped=wrapped)
    assert "compaction_trigger" in [body_of(each)["input"][-1]["type"] for each in machine.turns()]


def test_ollamas_own_routes_work_too(machine, upstream):
    routes = {"/v1/models": {}, "/api/tags": {"models": [{"name": "local"}]}, "/api/version": {"version": "9.0.0"}}
    upstream.answer = lambda received: routes[received.target] if received.target in routes else answer(received)
    machine.environment["CODEX_OSS_BASE_URL"] = f"http://127.0.0.1:{upstream.port}/v1"
    targets = []
    for wrapped in (False, True):
        machine.codex("exec", "--oss", "--local-provider", "ollama", "-m", "local", wrapped=wrapped)
        targets.append({each.target for each in upstream.received})
        upstream.received.clear()
    assert targets[0] == targets[1] >= {"/api/tags", "/v1/responses"}


@pytest.mark.parametrize("settings", ["", USE_GATEWAY])
def test_a_session_is_resumed_across_wrapped_and_unwrapped_runs(machine, settings):
    machine.configure(settings)
    machine.codex("exec", wrapped=False, prompt="Prompt 1")
    for number, wrapped in [(2, True), (3, False), (4, True)]:
        machine.codex("exec", "resume", "--last", wrapped=wrapped, prompt=f"Prompt {number}")
    assert re.findall(r"Prompt (\d)", json.dumps(body_of(machine.turns()[0])["input"])) == ["1", "2", "3", "4"]


def test_a_leak_is_retried_on_the_way_to_the_chosen_upstream(machine, upstream):
    machine.configure(USE_GATEWAY)
    machine.environment["TURNGUARD_UPSTREAM"] = upstream.url
    upstream.will_send(stream(think(), say(LEAK)), stream(think(), codex_call()), stream(say(ANSWER)))
    assert "turnguard: retried: scaffolding_leak" in machine.codex("exec", wrapped=True)
    assert (machine.folder / "notes.txt").read_text().strip() == NOTE
    assert not machine.turns()


@pytest.mark.parametrize(("mode", "outcome"), [("guard", "saved"), ("observe", "lost")])
def test_a_fire_drill_shows_what_guarding_is_for(machine, upstream, mode, outcome):
    def work(received):
        if received.method != "POST":
            return plain({}, 404)
        is_done = any(item["type"] == "function_call_output" for item in body_of(received)["input"])
        return stream(think(), say(ANSWER) if is_done else codex_call())

    machine.configure(USE_GATEWAY)
    machine.environment |= {
        "TURNGUARD_UPSTREAM": upstream.url,
        "TURNGUARD_INJECT": "cut-call,leak",
        "TURNGUARD_MODE": mode,
    }
    upstream.answer = work
    summary = machine.start("exec", wrapped=True).stderr
    assert f"injected cut-call: the turn's outcome is {outcome}" in summary
    assert f"injected leak: the turn's outcome is {outcome}" in summary


@pytest.fixture
def socket_upstream(machine):
    server = SocketUpstream()
    machine.configure(f'openai_base_url = "{server.url}"')
    yield server
    server.close()


def test_the_same_frames_and_headers_go_over_a_socket(machine, socket_upstream):
    seen = []
    for wrapped in (False, True):
        socket_upstream.forget()
        socket_upstream.will_send(stream(think(), say(ANSWER)))
        machine.codex("exec", wrapped=wrapped)
        (handshake,) = [each for each in socket_upstream.handshakes if "upgrade" in each.headers]
        headers = sorted(pair for pair in handshake.headers.items() if not pair[0].startswith("sec-websocket"))
        seen.append(without_ids([handshake.path, headers, socket_upstream.creates]))
    assert seen[1] == seen[0]
    assert handshake.headers["authorization"] == f"Bearer {TOKEN}"


def test_a_leak_on_a_socket_is_retried(machine, socket_upstream):
    socket_upstream.will_send(stream(think(), say(LEAK)), stream(think(), codex_call()), stream(say(ANSWER)))
    summary = machine.codex("exec", wrapped=True)
    assert (machine.folder / "notes.txt").read_text().strip() == NOTE
    assert "turnguard: retried: scaffolding_leak" in summary
