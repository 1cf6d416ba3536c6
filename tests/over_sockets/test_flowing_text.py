"""Whatever happens while tokens come one by one."""

import time

import pytest

from tests.support.script import LEAK, TEXT, paced, preamble, real_turn, say, stream, think, unfinished
from tests.support.socket_client import SocketClient
from tests.support.socket_upstream import Close
from tests.support.upstream import HANG, RESET

SAID = f"{TEXT} " * 2


def test_deltas_keep_their_place_among_other_frames(client, upstream):
    events = stream(think(), say(SAID * 2))
    events[30:30] = [{"type": "rate_limits.updated"}]
    upstream.will_send([step for at in range(0, len(events), 3) for step in (0.003, *events[at : at + 3])])
    assert client.turn().events == events


@pytest.mark.parametrize(("fault", "reason"), [(HANG, "stalled"), (RESET, "stream_cut"), (Close(1011), "stream_cut")])
def test_a_preamble_that_breaks_off_is_closed_with_all_that_has_left(start_proxy, upstream, fault, reason):
    broken, healthy = unfinished(think(), preamble(SAID)), real_turn()
    upstream.will_send([*paced(broken), fault], stream(*healthy))
    with SocketClient(start_proxy(idle_seconds=0.5)) as client:
        answer = client.turn()
    _, closed, *rest = answer.response["output"]
    spoken = "".join(event["delta"] for event in broken if event["type"] == "response.output_text.delta")
    assert closed["content"][0]["text"] == spoken
    assert rest == healthy
    assert answer.record["retried"] == [reason]


def test_a_late_leak_is_caught(client, upstream):
    events = stream(say(f"{SAID}{LEAK}"), piece=2)
    upstream.will_send([*paced(events[:40]), *events[40:]], stream(*real_turn()))
    answer = client.turn()
    assert answer.response["output"][0]["content"][0]["text"] == SAID
    assert answer.record["retried"] == ["scaffolding_leak"]


def test_a_slow_client_is_not_taken_for_a_silent_upstream(start_proxy, upstream):
    events = stream(say("Water them. " * 80), piece=12)
    padded = [event | {"obfuscation": "x" * 400_000} for event in events[20:70]]
    upstream.will_send([*paced(events[:20]), *paced(padded), *events[70:]])
    with SocketClient(start_proxy(idle_seconds=0.5), max_queue=1) as client:
        client.create()
        time.sleep(2)
        assert client.read().record["finish_reason"] == "stop"
