"""`run` with a stand-in for Codex. tests/clients/test_codex_run.py has the cases that need Codex itself."""

import json
import shlex
import sys

import pytest

from proxy.cli.codex.invocation import Invocation
from tests.cli.conftest import only_error
from tests.support.script import say, whole
from tests.support.upstream import plain

CODEX = """
import json, os, sys, urllib.error, urllib.request
with open("calls", "a") as calls:
    print(*sys.argv[1:], file=calls)
base_url = next((word.split('"')[1] for word in sys.argv if "openai_base_url=" in word), None)
if sys.argv[1] == "app-server":
    answers = json.loads(os.environ["ANSWERS"])
    print("a launcher's remark")
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            if request["method"] not in answers:
                sys.exit(1)
            result = {"config": {"openai_base_url": base_url}} | answers[request["method"]]
            print(json.dumps({"id": request["id"], "result": result}), flush=True)
elif base_url:
    try:
        turn = urllib.request.Request(base_url + "/responses", b'{"input":"Hi"}', json.loads(sys.argv[-1]))
        print(urllib.request.urlopen(turn).status)
    except urllib.error.HTTPError as error:
        print(error.status)
else:
    print("alone", file=sys.stderr)
"""
OURS = {"authorization": "Bearer token", "chatgpt-account-id": "ours"}


@pytest.fixture
def codex(turnguard, environment, upstream, tmp_path):
    """Its workspace is pinned to a region, which is the scripted upstream."""
    (tmp_path / "codex").write_text(f"#!{sys.executable}{CODEX}")
    (tmp_path / "codex").chmod(0o700)
    del environment["TURNGUARD_UPSTREAM"]
    region = f"http://127.0.0.1:{upstream.port}"
    environment.update(CODEX_HOME=str(tmp_path), https_proxy=region)
    routing = {"chatgptAccountId": "ours", "backendOrigin": region, "accountRoutingOverride": "us"}
    usual = {"initialize": {}, "config/read": {}, "account/read": {"workspaceRouting": routing}}

    def run(*arguments, flags=(), headers=OURS, answers=usual):
        environment["ANSWERS"] = json.dumps(answers)
        return turnguard("run", *flags, "./codex", "exec", *arguments, json.dumps(headers))

    return run


def test_a_turn_goes_to_the_workspaces_region_with_its_header(codex, upstream):
    upstream.will_send(whole(say()))
    assert codex().stdout == "200\n"
    (received,) = upstream.received
    assert received.target == "/backend-api/codex/responses"
    assert received.header("x-openai-account-routing-override") == ["us"]


def test_a_redirect_out_of_the_region_is_not_passed_on(codex, upstream):
    upstream.will_send(plain({}, 302, [("location", f"{upstream.url}/elsewhere")]), {})
    assert codex().stdout == "302\n"


@pytest.mark.parametrize("headers", [OURS | {"chatgpt-account-id": "theirs"}, {"authorization": "Bearer sk-1"}])
def test_another_login_is_refused(codex, upstream, headers):
    result = codex(headers=headers)
    assert result.stdout == "400\n"
    assert "login has changed" in result.stderr
    assert not upstream.received


def test_a_government_key_is_kept_from_the_commercial_host(codex, environment, upstream):
    environment["CODEX_API_KEY"] = "sk-commercial"
    assert codex(headers={"authorization": "Bearer sk-proj-fedramp-1"}).stdout == "400\n"
    assert not upstream.received


@pytest.mark.parametrize(
    ("arguments", "account", "cause"),
    [
        ([], None, "gave no answer to account/read"),
        ([], {"account": None}, "not logged in"),
        ([], {"account": {"type": "chatgpt"}}, "does not say which address"),
        (["--cloud"], None, "made elsewhere"),
        (["--oss"], None, "add --local-provider"),
        (["-p", "missing"], None, "missing.config.toml cannot be read"),
    ],
)
def test_an_address_is_never_guessed(codex, arguments, account, cause):
    answers = {"initialize": {}, "config/read": {}} | ({"account/read": account} if account else {})
    warning, started, *_ = codex(*arguments, answers=answers).stderr.splitlines()
    assert warning.startswith("turnguard: Codex runs without the proxy: ")
    assert cause in warning
    assert started == "alone"


def test_strict_does_not_start_what_it_cannot_guard(codex):
    result = codex(flags=["--strict"], answers={})
    assert result.returncode == 4
    assert "alone" not in result.stderr


def test_a_key_for_the_chosen_upstream_is_not_left_to_go_to_openai(codex, environment, upstream):
    environment["CODEX_API_KEY"] = "sk-gateway"
    assert "cannot be pointed at" in only_error(codex(flags=["--upstream", upstream.url], answers={}))


def test_a_profiles_secrets_stay_off_the_command_line(codex, tmp_path):
    provider = 'base_url = "http://127.0.0.1:1"\nexperimental_bearer_token = "hunter2"\nhttp_headers.key = "hunter2"'
    (tmp_path / "work.config.toml").write_text(f'mcp_servers.a.env.KEY = "hunter2"\n[model_providers.own]\n{provider}')
    codex("-p", "work", answers={})
    calls = (tmp_path / "calls").read_text()
    assert "127.0.0.1:1" in calls
    assert "hunter2" not in calls


def test_a_codex_that_is_not_installed_is_127(turnguard):
    assert turnguard("run", "./codex").returncode == 127


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("codex exec hello", "codex -c ours exec hello"),
        ("npx -y @openai/codex@latest", "npx -y @openai/codex@latest -c ours"),
        ("npx -p @openai/codex codex", "npx -p @openai/codex codex -c ours"),
        ("env -u a B=/codex timeout -s INT 5m /opt/codex", "env -u a B=/codex timeout -s INT 5m /opt/codex -c ours"),
        ("codex -ca=1 exec --config b=2 hello", "codex -ca=1 exec --config b=2 -c ours hello"),
        ("codex exec -- '-c a=1'", "codex -c ours exec -- '-c a=1'"),
    ],
)
def test_our_flag_is_the_last_of_its_kind(line, expected):
    assert Invocation.of(shlex.split(line)).with_config(["ours"]) == shlex.split(expected)


@pytest.mark.parametrize("line", ["cat codex", "npm install -g @openai/codex", "timeout 5 python agent.py --in codex"])
def test_another_program_is_not_taken_for_codex(line):
    assert Invocation.of(shlex.split(line)) is None
