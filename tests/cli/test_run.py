import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from proxy.cli.codex import through_proxy
from tests.support.running import TURNGUARD
from tests.support.script import call, cut_call, request, say, whole

AGENT = """
import os, sys, urllib.request
assert os.environ["OPENAI_API_BASE"] == os.environ["OPENAI_BASE_URL"]
for body in sys.stdin:
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/responses", body.encode()).read()
print("out")
print("err", file=sys.stderr)
"""
COUNTS_SIGNALS = """
import signal, sys, time
got = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, frame: got.append(number))
print("ready", flush=True)
while not got:
    time.sleep(0.01)
time.sleep(0.3)
sys.exit(100 * sys.stdin.isatty() + sum(got))
"""
LOSES_A_CALL = whole(cut_call(name="deploy"), cut_by="max_output_tokens")


def run_agent(turnguard, *requests):
    bodies = "".join(json.dumps(each | {"stream": False}) + "\n" for each in requests)
    return turnguard("run", "--", sys.executable, "-c", AGENT, input=bodies)


def test_the_summary_comes_after_the_commands_own_output(turnguard, upstream):
    upstream.will_send(LOSES_A_CALL, whole(call("{", name="edit")), whole(say()))
    result = run_agent(turnguard, request(), request(call()))
    own, turns, repaired, retried, lost = result.stderr.splitlines()
    assert (result.returncode, result.stdout, own, turns) == (0, "out\n", "err", "turnguard: 2 turns")
    assert (repaired, retried) == (
        "turnguard: repaired: orphan_call (save_note)",
        "turnguard: retried: malformed_call (edit)",
    )
    assert lost.startswith("turnguard: lost: deploy (max_output_tokens)")
    assert "deploy" in turnguard("show", lost.split()[-1]).stdout


def test_success_after_a_lost_call_is_exit_3(turnguard, upstream):
    upstream.will_send(LOSES_A_CALL)
    assert run_agent(turnguard, request()).returncode == 3


@pytest.mark.parametrize("place", ["environment", ".env"])
def test_the_callers_base_url_becomes_the_upstream_as_it_is(turnguard, environment, upstream, tmp_path, place):
    del environment["TURNGUARD_UPSTREAM"]
    url = f"http://127.0.0.1:{upstream.port}/"
    if place == ".env":
        (tmp_path / ".env").write_text(f"OPENAI_BASE_URL={url}")
    else:
        environment["OPENAI_BASE_URL"] = url
    environment["https_proxy"] = url  # so that even a broken fallback cannot leave loopback
    upstream.will_send(whole(say()))
    assert (run_agent(turnguard, request()).returncode, upstream.received[0].target) == (0, "/responses")


@pytest.mark.parametrize(
    ("command", "status", "remark"),
    [
        (["sh", "-c", "exit 7"], 7, "bypassed the proxy"),
        (["sh", "-c", "kill -9 $$"], 137, "bypassed the proxy"),
        (["no-such-program"], 127, "cannot run 'no-such-program'"),
    ],
)
def test_exit_status(turnguard, command, status, remark):
    result = turnguard("run", *command)
    assert (result.returncode, result.stdout, remark in result.stderr) == (status, "", True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_is_passed_on(environment, number):
    command = [*TURNGUARD, "run", "--", sys.executable, "-c", COUNTS_SIGNALS]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(command, env=environment, preexec_fn=default_sigint, **options) as wrapper:
        wrapper.stdout.readline()
        wrapper.send_signal(number)
        assert wrapper.wait(30) == number


def test_the_command_has_the_terminal_and_gets_ctrl_c_once(environment):
    def take_the_terminal():
        default_sigint()
        os.login_tty(theirs)

    ours, theirs = pty.openpty()
    command = [*TURNGUARD, "run", "--", sys.executable, "-c", COUNTS_SIGNALS]
    with subprocess.Popen(command, env=environment, preexec_fn=take_the_terminal) as wrapper:
        assert os.read(ours, 100).startswith(b"ready")
        os.write(ours, b"\x03")
        assert wrapper.wait(30) == 100 + signal.SIGINT
    os.close(ours)
    os.close(theirs)


def default_sigint():
    """A test run that was started in the background ignores it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize(
    ("command", "is_codex"),
    [(["/opt/codex", "exec"], True), (["npx", "-y", "@openai/codex@latest"], True), (["cat", "codex"], False)],
)
def test_codex_is_given_a_provider(command, is_codex):
    assert ("http://proxy/v1" in " ".join(through_proxy(command, "http://proxy/v1", {}))) is is_codex
