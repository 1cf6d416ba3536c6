import signal
import threading

import pytest

from proxy.record.ledger import Ledger
from tests.support.script import TEXT, call, say, stream, unfinished
from tests.support.upstream import HANG


def signal_once_text_flows(proxy, *signals, then=lambda: None):
    waiting = list(signals)

    def on_data(raw):
        if waiting:
            while waiting:
                proxy.process.send_signal(waiting.pop())
            then()

    return on_data


def last_record(proxy):
    assert proxy.process.wait(20) == 0
    return Ledger(proxy.folder / "turns.db").turns(limit=1)[0][1]


def test_an_open_stream_finishes_after_sigterm(start_proxy, upstream):
    proxy, events, signalled = start_proxy(), stream(say(), call()), threading.Event()
    upstream.will_send([*events[:-1], signalled, 0.7, events[-1]])
    answer = proxy.turn(on_data=signal_once_text_flows(proxy, signal.SIGTERM, then=signalled.set))
    assert answer.response["status"] == "completed"
    assert last_record(proxy).finish_reason == "tool_calls"


@pytest.mark.parametrize(("grace", "signals"), [(0.2, [signal.SIGTERM]), (600, [signal.SIGTERM, signal.SIGINT])])
def test_a_stream_that_outlasts_the_grace_period_fails_with_a_record(start_proxy, upstream, grace, signals):
    proxy = start_proxy(shutdown_grace_seconds=grace)
    upstream.will_send([*unfinished(say(), call()), HANG])
    answer = proxy.turn(on_data=signal_once_text_flows(proxy, *signals))
    assert "shutting down" in answer.response["error"]["message"]
    assert answer.text == TEXT
    assert last_record(proxy).dropped_calls == ["save_note"]
