"""Whatever happens while tokens come one by one."""

import signal
import zlib

import pytest

from tests.support.script import LEAK, TEXT, paced, preamble, real_turn, say, sse, stream, think, unfinished
from tests.support.upstream import HANG, RESET, Reply

SAID = f"{TEXT} " * 2


def spoken_in(events):
    return "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")


@pytest.mark.parametrize("size", [97, 330])
def test_reads_that_end_anywhere_pass_byte_for_byte(proxy, upstream, size):
    data = sse(stream(think(), say(SAID)))
    upstream.will_send(paced(data[at : at + size] for at in range(0, len(data), size)))
    assert proxy.turn().bytes == data


def test_a_compressed_stream_passes(proxy, upstream):
    events, packer = stream(think(), say(SAID)), zlib.compressobj(wbits=31)
    pieces = [packer.compress(sse([event])) + packer.flush(zlib.Z_SYNC_FLUSH) for event in events] + [packer.flush()]
    upstream.will_send(
        Reply(paced(pieces), headers=[("content-type", "text/event-stream"), ("content-encoding", "gzip")])
    )
    assert proxy.turn().bytes == sse(events)


@pytest.mark.parametrize(("fault", "reason"), [([HANG], "stalled"), ([RESET], "stream_cut"), ([], "stream_cut")])
def test_a_preamble_that_breaks_off_is_closed_with_all_that_has_left(start_proxy, upstream, fault, reason):
    proxy, broken, healthy = start_proxy(idle_seconds=0.5), unfinished(think(), preamble(SAID)), real_turn()
    upstream.will_send([*paced(broken), *fault], stream(*healthy))
    answer = proxy.turn()
    _, closed, *rest = answer.response["output"]
    assert closed["content"][0]["text"] == spoken_in(broken)
    assert rest == healthy
    assert answer.record["retried"] == [reason]


def test_a_late_leak_is_caught(proxy, upstream):
    upstream.will_send(paced(stream(say(f"{SAID}{LEAK}"), piece=2)), stream(*real_turn()))
    answer = proxy.turn()
    assert answer.response["output"][0]["content"][0]["text"] == SAID
    assert answer.record["retried"] == ["scaffolding_leak"]


def test_the_end_of_the_grace_period_ends_the_turn(start_proxy, upstream):
    proxy, broken = start_proxy(shutdown_grace_seconds=0.2), unfinished(say(SAID))
    upstream.will_send([*paced(broken), HANG])
    answer = proxy.turn(
        on_data=lambda raw: raw.endswith(sse(broken[-1:])) and proxy.process.send_signal(signal.SIGTERM)
    )
    assert "shutting down" in answer.response["error"]["message"]
    assert answer.text == spoken_in(broken)
