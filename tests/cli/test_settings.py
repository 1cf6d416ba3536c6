import json
import os
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner
from pydantic import ValidationError

from proxy.cli.main import main
from proxy.settings import Settings


@pytest.fixture(autouse=True)
def no_settings_of_the_callers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("TURNGUARD_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("upstream", "https://example.org/v1/", "https://example.org/v1"),
        ("upstream", " HTTPS://example.org ", "https://example.org/v1"),
        ("upstream", "https://example.org/v1/responses", "https://example.org/v1"),
        ("upstream", "https://example.org/responses", "https://example.org"),
        ("upstream", "https://example.org/openai/responses?api-version=1", "https://example.org/openai?api-version=1"),
        ("upstream", "http://[::1]:8080/codex", "http://[::1]:8080/codex"),
        ("tools_as_text", "TRUE ", True),
        ("hold", "All", "all"),
        ("leak_models", " gpt-5* , my-model,", ("gpt-5*", "my-model")),
        ("leak_models", '["gpt-5*", "o3"]', ("gpt-5*", "o3")),
        ("leak_models", "", ()),
        ("max_body_bytes", "2 MiB", 2 * 1024 * 1024),
        ("admin_token", "", None),
    ],
)
def test_settings_as_people_type_them(monkeypatch, name, typed, meant):
    monkeypatch.setenv(f"TURNGUARD_{name.upper()}", typed)
    assert getattr(Settings(), name) == meant


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("example.org/v1", "scheme"),
        ("localhost:8080", "scheme"),
        ("https://me:word@example.org", "password"),
        ("http://example.org:http/v1", "Port"),
        ("http://example.org/v1/chat/completions", "Responses API"),
    ],
)
def test_an_upstream_that_cannot_be_meant_is_refused(typed, cause):
    with pytest.raises(ValidationError, match=cause):
        Settings(upstream=typed)


def test_a_dotenv_file_from_windows_with_other_programs_keys(tmp_path):
    text = "TURNGUARD_PORT=\"9000\"\r\nPORT=1\r\nOPENAI_API_KEY=sk-x\r\nexport TURNGUARD_HOLD = 'all' # why\r\n"
    (tmp_path / ".env").write_text(text, "utf-8-sig", newline="")
    assert (Settings().port, Settings().hold) == (9000, "all")


def test_a_dotenv_file_in_another_encoding_is_named(turnguard, tmp_path):
    (tmp_path / ".env").write_text("TURNGUARD_PORT=1", "utf-16")
    assert ".env cannot be read as UTF-8" in turnguard("log").stderr


@pytest.mark.parametrize("arguments", [["--help"], ["serve", "--help"]])
def test_help_explains_every_setting(arguments):
    text = " ".join(CliRunner().invoke(main, arguments).output.split())
    assert all(f"TURNGUARD_{name.upper()}" in text for name in Settings.model_fields)
    assert "default: 512MiB" in text


def test_version():
    assert CliRunner().invoke(main, ["--version"]).output.startswith("turnguard 0.")


def test_what_stops_start_up_is_one_line(turnguard, environment, upstream):
    with socket.create_server(("127.0.0.1", 0)) as vacated:
        port = vacated.getsockname()[1]
    results = {
        "already in use": turnguard("--port", upstream.port),
        "'most' for TURNGUARD_HOLD": turnguard("serve", "--hold", "most"),
        "the proxy itself": turnguard("serve", "--port", port, "--upstream", f"http://localhost:{port}"),
    }
    environment["SSL_CERT_FILE"] = "missing.pem"
    results["SSL_CERT_FILE"] = turnguard("--port", 0)
    for cause, result in results.items():
        assert (result.returncode, len(result.stderr.splitlines()), cause in result.stderr) == (1, 1, True), (
            result.stderr
        )


def test_the_log_is_json_lines_that_begin_with_what_to_copy(start_proxy, upstream):
    proxy = start_proxy(max_retires=2)
    messages = [json.loads(line)["message"] for line in proxy.log.splitlines()]
    assert f"127.0.0.1:{proxy.port}" in messages[0]
    assert upstream.url in messages[0]
    assert f"export OPENAI_BASE_URL={proxy.url}" in messages
    assert "TURNGUARD_MAX_RETIRES" in messages[-1]


@pytest.mark.parametrize("empty", ["", "  "])
@pytest.mark.parametrize("place", ["environment", ".env", "flag"])
def test_an_empty_setting_is_the_default(monkeypatch, tmp_path, place, empty):
    defaults, names = Settings(), Settings.model_fields.keys() - {"leak_models"}
    if place == "environment":
        for name in names:
            monkeypatch.setenv(f"TURNGUARD_{name.upper()}", empty)
    elif place == ".env":
        (tmp_path / ".env").write_text("".join(f'TURNGUARD_{name.upper()}="{empty}"\n' for name in names))
    settings = Settings(**dict.fromkeys(names, empty) if place == "flag" else {})
    assert (settings.model_dump(), settings.model_fields_set) == (defaults.model_dump(), set())


@pytest.mark.parametrize("flag", ["--ledger", "--upstream", "--retention-days"])
def test_a_bad_setting_never_shows_a_password(flag):
    result = CliRunner().invoke(main, [flag, "mysql://turnguard:hunter2@127.0.0.1/turns", "log"])
    assert (result.exit_code, flag in result.output, "hunter2" in result.output) == (1, True, False)


def test_a_misspelt_setting_in_dotenv_is_named(turnguard, tmp_path):
    (tmp_path / ".env").write_text("TURNGUARD_MAX_RETIRES=2")
    assert "'TURNGUARD_MAX_RETIRES' is not a setting" in turnguard("run", "true").stderr


def test_windows_is_refused_in_one_line(environment):
    as_on_windows = "import sys; sys.platform = 'win32'; sys.modules['resource'] = None; import proxy.cli.main"
    ran = subprocess.run([sys.executable, "-c", as_on_windows], env=environment, capture_output=True, text=True)
    assert (ran.returncode, len(ran.stderr.splitlines()), "not run on Windows" in ran.stderr) == (1, 1, True)


@pytest.mark.parametrize("command", [["serve", "--port", 0], ["run", "true"]])
def test_a_ledger_url_that_cannot_be_used_is_one_line_without_its_password(turnguard, environment, command):
    environment["TURNGUARD_LEDGER"] = "postgresql://turnguard:hunter2@[127.0.0.1/turns"
    result = turnguard(*command)
    assert (result.returncode, len(result.stderr.splitlines()), "hunter2" in result.stderr) == (1, 1, False)
