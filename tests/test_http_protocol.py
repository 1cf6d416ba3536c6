"""Whichever parser reads a request, the client is served."""

import json
import socket
from contextlib import suppress

import pytest

from tests.support.script import request, say, sse, stream
from tests.support.upstream import plain

HEALTH = b"GET /_turnguard/health HTTP/1.1\r\nhost: x\r\n\r\n"
OK = b'{"status":"ok"}'


@pytest.fixture(params=["first request", "after a plain request"])
def connection(proxy, request):
    with socket.create_connection(("127.0.0.1", proxy.port), 20) as connected:
        if request.param == "after a plain request":
            connected.sendall(HEALTH)
            read_until(connected, OK)
        yield connected


def read_until(connection, end, times=1):
    got = b""
    while got.count(end) < times:
        got += (piece := connection.recv(65536))
        assert piece, got
    return got


def test_a_client_of_http_1_0_gets_a_stream_without_chunks(connection, upstream):
    upstream.will_send(events := stream(say()))
    body = json.dumps(request()).encode()
    connection.sendall(b"POST /v1/responses HTTP/1.0\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
    assert connection.makefile("rb").read().endswith(sse(events[-1:]))


@pytest.mark.parametrize(("method", "target"), [("FROB", "/models"), ("GET", "/" + "a" * 9000)])
def test_an_odd_request_passes_as_it_came(connection, upstream, method, target):
    upstream.will_send(plain(b"[odd]"))
    connection.sendall(f"{method} /v1{target} HTTP/1.1\r\nhost: x\r\n\r\n".encode())
    read_until(connection, b"[odd]")
    assert upstream.received[0].method == method
    assert upstream.received[0].target == "/api/v1" + target


def test_pipelined_requests_are_all_answered(connection):
    connection.sendall(HEALTH * 3)
    assert read_until(connection, OK, times=3).count(b"HTTP/1.1 200") == 3


@pytest.mark.parametrize("before", [b"", HEALTH], ids=["alone", "pipelined"])
def test_an_endless_head_is_cut_off(connection, before):
    connection.sendall(before + b"GET /v1/models HTTP/1.1\r\nhost: x\r\nx-long: ")
    mebibytes = 0
    with suppress(ConnectionError):
        while mebibytes < 64:
            connection.sendall(b"a" * 2**20)
            mebibytes += 1
    assert mebibytes < 64
