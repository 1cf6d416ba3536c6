"""Every client through outages of their real length, with and without the proxy.

Nearly all of the time is spent waiting, so many runs go on at once, each with an upstream and a profile of its own.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import product

import pytest

from tests.clients.manual import assert_no_harm, documented, in_words
from tests.clients.port import Port
from tests.clients.roster import HTTP_CLIENTS, SOCKET_CLIENTS
from tests.support.socket_upstream import SocketUpstream
from tests.support.task import Job
from tests.support.task_model import Case, Model
from tests.support.upstream import Upstream, plain

SECONDS = 20
SHORT_WAIT = {"max_wait_seconds": 3}
ERRORS = {
    429: {"type": "tokens", "code": "rate_limit_exceeded", "message": "Rate limit reached."},
    503: {"type": "service_unavailable_error", "code": "server_is_overloaded", "message": "The server is overloaded."},
}
# The status of each outage, or None for a closed port, and the proxy's settings.
OUTAGES = {
    "429": (429, {}),
    "503": (503, {}),
    "Closed port": (None, {}),
    "503, past the wait": (503, SHORT_WAIT),
    "Closed port, past the wait": (None, SHORT_WAIT),
}
# The clients that run at once. The older Node SDKs are in the other matrix for the way in which they read a stream.
HTTP_BATCHES = [
    ["Python `create`", "Python `stream`", "Agents SDK", "Pydantic AI", "LangChain"],
    ["Node `create`", "Node `stream`", "AI SDK"],
    ["Codex", "pi"],
    ["opencode"],
]
SOCKET_BATCHES = [
    ["LiveKit", "unstored LiveKit"],
    ["Codex", "Agents SDK", "Pydantic AI", "unstored Pydantic AI", "Python"],
]


class Site:
    """An upstream that has an outage from the task's second round on."""

    def __init__(self, upstream, status):
        self._upstream, self._status, self._is_down = upstream, status, False
        self._port = Port(upstream)
        self.url = self._port.url

    def run(self, client, job):
        (Model.over_socket if job.socket else Model.over_http)(self._upstream, Case(), client)
        answer, requests, ending = self._upstream.answer, [], threading.Timer(SECONDS, self._come_back)

        def answer_or_fail(request):
            requests.append(request)
            if len(requests) == 2:
                ending.start()
                self._go_down()
            return self._error(job) if self._is_down else answer(request)

        self._upstream.answer = answer_or_fail
        client(job)
        assert len(requests) >= 2, job
        ending.cancel()
        ending.join()
        self._come_back()
        return job

    def close(self):
        self._port.release()
        self._upstream.close()

    def _go_down(self):
        self._is_down = True
        if not self._status:
            self._port.close()

    def _come_back(self):
        was_down, self._is_down = self._is_down, False
        if was_down and not self._status:
            self._port.open()

    def _error(self, job):
        if not self._status:
            return []  # nobody is left to read it
        body = {"error": ERRORS[self._status]}
        return [{"type": "error", "status": self._status, **body}] if job.socket else plain(body, self._status)


def run_all(start_proxy, make_upstream, names, run):
    """For each client and outage, the job done alone and the job done with the proxy."""
    cells = list(product(names, OUTAGES))
    with ExitStack() as stack, ThreadPoolExecutor(2 * len(cells)) as pool:
        sites, profiles = [], {}
        for number, (_, outage) in enumerate(cells):
            status, settings = OUTAGES[outage]
            alone, guarded = (stack.enter_context(closing(Site(make_upstream(), status))) for _ in range(2))
            sites.append((alone, guarded))
            for setting, value in (settings | {"upstream": guarded.url}).items():
                profiles[f"profiles__p{number}__{setting}"] = value
        proxy = start_proxy(**profiles)
        runs = {}
        for number, ((name, outage), (alone, guarded)) in enumerate(zip(cells, sites, strict=True)):
            routes = [(alone, alone.url), (guarded, f"{proxy.address}/profiles/p{number}/v1")]
            runs[name, outage] = [pool.submit(run, name, site, url) for site, url in routes]
    return {cell: [run.result() for run in pair] for cell, pair in runs.items()}


def assert_as_documented(corner, jobs):
    found = {cell: tuple(map(in_words, pair)) for cell, pair in jobs.items()}
    surprises = {cell: results for cell, results in found.items() if results != documented(corner, *cell)}
    assert not surprises, f"{surprises}: {[jobs[cell] for cell in surprises]}"
    for alone, guarded in jobs.values():
        assert_no_harm(alone, guarded)


@pytest.mark.parametrize("names", HTTP_BATCHES, ids=", ".join)
def test_over_http(start_proxy, names):
    def run(name, site, url):
        return site.run(HTTP_CLIENTS[name], Job(url))

    assert_as_documented("Outage over HTTP", run_all(start_proxy, Upstream, names, run))


@pytest.mark.parametrize("names", SOCKET_BATCHES, ids=", ".join)
def test_over_a_socket(start_proxy, names):
    def run(name, site, url):
        client, store = SOCKET_CLIENTS[name]
        return site.run(client, Job(url, socket=True, chained=True, store=store))

    assert_as_documented("Outage on a socket", run_all(start_proxy, SocketUpstream, names, run))
