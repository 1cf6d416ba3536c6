import json
import os
import pty
import resource
import select
import signal
import subprocess
import sys
import threading
from itertools import takewhile

import pytest

from tests.support.running import TURNGUARD, wait_for
from tests.support.script import call, cut_call, error_body, request, say, stream, think, unfinished, whole
from tests.support.upstream import HANG, plain

AGENT = """
import os, sys, urllib.request
assert os.environ["OPENAI_API_BASE"] == os.environ["OPENAI_BASE_URL"]
for body in sys.argv[1:]:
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
POSTS = """
import os, sys, urllib.request
for path in sys.argv[2:]:
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + path, b'{"model":"gpt-5.4","input":"Hello"}').read()
sys.exit(int(sys.argv[1]))
"""
STREAMS = """
import http.client, os, resource, sys, urllib.request
from concurrent.futures import ThreadPoolExecutor
def turn(_):
    try:
        return urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/responses", sys.argv[2].encode()).read()
    except http.client.IncompleteRead as cut:
        return cut.partial
with ThreadPoolExecutor(int(sys.argv[1])) as pool:
    print(*pool.map(turn, range(int(sys.argv[1]))))
print("limit", resource.getrlimit(resource.RLIMIT_NOFILE)[0])
"""
LOSES_A_CALL = whole(cut_call(name="deploy"), cut_by="content_filter")


def run_agent(turnguard, *requests, flags=()):
    bodies = [json.dumps(each | {"stream": False}) for each in requests]
    return turnguard("run", *flags, "--", sys.executable, "-c", AGENT, *bodies)


def test_the_summary_comes_after_the_commands_own_output(turnguard, upstream):
    upstream.will_send(LOSES_A_CALL, whole(call("{", name="edit")), whole(say()))
    result = run_agent(turnguard, request(), request(call()))
    own, turns, repaired, retried, *_, lost = result.stderr.splitlines()
    assert result.returncode == 0
    assert result.stdout == "out\n"
    assert own == "err"
    assert turns == "turnguard: 2 turns"
    assert repaired == "turnguard: repaired: orphan_call (save_note)"
    assert retried == "turnguard: retried: malformed_call (edit)"
    assert lost.startswith("turnguard: lost: deploy (content_filter); a later turn ended well")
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
    run_agent(turnguard, request(), flags=["--env-file", ".env"] if place == ".env" else [])
    assert upstream.received[0].target == "/responses"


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
    assert result.returncode == status
    assert result.stdout == ""
    assert remark in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_is_passed_on(environment, number):
    command = [*TURNGUARD, "run", "--", sys.executable, "-c", COUNTS_SIGNALS]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(command, env=environment, preexec_fn=default_signals, **options) as wrapper:
        wrapper.stdout.readline()
        wrapper.send_signal(number)
        assert wrapper.wait(30) == number


def test_the_command_has_the_terminal_and_gets_ctrl_c_once(environment):
    def take_the_terminal():
        default_signals()
        os.login_tty(theirs)

    ours, theirs = pty.openpty()
    command = [*TURNGUARD, "run", "--", sys.executable, "-c", COUNTS_SIGNALS]
    with subprocess.Popen(command, env=environment, preexec_fn=take_the_terminal) as wrapper:
        assert os.read(ours, 100).startswith(b"ready")
        os.write(ours, b"\x03")
        assert wrapper.wait(30) == 100 + signal.SIGINT
    os.close(ours)
    os.close(theirs)


def default_signals():
    """A test run that was started in the background ignores the first, and one under nohup the second."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.mark.parametrize(
    ("own_status", "paths", "status"),
    [
        (0, ["/responses", "/embeddings"], 0),
        (0, ["/responses", "/chat/completions"], 4),
        (0, ["/embeddings"], 4),
        (0, [], 4),
        (7, [], 7),
    ],
)
def test_strict_needs_a_turn_and_nothing_unguarded(turnguard, upstream, own_status, paths, status):
    upstream.answer = lambda received: whole(say())
    result = turnguard("run", "--strict", "--", sys.executable, "-c", POSTS, own_status, *paths)
    assert result.returncode == status
    assert ("nothing was repaired" in result.stderr) is (status == 0)
    assert ("unguarded: Chat Completions requests ×1" in result.stderr) is ("/chat/completions" in paths)


def test_observing_leaves_the_exit_status_alone(turnguard, upstream):
    upstream.will_send(LOSES_A_CALL)
    result = run_agent(turnguard, request(), flags=["--mode", "observe"])
    assert result.returncode == 0
    assert "guarding would have made these changes: drop" in result.stderr


@pytest.mark.parametrize(("flags", "label"), [([], os.path.basename(sys.executable)), (["--label", "ci"], "ci")])
def test_the_label_is_the_commands_name_unless_set(turnguard, upstream, flags, label):
    upstream.will_send(whole(say()))
    run_agent(turnguard, request(), flags=flags)
    assert json.loads(turnguard("log", "--json").stdout)["label"] == label


def test_many_streams_while_the_command_keeps_its_own_limit(environment, upstream):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    all_open = threading.Event()

    def answer(received):
        if len(upstream.received) == 150:
            all_open.set()
        return [all_open, *stream(say("Hello."))]

    upstream.answer = answer
    command = [*TURNGUARD, "run", "--", sys.executable, "-c", STREAMS, "150", json.dumps(request())]
    ran = subprocess.run(command, env=environment, preexec_fn=few_descriptors, capture_output=True, timeout=40)
    assert ran.stdout.count(b"event: response.completed") == 150
    assert ran.stdout.splitlines()[-1] == b"limit 256"


def test_a_hangup_ends_the_command_and_then_each_open_turn(environment, turnguard, upstream):
    upstream.will_send([*unfinished(think(), say(), call(name="deploy")), HANG])
    # The agent is the shell's child, so it outlives the signal and can show what it was sent.
    agent = ["sh", "-c", '"$@" & wait', "sh", sys.executable, "-c", STREAMS, "1", json.dumps(request())]
    command = [*TURNGUARD, "run", "--", *agent]
    with subprocess.Popen(command, env=environment, preexec_fn=default_signals, stdout=subprocess.PIPE) as wrapper:
        wait_for(lambda: upstream.received)
        wrapper.send_signal(signal.SIGHUP)
        assert wrapper.wait(30) == 128 + signal.SIGHUP
        assert b"event: response.failed" in wrapper.stdout.read()
    assert json.loads(turnguard("log", "--json").stdout)["dropped_calls"] == ["deploy"]


def test_a_drill_is_announced_and_accounted_for(turnguard):
    first, started, *_, last = turnguard("run", "--inject", "Leak", "sh", "-c", "echo started >&2").stderr.splitlines()
    assert first.startswith("turnguard: FIRE DRILL")
    assert started == "started"
    assert last == "turnguard: injected leak: it never struck"


def test_a_drill_ends_with_what_became_of_the_fault(turnguard, upstream):
    upstream.answer = lambda received: stream(think(), say("Saving."), call(), call(name="deploy"))
    result = turnguard("run", "--inject", "cut-call", sys.executable, "-c", STREAMS, 1, json.dumps(request()))
    assert "turnguard: injected cut-call: the turn's outcome is saved" in result.stderr


def test_a_pipe_is_told_of_a_wait_while_the_command_runs(environment, upstream):
    may_answer = threading.Event()
    upstream.will_send(plain(error_body("Overloaded."), 503), [may_answer, *stream(say("Hello."))])
    command = [*TURNGUARD, "run", "--", sys.executable, "-c", STREAMS, "1", json.dumps(request())]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as wrapper:
        try:
            assert select.select([wrapper.stderr], [], [], 30)[0]
            assert b"503" in wrapper.stderr.readline()
        finally:
            may_answer.set()
        assert b"turnguard: waited: " in wrapper.stderr.read()


def test_a_terminal_is_told_of_a_wait_only_when_the_command_has_ended(environment, upstream):
    upstream.will_send(plain(error_body("Overloaded."), 503), stream(say("Hello.")))
    ours, theirs = pty.openpty()
    command = [*TURNGUARD, "run", "--", sys.executable, "-c", STREAMS, "1", json.dumps(request())]
    with subprocess.Popen(command, env=environment, stdout=theirs, stderr=theirs), open(ours) as screen:
        os.close(theirs)
        lines = list(takewhile(lambda line: not line.startswith("turnguard: waited: "), screen))
    during, after = "".join(lines).split("\nlimit ")
    assert "turnguard: " not in during
    assert "Waiting for upstream" in after


def test_a_capture_is_announced(turnguard, tmp_path):
    assert "CAPTURE is set" in turnguard("run", "--capture", tmp_path, "true").stderr


@pytest.mark.parametrize(("mode", "status"), [("guard", 3), ("observe", 0)])
def test_success_after_a_turn_that_the_limit_left_empty_is_exit_3(turnguard, upstream, mode, status):
    upstream.answer = lambda received: whole(think(), cut_by="max_output_tokens")
    assert run_agent(turnguard, request(), flags=["--mode", mode]).returncode == status
