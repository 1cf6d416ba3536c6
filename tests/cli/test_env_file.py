"""An env file is obeyed when it is named, and is never ignored in silence where that would matter."""

import json
import subprocess
import sys

import pytest

from tests.cli.conftest import only_error
from tests.support.running import TURNGUARD

OFFERS = "add --env-file .env to obey it, or --env-file /dev/null to ignore it"
LISTS_MODELS = "import os, urllib.request; urllib.request.urlopen(os.environ['OPENAI_BASE_URL'] + '/models')"
COMMANDS = [[], ["serve"], ["run", "echo", "started"], ["log"], ["show", "turn_1"]]


@pytest.fixture
def no_upstream(environment, upstream):
    """With an outbound proxy on loopback, so that even a wrong default goes nowhere else."""
    del environment["TURNGUARD_UPSTREAM"]
    environment["https_proxy"] = f"http://127.0.0.1:{upstream.port}"


@pytest.mark.parametrize("command", COMMANDS, ids=str)
def test_a_setting_in_a_file_that_was_not_named_stops_every_command(turnguard, tmp_path, command):
    (tmp_path / ".env").write_text("PORT=1\nexport turnguard_retention_days=1\n")
    assert OFFERS in only_error(turnguard(*command))


@pytest.mark.parametrize("command", COMMANDS, ids=str)
def test_every_command_reads_the_named_file(turnguard, tmp_path, command):
    (tmp_path / "own.env").write_text("TURNGUARD_HOLD=most")
    assert "'most' for TURNGUARD_HOLD" in only_error(turnguard(*command[:1], "--env-file", "own.env", *command[1:]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_setting_is_noticed_in_any_encoding(turnguard, tmp_path, encoding):
    (tmp_path / ".env").write_text("TURNGUARD_MODE=observe # café", encoding)
    assert OFFERS in only_error(turnguard("log"))


@pytest.mark.parametrize("text", [None, "# TURNGUARD_MODE=observe\nNAME=café\nnot a variable\n"])
def test_a_virtual_environment_or_another_programs_file_is_left_alone(turnguard, tmp_path, text):
    if text:
        (tmp_path / ".env").write_text(text, "latin-1")
    else:
        (tmp_path / ".env").mkdir()
    result = turnguard("run", "true")
    assert result.returncode == 0
    assert "env" not in result.stderr


def test_dev_null_ignores_the_file(turnguard, tmp_path):
    (tmp_path / ".env").write_text("TURNGUARD_HOLD=most")
    assert turnguard("--env-file", "/dev/null", "run", "true").returncode == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("folder", "Is a directory"),
        ("TURNGUARD_PORT=1".encode("utf-16"), "save it as UTF-8"),
        ("TURNGUARD_PORT=1".encode("utf-16-le"), "save it as UTF-8"),
        (b'A=1\n\nTURNGUARD_UPSTREAM="http://127.0.0.1:1\n', "line 3 of"),
        (b"TURNGUARD_MODE: observe\n", "line 1 of"),
        (b"set OPENAI_BASE_URL=http://127.0.0.1:1\n", "line 1 of"),
    ],
)
def test_a_named_file_that_cannot_be_followed_is_one_line(turnguard, tmp_path, content, cause):
    if content == "folder":
        (tmp_path / "own.env").mkdir()
    elif content:
        (tmp_path / "own.env").write_bytes(content)
    line = only_error(turnguard("run", "--env-file", "own.env", "echo", "started"))
    assert cause in line
    assert "own.env" in line


@pytest.mark.parametrize(
    ("variables", "flags", "label"),
    [({}, [], "file"), ({"TURNGUARD_LABEL": "exported"}, [], "exported"), ({}, ["--label", "flag"], "flag")],
)
def test_a_file_from_windows_yields_to_the_environment_and_flags(
    turnguard, environment, upstream, tmp_path, variables, flags, label
):
    text = "PORT=1\r\nOPENAI_API_KEY=sk-x\r\nexport TURNGUARD_LABEL = 'file' # why\r\nTURNGUARD_MAX_RETRIES=\r\n"
    (tmp_path / ".env").write_text(text, "utf-8-sig", newline="")
    environment |= variables
    upstream.will_send({})
    agent = LISTS_MODELS.replace("'/models'", "'/responses', b'{}'")
    turnguard("run", "--env-file", ".env", *flags, sys.executable, "-c", agent)
    assert json.loads(turnguard("log", "--env-file", ".env", "--json").stdout)["label"] == label


def test_a_misspelt_setting_in_the_file_is_named(environment):
    command = [*TURNGUARD, "run", "--env-file", "/dev/stdin", "true"]
    result = subprocess.run(command, env=environment, input="TURNGUARD_MAX_RETIRES=2", capture_output=True, text=True)
    assert "'TURNGUARD_MAX_RETIRES' is not a setting" in result.stderr


@pytest.mark.usefixtures("no_upstream")
@pytest.mark.parametrize("name", ["TURNGUARD_UPSTREAM", "OPENAI_BASE_URL"])
def test_an_address_is_used_once_its_file_is_named(turnguard, upstream, tmp_path, name):
    (tmp_path / ".env").write_text(f"{name}={upstream.url}")
    assert OFFERS in only_error(turnguard("run", "echo", "started"))
    upstream.will_send({})
    turnguard("run", "--env-file", ".env", sys.executable, "-c", LISTS_MODELS)
    assert [received.target for received in upstream.received] == ["/api/v1/models"]


@pytest.mark.usefixtures("no_upstream")
@pytest.mark.parametrize("path", [".env.local", "agent/.env", "agent/src/.env"])
def test_an_address_that_the_command_would_load_from_elsewhere_stops_it_too(turnguard, upstream, tmp_path, path):
    (tmp_path / "agent/src").mkdir(parents=True)
    (tmp_path / "agent/src/main.py").write_text("print('started')")
    (tmp_path / path).write_text(f"OPENAI_API_BASE={upstream.url}")
    assert f"--env-file {path} to obey it" in only_error(turnguard("run", sys.executable, "agent/src/main.py"))


@pytest.mark.usefixtures("no_upstream")
def test_so_does_one_in_a_file_that_the_command_names(turnguard, upstream, tmp_path):
    (tmp_path / "prod.env").write_text(f"OPENAI_BASE_URL={upstream.url}")
    assert "--env-file prod.env to obey it" in only_error(turnguard("run", "echo", "--env-file=prod.env"))


def test_an_outbound_proxy_that_the_command_may_load_does_not_get_its_requests(turnguard, tmp_path):
    (tmp_path / ".env").write_text("HTTP_PROXY=http://127.0.0.1:1\nNO_PROXY=*")
    assert turnguard("run", "printenv", "no_proxy", "NO_PROXY").stdout.split() == ["127.0.0.1", "127.0.0.1"]


@pytest.mark.usefixtures("no_upstream")
@pytest.mark.parametrize(
    ("exported", "in_file"),
    [
        ("TURNGUARD_UPSTREAM", "http://127.0.0.1:1"),
        ("OPENAI_BASE_URL", "http://127.0.0.1:1"),
        ("UNRELATED", "https://api.openai.com/v1/"),
        ("UNRELATED", ""),
    ],
)
def test_an_address_that_would_change_nothing_is_no_obstacle(
    turnguard, environment, upstream, tmp_path, exported, in_file
):
    environment[exported] = upstream.url
    (tmp_path / ".env").write_text(f"OPENAI_API_KEY=sk-x\nOPENAI_BASE_URL={in_file}")
    assert turnguard("run", "echo", "started").stdout == "started\n"
