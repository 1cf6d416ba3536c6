"""Peers that never stop, or never read. The proxy runs under a memory cap that any of them would pass unchecked."""

import gzip
import itertools
import json
import resource
import socket
import sys
import time

import psutil
import pytest

from proxy.upstream.encodings import zstd
from tests.support.running import wait_for
from tests.support.script import TEXT, ask, call, request, say, sse, stream, think, unfinished
from tests.support.upstream import RESET, Reply

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")

MIB = 1024 * 1024
JSON = [("content-type", "application/json")]


def endless(head, unit, headers=None):
    """Endless to a proxy that keeps its limits; bounded in case it does not."""
    block = unit * (MIB // 16 // len(unit))
    steps = itertools.chain([sse(head)], itertools.repeat(block, 16 * 1024))
    return Reply(steps, headers=headers or [("content-type", "text/event-stream")])


def bomb(encoding):
    """A gibibyte."""
    return {"gzip": gzip.compress, "zstd": zstd.compress}[encoding](b" " * (16 * MIB)) * 64


@pytest.fixture
def proxy(start_proxy):
    running = start_proxy(max_held_bytes=2 * MIB, max_retries=0, environment={"MALLOC_ARENA_MAX": 1})
    cap = psutil.Process(running.process.pid).memory_info().data + 150 * MIB
    resource.prlimit(running.process.pid, resource.RLIMIT_DATA, (cap, cap))
    return running


def delta_of(events):
    return sse([next(event for event in events if "delta" in event) | {"delta": "word " * 400}])


@pytest.mark.parametrize(
    "reply",
    [
        lambda: endless([*stream()[:2], b"data: "], b"x"),
        lambda: endless([b'{"output":"'], b"x", JSON),
        lambda: endless(events := unfinished(call()), delta_of(events)),
        lambda: endless(events := unfinished(say()), delta_of(events)),
        lambda: Reply([bomb("gzip")], headers=[*JSON, ("content-encoding", "gzip")]),
        lambda: Reply([bomb("zstd")], headers=[("content-encoding", "zstd")]),
    ],
    ids=["line", "body", "call", "text", "gzip-bomb", "zstd-bomb"],
)
def test_an_upstream_that_never_stops_gets_a_clear_failure(proxy, upstream, reply):
    upstream.will_send(reply(), stream(say()))
    assert b"MAX_HELD_BYTES" in proxy.turn().raw[-2000:]
    assert proxy.turn().text == TEXT


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_a_request_that_is_a_bomb_gets_413(proxy, upstream, encoding):
    answer = proxy.send("POST", "/v1/responses", content=bomb(encoding), headers={"content-encoding": encoding})
    assert answer.status == 413
    assert upstream.received == []


def test_large_bodies_do_not_pile_up_behind_broken_turns(proxy, upstream):
    upstream.answer, upstream.histories = (
        lambda received: upstream.received.clear() or [*unfinished(call()), RESET],
        None,
    )
    assert [proxy.turn(ask("x" * 8 * MIB)).told("finish-reason") for _ in range(30)] == ["stream_cut"] * 30


@pytest.mark.parametrize("path", ["responses", "files"])
def test_a_client_that_never_reads_holds_up_only_its_own_upstream(proxy, upstream, path):
    flood, sent = endless(events := unfinished(think()), delta_of(events)), []
    flood.steps = (sent.append(len(step)) or step for step in flood.steps)
    upstream.will_send(flood, stream(say()))
    body = json.dumps(request()).encode()
    with socket.create_connection(("127.0.0.1", proxy.port)) as deaf:
        deaf.sendall(
            b"POST /v1/%s HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%s" % (path.encode(), len(body), body)
        )
        wait_for(lambda: (before := len(sent)) and not time.sleep(0.4) and before == len(sent))
        assert sum(sent) < 64 * MIB
        assert proxy.turn().text == TEXT
    assert upstream.received[0].hung_up.wait(10)


def test_running_out_of_file_descriptors_is_survived(proxy, upstream):
    process = psutil.Process(proxy.process.pid)
    limit = process.num_fds() + 10
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (limit, limit))
    crowd = [socket.create_connection(("127.0.0.1", proxy.port)) for _ in range(40)]
    wait_for(lambda: process.num_fds() == limit)
    answer = proxy.turn()  # on the connection that it already has
    assert answer.status == 502
    assert "Too many open files" in answer.json["error"]["message"]
    for connection in crowd:
        connection.close()
    wait_for(lambda: process.num_fds() < limit - 5)
    upstream.will_send(stream(say()))
    assert proxy.turn().text == TEXT
    assert len(proxy.records()) == 2
