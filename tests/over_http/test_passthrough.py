import gzip
import http.client
import json
import socket
import threading

import pytest

from proxy.upstream.encodings import zstd
from tests.support.running import wait_for
from tests.support.script import ask, call, error_body, request, say, sse, stream, think, unfinished, whole
from tests.support.upstream import HANG, RESET, Reply, plain

PACKERS = {"gzip": gzip.compress, "zstd": zstd.compress}


def raw_request(proxy, method, target, headers=(), body=b""):
    """Without an HTTP client's tidying of the target and the headers."""
    connection = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=10)
    connection.putrequest(method, target, skip_accept_encoding=True)
    for name, value in [*headers, ("content-length", len(body))]:
        connection.putheader(name, value)
    connection.endheaders(body)
    return connection


def test_a_healthy_stream_passes_byte_for_byte(proxy, upstream):
    sent = sse(stream(think(), say("Grüße \u2028 \ud83d " * 9), call())) + b"data: [DONE]\n\n"
    upstream.will_send([sent[at : at + 53] for at in range(0, len(sent), 53)])
    assert proxy.turn().bytes == sent


def test_a_last_event_without_its_blank_line_still_ends_the_stream(proxy, upstream):
    sent = sse(stream(call()))[:-1]
    upstream.will_send([sent])
    answer = proxy.turn()
    assert answer.raw.endswith(sent[-300:])
    assert answer.told("finish-reason") == "tool_calls"


def test_a_reset_right_after_the_terminal_event_loses_nothing(proxy, upstream):
    events = stream(say(), call())
    upstream.will_send([*events, RESET])
    answer = proxy.turn()
    assert answer.bytes == sse(events)
    assert answer.dropped is False


def test_target_headers_and_body_reach_upstream_as_they_came(proxy, upstream):
    body, reply = b'{ "input" : "caf\\u00e9", "n":1.50 }', json.dumps(whole(say()), indent=1).encode()
    upstream.will_send(plain(reply, headers=[("set-cookie", "a=1"), ("set-cookie", "b=2"), ("x-big", "x" * 20_000)]))
    headers = [("session_id", "s"), ("x-tag", "one"), ("x-tag", "twö".encode()), ("accept-encoding", "br")]
    hop_by_hop = [("connection", "keep-alive"), ("connection", "x-hop"), ("x-hop", "1"), ("x-turnguard-hold", "head")]
    response = raw_request(proxy, "POST", "/v1/a%2Fb/responses?q=%7e{x}&q=", headers + hop_by_hop, body).getresponse()
    (received,) = upstream.received
    assert received.target == "/api/v1/a%2Fb/responses?q=%7e{x}&q="
    assert received.body == body
    assert sorted(received.headers) == [
        ("accept-encoding", "identity"),
        ("content-length", str(len(body))),
        ("host", f"127.0.0.1:{upstream.port}"),
        ("session_id", "s"),
        ("x-tag", "one"),
        ("x-tag", "twö"),
    ]
    assert response.read() == reply
    assert response.headers.get_all("set-cookie") == ["a=1", "b=2"]


@pytest.mark.parametrize(
    ("target", "forwarded"),
    [
        ("/v1/models", "/models"),
        ("/docs", "/docs"),
        ("/v1beta/x", "/v1beta/x"),
        ("//a@b/%0A", "//a@b/%0A"),
        ("/v1", ""),
    ],
)
def test_other_routes_go_to_upstream_and_nowhere_else(proxy, upstream, target, forwarded):
    upstream.will_send(Reply([b"\x00\xff"], 302, [("location", "/elsewhere")]))
    response = raw_request(proxy, "GET", target, [("accept-encoding", "br, gzip;q=0.5")]).getresponse()
    (received,) = upstream.received
    assert response.status == 302
    assert response.read() == b"\x00\xff"
    assert received.target == "/api/v1" + forwarded
    assert received.header("accept-encoding") == ["gzip;q=0.5"]


@pytest.mark.parametrize("target", ["/v1/../x", "/v1/%2e%2E/x", "/v1/a/.", "/v1/..%2Fx", "*"])
def test_a_path_that_could_climb_is_refused(proxy, upstream, target):
    assert raw_request(proxy, "OPTIONS", target).getresponse().status == 400
    assert upstream.received == []


def test_other_routes_stream_both_ways(proxy, upstream):
    client_has_first = threading.Event()
    upstream.will_send(Reply([b"first", client_has_first, b"second"], headers=[]))
    upload = iter([b"x" * 300_000, b"y"])
    answer = proxy.send("POST", "/v1/files", lambda raw: client_has_first.set(), content=upload)
    assert answer.raw == b"firstsecond"
    assert upstream.received[0].body == b"x" * 300_000 + b"y"
    assert upstream.received[0].header("authorization") == [f"Bearer {proxy.key}"]


def test_a_cut_in_a_relayed_reply_is_a_cut_for_the_client(proxy, upstream):
    upstream.will_send(Reply([b"half", RESET], headers=[]))
    answer = proxy.send("GET", "/v1/files/f/content")
    assert answer.raw == b"half"
    assert answer.dropped


def test_a_background_stream_is_untouched(proxy, upstream):
    upstream.will_send(events := unfinished(call()))
    answer = proxy.turn(background=True)
    assert answer.raw == sse(events)
    assert proxy.record_of(answer)["finish_reason"] == "background"


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_compressed_body_goes_as_it_came_unless_it_is_repaired(proxy, upstream, encoding):
    healthy, wedged = (PACKERS[encoding](json.dumps(request(item)).encode()) for item in (ask(), call()))
    upstream.will_send(stream(say()), stream(say()), plain(b"no", 400))
    for body in (healthy, wedged, healthy[:-9]):
        proxy.send("POST", "/v1/responses", content=body, headers={"content-encoding": encoding})
    first, second, corrupt = upstream.received
    assert first.body == healthy
    assert first.header("content-encoding") == [encoding]
    assert corrupt.body == healthy[:-9]
    assert len(second.json["input"]) == 2
    assert second.header("content-encoding") == []


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_compressed_stream_is_guarded(proxy, upstream, encoding):
    good, headers = stream(call()), [("content-encoding", encoding)]
    for events in (unfinished(call()), good):
        upstream.will_send(Reply([PACKERS[encoding](sse([event])) for event in events], headers=headers))
    answer = proxy.turn()
    assert answer.bytes == sse(good)
    assert answer.headers.get("content-encoding") is None


@pytest.mark.parametrize(
    "reply",
    [
        Reply([b"<html>"], headers=[("content-type", "text/html")]),
        plain(b"\x1b\x00", headers=[("content-encoding", "br")]),
    ],
)
def test_a_reply_that_is_not_understood_is_forwarded(proxy, upstream, reply):
    upstream.will_send(reply)
    answer = proxy.turn()
    assert answer.status == 200
    assert answer.raw == reply.steps[0]


def test_an_http_error_passes_once_and_unchanged(proxy, upstream):
    for code, advice in (("insufficient_quota", "false"), ("rate_limit_exceeded", None)):
        upstream.will_send(plain(error_body("No.", code), 429, [("retry-after", "300")]))
        answer = proxy.turn()
        assert answer.status == 429
        assert answer.json == error_body("No.", code)
        assert answer.headers["retry-after"] == "300"
        assert answer.headers.get("x-should-retry") == advice
        assert proxy.record_of(answer)["error_code"] == code
    assert len(upstream.received) == 2


def test_a_spent_quota_is_not_to_be_retried_on_other_routes_either(proxy, upstream):
    upstream.will_send(plain(body := error_body("No.", "insufficient_quota"), 429))
    answer = proxy.send("POST", "/v1/embeddings", json={})
    assert answer.json == body
    assert answer.headers["x-should-retry"] == "false"


def test_no_depth_of_nesting_breaks_a_turn(proxy, upstream):
    upstream.answer, upstream.histories = lambda received: plain(b"no", 418), None
    for depth in range(900, 1010, 3):
        nested = "[" * depth + "]" * depth
        for item in (f'"tools":{nested}', f'"other":{nested}'):
            body = f'{{"input":[{{"type":"custom_tool_call","call_id":"c",{item}}}]}}'
            assert proxy.send("POST", "/v1/responses", content=body).status == 418
    assert len(upstream.received) == 74


def test_a_body_past_the_limit_gets_413(start_proxy, upstream):
    proxy, body = start_proxy(max_body_bytes="10 kB"), json.dumps(request(ask("a" * 20_000))).encode()
    for options in (
        {"content": body},
        {"content": iter([body])},
        {"content": gzip.compress(body), "headers": {"content-encoding": "gzip"}},
    ):
        answer = proxy.send("POST", "/v1/responses", **options)
        assert answer.status == 413
        assert "MAX_BODY_BYTES" in answer.json["error"]["message"]
    assert upstream.received == []
    assert proxy.record_of(answer)["finish_reason"] == "refused"


@pytest.mark.parametrize("mode", ["guard", "observe"])
def test_an_unreachable_upstream_is_a_502_that_names_it(start_proxy, mode):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        proxy = start_proxy(upstream=f"http://{host}/v1?key=secret", mode=mode)
        answers = [proxy.turn(), proxy.send("GET", "/v1/models")]
    assert [(each.status, host in each.json["error"]["message"]) for each in answers] == [(502, True)] * 2
    assert "secret" not in proxy.log + str([each.json for each in answers])


def test_a_query_in_the_upstream_setting_fills_in_what_a_request_lacks(start_proxy, upstream):
    proxy = start_proxy(upstream=f"{upstream.url}/responses/?api-version=1")
    upstream.will_send({}, {})
    proxy.send("GET", "/v1/models?a=b")
    proxy.send("GET", "/v1/models?api-version=2")
    assert [each.target for each in upstream.received] == [
        "/api/v1/models?a=b&api-version=1",
        "/api/v1/models?api-version=2",
    ]


def test_a_websocket_upgrade_gets_426_if_sockets_are_off(start_proxy, upstream):
    proxy = start_proxy(websockets=False)
    response = raw_request(
        proxy, "GET", "/v1/responses", [("connection", "Upgrade"), ("upgrade", "WebSocket")]
    ).getresponse()
    assert response.status == 426
    assert upstream.received == []


@pytest.mark.parametrize(
    ("target", "reply", "has_begun"),
    [
        ("/v1/responses", Reply([HANG], status=None), False),
        ("/v1/responses", [*unfinished(call()), HANG], False),
        ("/v1/responses", [*unfinished(say()), HANG], True),
        ("/v1/chat/completions", [b"data: {}\n\n", HANG], True),
    ],
    ids=["before-headers", "held", "streaming", "relayed"],
)
def test_hanging_up_closes_upstream_and_retries_nothing(proxy, upstream, target, reply, has_begun):
    upstream.will_send(reply)
    connection = raw_request(proxy, "POST", target, body=json.dumps(request(model="gone")).encode())
    wait_for(lambda: upstream.received)
    if has_begun:
        connection.getresponse().close()
    connection.close()
    assert upstream.received[0].hung_up.wait(10)
    if target == "/v1/responses":
        assert proxy.records()[0]["model"] == "gone"
        assert proxy.records()[0]["finish_reason"] == "client_closed"
    assert len(upstream.received) == 1
