import json

import pytest

from tests.capture.conftest import entries_of
from tests.support.running import KEY, wait_for
from tests.support.script import ask, call, error_body, real_turn, request, stream, unfinished
from tests.support.socket_client import SocketClient
from tests.support.socket_upstream import SocketUpstream, error_frame
from tests.support.upstream import plain


def capture_of(folder, turn_id):
    path = folder / f"{turn_id}.har"
    wait_for(path.exists)
    return path


def bodies_in(path):
    return [json.loads(entry["request"]["postData"]["text"]) for entry in entries_of(path)]


def test_only_a_problem_turn_is_captured_with_all_that_was_sent(start_proxy, upstream, tmp_path):
    proxy = start_proxy(capture=tmp_path)
    upstream.will_send(stream(*real_turn()), unfinished(*real_turn()[:1], call()), stream(*real_turn()))
    proxy.turn()
    history = [ask(), call(), ask()]
    path = capture_of(tmp_path, proxy.turn(*history).told("id"))
    assert bodies_in(path) == [request(*history), *(received.json for received in upstream.received[1:])]
    assert list(tmp_path.iterdir()) == [path]


def test_show_has_the_repair_and_upstreams_error_but_not_the_key(start_proxy, upstream, tmp_path):
    proxy = start_proxy(capture=tmp_path)
    upstream.will_send(plain(error_body(f"The key {KEY} is wrong.", "invalid_api_key"), 401))
    answer = proxy.turn(ask(), call(), ask())
    capture_of(tmp_path, answer.told("id"))
    shown = wait_for(lambda: proxy.command("show", answer.told("id")).stdout)
    assert '+ input[2]: {"type":"function_call_output"' in shown
    assert "401: The key [blanked] is wrong." in shown


@pytest.mark.parametrize("mode", ["guard", "observe"])
def test_a_turn_on_a_socket_is_captured(start_proxy, tmp_path, mode):
    upstream = SocketUpstream()
    upstream.will_send([error_frame(f"The key {KEY} is wrong.", "invalid_api_key", 401)])
    with SocketClient(start_proxy(upstream=upstream.url, capture=tmp_path, mode=mode)) as client:
        path = capture_of(tmp_path, client.turn().record["id"])
    upstream.close()
    assert [body["type"] for body in bodies_in(path)] == ["response.create"] * 2
    assert "The key [blanked] is wrong." in entries_of(path)[1]["response"]["content"]["text"]
