"""Waiting, resuming and telling, through real sockets."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.running import wait_for
from tests.support.script import TEXT, ask, call, cut_call, error_body, real_turn, say, sse, stream, think, unfinished
from tests.support.upstream import RESET, Upstream, plain

MIB = 1024 * 1024
BUSY = error_body("Overloaded.", "server_is_overloaded")


def test_an_upstream_that_restarts_is_waited_for(start_proxy):
    before = Upstream()
    before.will_send(stream(say()))
    proxy = start_proxy(upstream=before.url)
    proxy.turn()
    before.stop()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(proxy.turn)
        wait_for(lambda: "waiting" in proxy.log.lower())
        after = Upstream(port=before.port)
        after.will_send(good := stream(*real_turn()))
        assert waiting.result().bytes == sse(good)
    assert waiting.result().record["waited_for"] == "upstream_unreachable"
    after.stop()


@pytest.mark.parametrize("path", ["responses", "embeddings"])
def test_an_upstream_that_never_answered_fails_at_once_and_says_when_to_come_back(start_proxy, path):
    (gone := Upstream()).stop()
    answer = start_proxy(upstream=gone.url).send("POST", f"/v1/{path}", json={})
    assert answer.status == 502
    assert answer.headers["retry-after"] == "10"


def test_sigterm_ends_a_wait_with_upstreams_own_error(start_proxy, upstream):
    proxy = start_proxy()
    upstream.will_send(plain(BUSY, 503, [("retry-after", "60")]))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(proxy.turn)
        wait_for(lambda: "waiting" in proxy.log.lower())
        proxy.process.send_signal(signal.SIGTERM)
        assert waiting.result(10).json == BUSY


def test_a_reference_to_a_resumed_answer_names_the_whole_one_even_after_a_restart(start_proxy, upstream):
    proxy, first, second = start_proxy(), say(), say()
    upstream.will_send([*unfinished(think(), first), RESET], stream(think(), second), stream(say("Good.")))
    assert proxy.turn().response["output"][-1] == first
    proxy.kill()
    proxy.start()
    proxy.turn(ask(), {"type": "item_reference", "id": first["id"]}, ask("Thanks."))
    assert upstream.received[-1].json["input"][1]["id"] == second["id"]


def test_a_limit_that_lasts_is_a_400_without_streaming(proxy, upstream):
    upstream.answer = lambda received: stream(think(), cut_call(), cut_by="max_output_tokens")[-1]["response"]
    answer = proxy.turn(stream=False)
    assert answer.status == 400
    assert answer.told("dropped-calls") == "save_note"


def test_news_passes_after_the_ending_and_items_do_not(proxy, upstream):
    healthy = [*stream(*real_turn()), {"type": "response.rate_limits.updated", "rate_limits": []}]
    upstream.will_send([*healthy, *stream(call())])
    assert proxy.turn().bytes == sse(healthy)


def test_a_compaction_is_healed_and_its_reply_is_not_judged(proxy, upstream):
    compacted = {"object": "response.compaction", "output": [cut_call()]}
    upstream.will_send(plain(error_body("Bad.", "invalid_encrypted_content"), 400), compacted)
    assert proxy.send("POST", "/v1/responses/compact", json={"input": [ask(), think(), say()]}).json == compacted


@pytest.mark.parametrize("place", ["ocp-apim-subscription-key", "x-whatever-it-is-called", "cookie", "?key"])
def test_a_heal_is_remembered_for_its_own_tenant_alone(proxy, upstream, place):
    body = {"model": "m", "stream": True, "input": [ask(), think(), say(), ask()]}

    def first_sent(key, number):
        headers = {"x-request-id": str(number), "x-stainless-retry-count": str(number)}
        path, headers = (f"{place}={key}", headers) if place[0] == "?" else ("", headers | {place: key})
        before = len(upstream.received)
        upstream.will_send(stream(say()))
        proxy.send("POST", f"/v1/responses{path}", json=body, headers=headers)
        return upstream.received[before].json

    upstream.will_send(plain(error_body("Bad.", "invalid_encrypted_content"), 400))
    first_sent("one", 1)
    assert first_sent("two", 2) == body
    assert first_sent("one", 3) != body


def test_a_stalled_upload_keeps_no_room_and_times_out(start_proxy, upstream):
    proxy = start_proxy(max_buffered_bytes=8 * MIB, idle_seconds=3)
    upstream.will_send(stream(say()))
    with socket.create_connection(("127.0.0.1", proxy.port)) as stalled:
        stalled.sendall(b"POST /v1/responses HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n{" % (7 * MIB))
        assert proxy.turn(ask("x" * 2 * MIB)).text == TEXT
        assert stalled.recv(12) == b"HTTP/1.1 408"
