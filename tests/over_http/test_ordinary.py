"""Ordinary clients, upstreams and hosts, none of which may do worse with the proxy than without."""

import json
import signal
import socket
import socketserver
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from proxy.upstream.endpoint import Endpoint
from tests.support.running import wait_for
from tests.support.script import LEAK, TEXT, ask, call, preamble, request, say, sse, stream, unfinished, whole
from tests.support.upstream import HANG, RESET, Reply

MIB = 1024 * 1024


@pytest.fixture
def raw_upstream():
    """Starts a server that hands each connection, once it has a request's head, to a function."""
    servers = []

    def start(serve):
        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                while self.rfile.readline().strip():
                    pass
                serve(self.request)

        servers.append(server := socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{server.server_address[1]}/v1"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("apart", [False, True])
def test_an_offer_of_h2c_is_ignored_on_every_request_of_a_connection(proxy, upstream, chunked, apart):
    body = json.dumps(request(stream=False)).encode()
    framing = b"transfer-encoding: chunked" if chunked else b"content-length: %d" % len(body)
    framed = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body) if chunked else body
    offer = b"connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAEAAEAA\r\n"
    with socket.create_connection(("127.0.0.1", proxy.port), 20) as connection:
        for extra in (b"", offer, offer):
            upstream.will_send(reply := whole(say()))
            head = b"POST /v1/responses HTTP/1.1\r\nhost: x\r\n%s%s\r\n\r\n" % (extra, framing)
            for piece in (head[:-1], head[-1:], framed) if apart else (head + framed,):
                connection.sendall(piece)
                proxy.client.get("/_turnguard/health")  # so that the pieces are read apart
            got = b""
            while not got.endswith(json.dumps(reply).encode()):
                got += connection.recv(65536)
    assert [(each.body, each.header("http2-settings")) for each in upstream.received] == [(body, [])] * 3


def test_the_proxys_comments_make_no_empty_event(proxy, upstream):
    heard = threading.Event()
    upstream.will_send([0.1, b": ping\n", b"\n", heard, *stream(say())])
    raw = proxy.turn(headers={"x-stainless-read-timeout": "0.1"}, on_data=lambda raw: heard.set()).raw
    assert raw.startswith(b": keep-alive\n: ping\n\n")
    assert b"}\nevent: response.completed" in raw


def test_a_trailing_slash_is_guarded(proxy, upstream):
    upstream.will_send(stream(say(LEAK)), stream(say()))
    assert proxy.send("POST", "/v1/responses/", json=request()).text == TEXT


def test_a_reason_phrase_need_not_be_utf8(start_proxy, raw_upstream):
    reply = b"HTTP/1.1 400 Requ\xeate\r\nx-note: caf\xe9\r\ncontent-length: 2\r\n\r\n{}"
    answer = start_proxy(upstream=raw_upstream(lambda connection: connection.sendall(reply))).send("GET", "/v1/models")
    assert answer.status == 400
    assert answer.raw == b"{}"
    assert dict(answer.headers.raw)[b"x-note"] == b"caf\xe9"


@pytest.mark.parametrize(
    ("pack", "headers"),
    [
        (lambda body: b"\xef\xbb\xbf" + body, {}),
        (lambda body: body.replace(b"{", b'{"temperature":NaN,', 1), {}),
        (zlib.compress, {"content-encoding": "deflate"}),
    ],
    ids=["bom", "nan", "deflate"],
)
def test_an_unusual_request_is_read(proxy, upstream, pack, headers):
    upstream.will_send(stream(say()))
    answer = proxy.send("POST", "/v1/responses", content=pack(json.dumps(request(call())).encode()), headers=headers)
    assert answer.text == TEXT
    assert answer.told("repairs") == "orphan_call=1"


def test_a_request_that_cannot_be_read_is_taken_to_have_effects(proxy, upstream):
    upstream.will_send(unfinished(call()), stream(call()))
    answer = proxy.send("POST", "/v1/responses", content=b"\x1b\x00", headers={"content-encoding": "br"})
    assert answer.record["not_retried"] == "effects"
    assert len(upstream.received) == 1


def test_only_comments_and_the_done_marker_follow_the_ending(proxy, upstream):
    good, late = stream(say()), unfinished(call())[2:]
    upstream.will_send([sse([*good, *late, b": bye\n\n"]), 0.05, *late, good[-1], b"data: [DONE]\n"])
    assert proxy.turn().bytes == sse(good) + b": bye\n\ndata: [DONE]\n"


@pytest.mark.parametrize(
    ("path", "fields", "status", "requests"),
    [
        ("responses", {}, 200, 2),
        ("responses", {"stream": True, "tools": [{"type": "code_interpreter"}]}, 200, 2),
        ("responses", {"tools": [{"type": "code_interpreter"}]}, 502, 1),
        ("responses", {"conversation": "c"}, 502, 1),
        ("embeddings", {}, 502, 1),
    ],
)
def test_a_dead_pooled_connection_costs_nothing_if_the_request_can_be_repeated(
    start_proxy, upstream, path, fields, status, requests
):
    proxy = start_proxy(max_retries=0)
    upstream.will_send(whole(say()), Reply([RESET], status=None), whole(say()))
    proxy.turn(stream=False)
    answer = proxy.send("POST", f"/v1/{path}", json=request(stream=False) | fields)
    assert answer.status == status
    assert len(upstream.received) - 1 == requests


def test_a_dead_pooled_connection_does_not_repeat_a_turn_whose_chain_has_a_hosted_mcp_tool(start_proxy, upstream):
    proxy = start_proxy(max_retries=0)
    upstream.will_send(whole(say()), Reply([RESET], status=None), whole(say()))
    parent = proxy.turn(stream=False, input=[{"type": "additional_tools", "tools": [{"type": "mcp"}]}, ask()])
    proxy.turn(stream=False, previous_response_id=parent.json["id"])
    assert len(upstream.received) == 2


def test_a_new_connection_that_dies_spends_the_retry(start_proxy, upstream):
    upstream.will_send(Reply([RESET], status=None), stream(say()))
    assert start_proxy().turn().record["retried"] == ["stream_cut"]


def test_idle_connections_are_retired(start_proxy, upstream):
    proxy = start_proxy()
    upstream.will_send(stream(say()))
    proxy.turn()

    def to_upstream():
        connections = psutil.Process(proxy.process.pid).net_connections()
        return [each for each in connections if each.raddr and each.raddr.port == upstream.port]

    assert to_upstream()
    wait_for(lambda: not to_upstream(), 14)


@pytest.mark.parametrize("path", ["responses", "files"])
def test_a_refusal_that_comes_during_the_upload_is_passed_on(start_proxy, raw_upstream, path):
    requests = []

    def refuse(connection):
        requests.append(connection.sendall(b"HTTP/1.1 413 Large\r\nconnection: close\r\ncontent-length: 2\r\n\r\nno"))
        connection.shutdown(socket.SHUT_WR)
        with suppress(OSError):
            while connection.recv(MIB):  # as nginx does, so that a reset does not overtake its answer
                pass

    proxy, body = start_proxy(upstream=raw_upstream(refuse)), json.dumps(request(ask("x" * 2 * MIB)))
    answers = [proxy.send("POST", f"/v1/{path}", content=body) for _ in range(40)]
    assert [(each.status, each.raw) for each in answers] == [(413, b"no")] * 40
    assert len(requests) == 40


@pytest.mark.parametrize(
    ("base", "path", "query", "expected"),
    [
        ("/openai", "/openai/responses", "api-version=1", "/openai/responses"),
        ("/openai/v1", "/openai/deployments/d/responses", "api-version=1", "/openai/deployments/d/responses"),
        ("/gateway/openai/v1", "/openai/v1/responses", "", "/gateway/openai/v1/responses"),
        ("/v1", "/openai/responses", "api-version=1", "/openai/responses"),
        ("/v1", "/openai/responses", "", "/v1/openai/responses"),
        ("/openai/v1", "/responses", "", "/openai/v1/responses"),
    ],
)
def test_azures_prefix_is_not_doubled(base, path, query, expected):
    assert Endpoint(f"http://127.0.0.1{base}").url(path, query).partition("?")[0] == f"http://127.0.0.1{expected}"


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("POST", {"origin": "https://example.org", "authorization": "Bearer"}, 403),
        ("POST", {"origin": "http://example.org:8742", "host": "example.org:8742"}, 403),
        ("POST", {"origin": "https://example.org"}, 200),
        ("POST", {"origin": "https://example.org", "authorization": "", "api-key": "k"}, 200),
        ("POST", {"origin": "http://[::1]:3000", "authorization": ""}, 200),
        ("POST", {"origin": "vscode-webview://x", "authorization": ""}, 200),
        (
            "OPTIONS",
            {"origin": "https://example.org", "authorization": "", "access-control-request-method": "POST"},
            200,
        ),
    ],
)
def test_a_foreign_page_cannot_use_a_keyless_upstream(proxy, upstream, method, headers, status):
    upstream.will_send({})
    assert proxy.send(method, "/v1/embeddings", headers=headers).status == status
    assert len(upstream.received) == (status == 200)


def test_a_browser_at_the_root_is_sent_to_the_page(proxy, upstream):
    page = proxy.client.get("/", headers={"accept": "text/html"}, follow_redirects=True)
    assert page.url.path == "/_turnguard/"
    assert upstream.received == []


@pytest.fixture
def hangups_are_heard():
    """Under nohup the tests ignore SIGHUP, and a process that they start would inherit that."""
    before = signal.signal(signal.SIGHUP, lambda *_: None)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.usefixtures("hangups_are_heard")
def test_sighup_ends_open_turns_as_sigterm_does(start_proxy, upstream):
    proxy = start_proxy(shutdown_grace_seconds=0.1, launcher=["env"])  # a forked proxy would not see the fixture
    upstream.will_send([*unfinished(preamble(), call()), HANG])
    answer = proxy.turn(on_data=lambda raw: proxy.process.send_signal(signal.SIGHUP))
    assert answer.response["status"] == "failed"
    assert answer.record["dropped_calls"] == ["save_note"]
    assert proxy.process.wait(20) == 0


def test_a_retried_response_is_fetched_under_the_id_that_was_asked_for(proxy, upstream):
    second = stream(call())
    stored = json.dumps(second[-1]["response"]).encode()
    upstream.will_send(unfinished(preamble(), call()), second, Reply([stored[:12], 0.05, stored[12:]], headers=[]))
    shown = proxy.turn().response["id"]
    assert proxy.send("GET", f"/v1/responses/{shown}").json == second[-1]["response"] | {"id": shown}
    assert upstream.received[-1].target.endswith(second[-1]["response"]["id"])


def test_large_turns_wait_for_room_and_small_ones_do_not(start_proxy, upstream):
    proxy, large, finish = start_proxy(max_buffered_bytes=5 * MIB), ask("x" * 2 * MIB), threading.Event()
    upstream.answer = lambda received: [*([finish] if len(received.body) > MIB else []), *stream(say())]
    with ThreadPoolExecutor() as pool:
        open_turns = [pool.submit(proxy.turn, large) for _ in range(2)]
        wait_for(lambda: len(upstream.received) == 2)
        refused = proxy.turn(large)
        assert refused.status == 503
        assert refused.headers["retry-after"] == "1"
        assert proxy.turn().text == TEXT
        waiting = pool.submit(proxy.turn, large)
        finish.set()
        assert [each.result().text for each in (*open_turns, waiting)] == [TEXT] * 3
    assert proxy.record_of(refused)["error_code"] == "proxy_busy"
    assert proxy.turn(ask("x" * 6 * MIB)).text == TEXT


def test_held_responses_count_towards_the_memory_of_all_turns(start_proxy, upstream):
    proxy, growing = start_proxy(max_buffered_bytes=3 * MIB), unfinished(call("x" * 2 * MIB), piece=50_000)
    upstream.will_send([HANG], [*growing, HANG])
    body = json.dumps(request(ask("x" * 2 * MIB))).encode()
    with socket.create_connection(("127.0.0.1", proxy.port)) as first:
        first.sendall(b"POST /responses HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
        wait_for(lambda: upstream.received)
        assert "MAX_BUFFERED_BYTES" in proxy.turn().response["error"]["message"]


def test_observing_changes_neither_body(start_proxy, upstream):
    proxy, body = start_proxy(mode="observe"), json.dumps(request(call() | {"type": "custom_tool_call"})).encode()
    leak, cut = sse([*stream(say(LEAK)), b"data: late\n\nrest"]), sse(unfinished(call()))[:-9]
    upstream.will_send([leak[at : at + 99] for at in range(0, len(leak), 99)], [cut, RESET])
    answers = [proxy.send("POST", "/v1/responses", content=body) for _ in range(2)]
    assert [(each.raw, each.dropped) for each in answers] == [(leak, False), (cut, True)]
    assert [each.body for each in upstream.received] == [body] * 2
    assert [proxy.record_of(each)["would"] for each in answers] == [["orphan_call", "retry"]] * 2


def test_half_a_line_before_a_cut_does_not_garble_the_failure(proxy, upstream):
    upstream.will_send(*[[*stream()[:2], b"event: response.outp"]] * 2)
    assert b"response.outp" not in proxy.turn().raw


def test_what_came_in_one_read_with_a_cut_is_not_lost(start_proxy, raw_upstream):
    sent = sse(stream(say(), call()))
    reply = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(sent), sent)
    proxy = start_proxy(upstream=raw_upstream(lambda connection: connection.sendall(reply)))
    answers = [proxy.send("GET", "/v1/responses/r") for _ in range(5)]
    assert [(each.raw, each.dropped) for each in answers] == [(sent, True)] * 5
