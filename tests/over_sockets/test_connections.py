"""The upgrade, closes, limits and shutdown."""

import itertools
import json
import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.running import COUNTING, RunningProxy, count_in, wait_for
from tests.support.script import TEXT, ask, call, preamble, request, say, stream, unfinished
from tests.support.socket_client import SocketClient, denial
from tests.support.socket_upstream import Close
from tests.support.upstream import HANG, RESET, Upstream, plain

MIB = 1024 * 1024
WITH_A_BUG = """
import proxy.cli.main, proxy.turn.turn
proxy.turn.turn.Turn.next_verdict = None
proxy.cli.main.main(["serve"])
"""


def test_end_to_end_headers_pass_both_ways(proxy, upstream):
    upstream.handshake_headers = [("x-models-etag", "7")]
    with SocketClient(
        proxy,
        "/v1/responses?model=a%2Fb",
        {"session_id": "s", "x-turnguard-label": "x" * 20_000},
        user_agent_header="codex",
    ) as client:
        assert client.socket.response.headers["x-models-etag"] == "7"
    (handshake,) = upstream.handshakes
    passed = [
        handshake.headers.get(name) for name in ("authorization", "session_id", "user-agent", "x-turnguard-record")
    ]
    assert handshake.path == "/api/v1/responses?model=a%2Fb"
    assert passed == [f"Bearer {proxy.key}", "s", "codex", None]


@pytest.mark.parametrize(("status", "seen"), [(401, 401), (403, 403), (429, 429), (400, 426), (404, 426), (307, 426)])
def test_a_refused_upgrade(proxy, upstream, status, seen):
    upstream.refuse_upgrade, upstream.handshake_headers = status, [("location", "/api/v1/elsewhere")]
    got, body = denial(proxy)
    assert got == seen
    assert (b"The upgrade is refused." in body) == (seen == status)
    assert len(upstream.handshakes) == 1


def test_an_upstream_with_no_websocket_gives_426(start_proxy):
    http_only = Upstream()
    http_only.will_send(plain({}))
    assert denial(start_proxy(upstream=http_only.url))[0] == 426
    http_only.close()


def test_a_foreign_page_gets_no_socket(proxy, upstream):
    assert denial(proxy, headers={"authorization": ""}, origin="https://example.org")[0] == 403
    assert upstream.handshakes == []


def test_other_paths_are_tunnelled_and_counted(proxy, upstream):
    with SocketClient(proxy, "/v1/realtime") as client:
        for frame in ('{"type":"response.create"}', b"\xff" * 3 * MIB):
            client.socket.send(frame)
            assert client.socket.recv(20) == frame
        upstream.close_sockets(4000)
        assert client.close_code() == 4000
    assert 'unguarded_requests_total{kind="tunnel"} 1' in proxy.client.get("/_turnguard/metrics").text


@pytest.mark.parametrize(("close", "code"), [(Close(1001), 1001), (RESET, 1011)])
def test_a_close_between_turns_is_mirrored_behind_the_turn(client, upstream, close, code):
    upstream.will_send([*stream(say()), close])
    assert client.turn().text == TEXT
    assert client.close_code() == code


def test_a_client_that_closes_ends_its_turns_and_upstreams_socket(proxy, upstream):
    upstream.will_send([*unfinished(preamble(), call()), HANG])
    with SocketClient(proxy, headers={"x-turnguard-label": "leaves"}) as client:
        client.create()
        client.create()
        client.read(until=["response.output_item.done"])
        client.socket.close(4002)
    wait_for(lambda: 4002 in upstream.close_codes)
    reasons = [record["finish_reason"] for record in proxy.records() if record["label"] == "leaves"]
    assert reasons == ["client_closed"] * 2
    assert len(upstream.creates) == 1


def test_a_failure_of_the_proxy_closes_both_sockets(upstream, tmp_path):
    proxy = RunningProxy(tmp_path, upstream.url, launcher=[sys.executable, "-c", WITH_A_BUG])
    try:
        with SocketClient(proxy) as client:
            client.create()
            assert client.close_code() == 1011
        wait_for(lambda: 1011 in upstream.close_codes)
    finally:
        proxy.kill()


def test_pings_are_answered_while_a_turn_is_held(client, upstream):
    upstream.will_send([*unfinished(call()), HANG])
    client.create()
    client.create()
    assert client.socket.ping().wait(20)


def test_frames_past_their_limits(start_proxy, upstream):
    proxy = start_proxy(max_body_bytes=MIB, max_held_bytes=MIB)
    upstream.will_send([*stream()[:2], "x" * 2 * MIB], stream(say()), [Close(1009)])
    with SocketClient(proxy) as client:
        answer = client.turn()
        assert answer.failure[0] == 502
        assert b"MAX_HELD_BYTES" in answer.raw
        assert client.turn().text == TEXT
        client.create()
        assert client.close_code() == 1009
    assert proxy.records()[0]["finish_reason"] == "stream_cut"
    with SocketClient(proxy) as client:
        client.create(ask("x" * MIB))
        assert client.close_code() == 1009
        assert len(upstream.creates) == 3


def test_a_create_past_its_profiles_limit_gets_413_and_the_socket_goes_on(start_proxy, upstream):
    proxy = start_proxy(profiles__small__max_body_bytes=10_000)
    upstream.will_send(stream(say()))
    with SocketClient(proxy, "/profiles/small/v1/responses") as client:
        assert client.turn(ask("x" * 10_000)).failure == (413, "request_too_large")
        assert client.turn().text == TEXT
    assert len(upstream.creates) == 1


def test_sockets_count_towards_the_memory_of_all_turns(start_proxy, upstream):
    proxy, large, finish = start_proxy(max_buffered_bytes=3 * MIB), ask("x" * 2 * MIB), threading.Event()
    upstream.answer = lambda body: [*([finish] if len(upstream.creates) == 1 else []), *stream(say())]
    with SocketClient(proxy) as first, SocketClient(proxy) as second:
        first.create(large)
        wait_for(lambda: upstream.creates)
        assert second.turn(large).failure == (503, "proxy_busy")
        assert second.turn().text == TEXT
        finish.set()
        assert first.read().text == TEXT
        assert second.turn(large).text == TEXT


@pytest.mark.slow
def test_idle_sockets_hold_no_conversation(start_proxy, upstream):
    proxy = start_proxy(environment={"MALLOC_MMAP_THRESHOLD_": 65536})
    upstream.answer = lambda body: upstream.received.clear() or upstream.histories.clear() or stream(say())
    process, clients, memory = psutil.Process(proxy.process.pid), [], []
    for _ in range(12):
        clients.append(SocketClient(proxy))
        assert clients[-1].turn(ask("x" * 4 * MIB)).text == TEXT
        memory.append(process.memory_info().rss)
    assert memory[-1] - memory[1] < 20 * MIB
    for client in clients:
        client.socket.close()


def test_a_client_that_stops_reading_holds_up_only_its_own_upstream(proxy, upstream):
    opening, sent = unfinished(say()), []
    delta = json.dumps(opening[-1] | {"delta": "word " * 4000})
    flood = (sent.append(1) or frame for frame in itertools.repeat(delta, 5000))
    upstream.will_send(itertools.chain(opening, flood), stream(say()))
    with SocketClient(proxy, max_queue=1) as deaf, SocketClient(proxy) as other:
        deaf.create()
        wait_for(lambda: (before := len(sent)) and not time.sleep(0.4) and before == len(sent))
        assert len(sent) < 2500
        assert other.turn().text == TEXT
    wait_for(lambda: not upstream.open_sockets)


def test_sigterm_closes_idle_sockets_and_lets_turns_end(start_proxy, upstream):
    proxy, events, signalled = start_proxy(shutdown_grace_seconds=2), stream(say(), call()), threading.Event()
    upstream.will_send([*events[:-1], signalled, events[-1]], [*unfinished(preamble(), call()), HANG])
    with (
        SocketClient(proxy) as idle,
        SocketClient(proxy) as quick,
        SocketClient(proxy) as slow,
        SocketClient(proxy, "/realtime") as tunnel,
    ):
        for client in (quick, slow):
            client.create()
            client.read(until=["response.output_item.done"])
        proxy.process.send_signal(signal.SIGTERM)
        assert idle.close_code() == 1012
        signalled.set()
        assert quick.read().events[-1] == events[-1]
        assert quick.close_code() == 1012
        assert slow.read().failure[0] == 502
        assert slow.close_code() == 1012
        assert tunnel.close_code() == 1012
    assert proxy.process.wait(20) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_frames_that_arrive_together_stay_within_the_memory_of_all_turns(start_proxy, upstream):
    proxy = start_proxy(max_buffered_bytes=16 * MIB)
    upstream.answer = lambda body: upstream.received.clear() or upstream.histories.clear() or stream(say())
    frame = json.dumps({"type": "response.create", **request(ask("x" * 4 * MIB))}).encode()
    halves_sent = threading.Barrier(40)

    def in_two_halves():
        yield frame[:-1]
        with suppress(threading.BrokenBarrierError):  # it is broken if the proxy has stopped reading some
            halves_sent.wait(1)
        yield frame[-1:]

    def take_a_turn(_):
        with SocketClient(proxy) as client:
            client.socket.send(in_two_halves(), text=True)
            return client.read().types[-1]

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{proxy.process.pid}/status").read_text())[1]) * 1024

    before = peak()
    with ThreadPoolExecutor(40) as pool:
        assert "response.completed" in set(pool.map(take_a_turn, range(40)))
    assert peak() - before < 100 * MIB


@pytest.mark.slow
def test_nothing_of_a_closed_socket_is_kept(start_proxy, upstream):
    proxy = start_proxy(launcher=COUNTING)
    upstream.will_send([*unfinished(preamble(), call()), Close(1011)], stream(call()), [*unfinished(call()), HANG])
    with SocketClient(proxy) as client:
        client.turn(store=False)
        client.create()
        wait_for(lambda: len(upstream.creates) == 3)
        assert count_in(proxy, "requests") == 1
    wait_for(lambda: count_in(proxy, "requests") == 0)
