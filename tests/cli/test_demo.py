import subprocess
import sys


def test_the_demo_mends_every_fault_and_ignores_the_users_settings(turnguard, environment, upstream, tmp_path):
    environment |= {"TURNGUARD_MAX_RETRIES": "0", "TURNGUARD_PORT": "x", "HTTP_PROXY": upstream.url, "COLUMNS": "200"}
    result = turnguard("demo")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("│ better") == 7
    assert result.stderr == ""
    assert upstream.received == []
    assert list(tmp_path.iterdir()) == []


def test_the_demo_fails_if_a_guard_does(environment):
    no_retries = "from proxy.settings import Settings; Settings.model_fields['max_retries'].default = 0"
    command = [sys.executable, "-c", f"{no_retries}; import proxy.__main__", "demo"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "did not work: real-limit, cut-call, cut-answer, leak, limit, chain, socket" in result.stderr
