"""Whatever becomes of stderr, turns go on and the proxy can stop."""

import json
import os
import pty
import re
import select
import socket
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress

import httpx
import pytest

from proxy.cli.stderr import MOST_WAITING_LINES, Stderr
from tests.support.running import TURNGUARD, wait_for
from tests.support.script import request, say, whole

ONE_TURN = """
import os, sys, urllib.request
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/responses", b'{"input":"Hello"}').read()
sys.exit(7)
"""
BROKEN = ["closed", "all three closed", "reader gone", "pipe full", "terminal stopped", "disk full"]


def full_pipe(blocking=True):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 4096)
    os.set_blocking(writer, blocking)
    return reader, writer


@contextmanager
def started_with(kind, arguments, environment):
    command, descriptors = [*TURNGUARD, *arguments], [None]
    if "closed" in kind:
        command = ["sh", "-c", 'exec "$@" 2>&-' + (" <&- >&-" if "three" in kind else ""), "sh", *command]
    elif kind == "disk full":
        if not os.path.exists("/dev/full"):
            pytest.skip("this system has no /dev/full")
        descriptors = [os.open("/dev/full", os.O_WRONLY)]
    elif kind == "terminal stopped":
        descriptors = list(pty.openpty())
        termios.tcflow(descriptors[-1], termios.TCOOFF)
    else:
        descriptors = list(full_pipe())
        if kind == "reader gone":
            os.close(descriptors.pop(0))
    with subprocess.Popen(command, env=environment, stderr=descriptors[-1]) as process:
        try:
            yield process, descriptors
        finally:
            process.kill()
            for descriptor in filter(None, descriptors):
                os.close(descriptor)


@contextmanager
def serving(kind, environment):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with socket.create_server(("127.0.0.1", 0)) as vacated:
        port = vacated.getsockname()[1]
    with (
        started_with(kind, ["serve", "--port", str(port)], environment) as (process, descriptors),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=20) as client,
    ):
        wait_for(is_listening)
        yield process, descriptors, client


def dropped_lines(client):
    return float(re.search(r"(?m)^turnguard_log_lines_dropped_total (.+)", client.get("/_turnguard/metrics").text)[1])


@pytest.mark.parametrize("kind", BROKEN)
def test_serve_takes_turns_and_stops(environment, upstream, kind):
    upstream.answer = lambda received: whole(say())
    with serving(kind, environment) as (process, _, client):
        assert [client.post("/v1/responses", json=request(stream=False)).status_code for _ in range(3)] == [200] * 3
        if kind not in ("pipe full", "terminal stopped"):  # there, the lines are still waiting
            wait_for(lambda: dropped_lines(client) >= 6)
        process.terminate()
        assert process.wait(20) == 0


@pytest.mark.parametrize("kind", BROKEN)
def test_run_ends_with_the_commands_status(environment, upstream, kind):
    upstream.will_send(whole(say()))
    with started_with(kind, ["run", "--", sys.executable, "-c", ONE_TURN], environment) as (process, _):
        assert process.wait(30) == 7


def test_the_log_goes_on_once_it_is_read(environment, upstream):
    upstream.will_send(whole(say()))
    with serving("pipe full", environment) as (_, (reader, _), client), open(reader, closefd=False) as log:
        turn = client.post("/v1/responses", json=request(stream=False)).headers["x-turnguard-id"]
        lines = (json.loads(line) for line in log if line.strip())
        assert next(line["id"] for line in lines if "id" in line) == turn


def test_a_terminal_that_is_started_again_shows_a_readable_line(environment, upstream):
    upstream.will_send(whole(say()))
    with serving("terminal stopped", environment) as (_, descriptors, client):
        turn = client.post("/v1/responses", json=request(stream=False)).headers["x-turnguard-id"]
        termios.tcflow(descriptors[1], termios.TCOON)
        with open(descriptors[0], closefd=False) as screen:
            line = next(line for line in screen if turn in line)
    assert re.sub(r"\x1b\[[\d;]*m", "", line).split()[3:] == [turn, "gpt-5.4", "ok", "stop"]


@pytest.mark.parametrize("blocking", [True, False])
def test_lines_past_the_queue_are_dropped_counted_and_reported(caplog, blocking):
    def read_more():
        while select.select([reader], [], [], 0)[0]:
            read.extend(os.read(reader, 65536))
        return caplog.messages

    reader, writer = full_pipe(blocking)
    stderr, read, written = Stderr(writer), bytearray(), MOST_WAITING_LINES + 25
    for number in range(written):
        stderr.write_line(str(number))
    wait_for(read_more)
    read_more()
    kept = list(map(int, read.split()))
    assert kept[:MOST_WAITING_LINES] == list(range(MOST_WAITING_LINES))
    assert len(kept) <= MOST_WAITING_LINES + 1  # the thread holds the one that it is trying to write
    assert stderr.dropped.collect()[0].samples[0].value == written - len(kept)
    assert caplog.messages == [f"{written - len(kept)} log lines were dropped while stderr could not be written"]
    os.close(reader)
    os.close(writer)
