"""Clients that have a second provider, while the first is down for good. The proxy's wait makes them late."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.clients import frameworks
from tests.clients.manual import row_of
from tests.clients.test_outages import ERRORS
from tests.clients.voice import livekit
from tests.support.socket_upstream import SocketUpstream
from tests.support.task import Job
from tests.support.task_model import Case, Model
from tests.support.upstream import Upstream, plain

OVERLOADED = {"error": ERRORS[503]}
CLIENTS = {"LiveKit": (livekit, True), "Pydantic AI": (frameworks.pydantic, False)}
# Delays have a random part, and the machine may be busy.
TOLERANCE_SECONDS = 2.5


def seconds_to_fail_over(name, base_url):
    """From the start of the task to the second provider's first request."""
    client, on_socket = CLIENTS[name]
    with closing(SocketUpstream() if on_socket else Upstream()) as second:
        (Model.over_socket if on_socket else Model.over_http)(second, Case())
        answer = second.answer
        asked_at = []
        second.answer = lambda request: asked_at.append(time.monotonic()) or answer(request)
        client(job := Job(base_url, fallback_url=second.url))
    assert job.outcomes() == ["done"], job
    # Later turns must not wait again.
    assert asked_at[-1] - asked_at[0] < 10
    return asked_at[0] - job.began_at


def test_a_fallback_is_late_by_one_wait_unless_its_profile_has_none(start_proxy, upstream):
    """The runs go on at once, since they spend their time waiting."""
    upstream.answer = lambda received: plain(OVERLOADED, 503)
    with closing(SocketUpstream()) as sockets, ThreadPoolExecutor(6) as pool:
        sockets.will_send([{"type": "error", "status": 503, **OVERLOADED}])
        runs = {}
        for name, first in [("LiveKit", sockets), ("Pydantic AI", upstream)]:
            proxy = start_proxy(upstream=first.url, profiles__hasty__max_wait_seconds=0)
            urls = [first.url, proxy.url, f"{proxy.address}/profiles/hasty/v1"]
            runs[name] = [pool.submit(seconds_to_fail_over, name, url) for url in urls]
        measured = {name: [round(run.result(), 1) for run in three] for name, three in runs.items()}
    print(measured)
    for name, seconds in measured.items():
        stated = [float(cell.removesuffix(" s")) for cell in row_of("Failing over", name)]
        assert seconds == pytest.approx(stated, abs=TOLERANCE_SECONDS, rel=0.15), measured
