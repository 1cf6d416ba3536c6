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
from tests.cli.conftest import only_error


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
        ("max_wait_seconds", " 0 ", 0),
        ("inject", "Cut-Call, LEAK,leak", ("cut-call", "leak", "leak")),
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


@pytest.mark.parametrize("name", ["store", "Previous_Response_ID", "toolChoice", "text", "text.format.strict"])
def test_may_drop_refuses_what_a_request_cannot_do_without(name):
    with pytest.raises(ValidationError, match="never dropped"):
        Settings(may_drop=f"metadata, {name}")


def test_may_drop_keeps_the_case_of_a_tools_name():
    assert Settings(may_drop="text.verbosity; storeFile").may_drop == ("text.verbosity", "storeFile")


@pytest.mark.parametrize("name", ["capture", "ledger"])
def test_a_path_may_start_at_home(monkeypatch, tmp_path, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert getattr(Settings(**{name: " ~/kept "}), name) == tmp_path / "kept"


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("False", "no switch"), ("s3://bucket", "not a URL"), (__file__, "is a file"), ("~nobody-here/x", "not known")],
)
def test_a_capture_that_is_no_folder_is_refused(typed, cause):
    with pytest.raises(ValidationError, match=cause):
        Settings(capture=typed)


@pytest.mark.parametrize(
    ("flag", "typed", "told"),
    [
        ("--max-wait-seconds", "-1", "'-1' for TURNGUARD_MAX_WAIT_SECONDS"),
        ("--max-wait-seconds", "nan", "'nan' for TURNGUARD_MAX_WAIT_SECONDS"),
        ("--max-wait-seconds", "2 min", "'2 min' for TURNGUARD_MAX_WAIT_SECONDS"),
        ("--inject", "leak,cut", "'cut' for TURNGUARD_INJECT"),
        ("--inject", "flood", "'cut-call', 'cut-answer', 'leak', 'limit' or 'outage'"),
    ],
)
def test_a_bad_value_is_one_line_that_names_it(turnguard, flag, typed, told):
    assert told in only_error(turnguard("run", flag, typed, "echo", "started"))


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
        assert cause in only_error(result)


def test_the_log_is_json_lines_that_begin_with_what_to_copy(start_proxy, upstream):
    proxy = start_proxy(max_retires=2)
    messages = [json.loads(line)["message"] for line in proxy.log.splitlines()]
    assert f"127.0.0.1:{proxy.port}" in messages[0]
    assert upstream.url in messages[0]
    assert f"export OPENAI_BASE_URL={proxy.url}" in messages
    assert "TURNGUARD_MAX_RETIRES" in messages[-1]


@pytest.mark.parametrize("empty", ["", "  "])
@pytest.mark.parametrize("place", ["environment", "flag"])
def test_an_empty_setting_is_the_default(monkeypatch, place, empty):
    defaults, names = Settings(), Settings.model_fields.keys() - {"leak_models"}
    if place == "environment":
        for name in names:
            monkeypatch.setenv(f"TURNGUARD_{name.upper()}", empty)
    settings = Settings(**dict.fromkeys(names, empty) if place == "flag" else {})
    assert settings.model_dump() == defaults.model_dump()
    assert not settings.model_fields_set


@pytest.mark.parametrize("flag", ["--ledger", "--upstream", "--retention-days"])
def test_a_bad_setting_never_shows_a_password(flag):
    result = CliRunner().invoke(main, [flag, "mysql://turnguard:hunter2@127.0.0.1/turns", "log"])
    assert result.exit_code == 1
    assert flag in result.output
    assert "hunter2" not in result.output


def test_windows_is_refused_in_one_line(environment):
    as_on_windows = "import sys; sys.platform = 'win32'; sys.modules['resource'] = None; import proxy.cli.main"
    ran = subprocess.run([sys.executable, "-c", as_on_windows], env=environment, capture_output=True, text=True)
    assert "not run on Windows" in only_error(ran)


@pytest.mark.parametrize("command", [["serve", "--port", 0], ["run", "true"]])
def test_a_ledger_url_that_cannot_be_used_is_one_line_without_its_password(turnguard, environment, command):
    environment["TURNGUARD_LEDGER"] = "postgresql://turnguard:hunter2@[127.0.0.1/turns"
    assert "hunter2" not in only_error(turnguard(*command))


def test_serve_announces_a_drill(start_proxy):
    assert "FIRE DRILL" in start_proxy(inject="leak").log
