"""Every client through outages of their real length, with and without the proxy.

Nearly all of the time is spent waiting, so a client's runs go on at once, each against an upstream of its own.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.clients.manual import compare, documented
from tests.clients.port import Port
from tests.clients.roster import HTTP_CLIENTS, SOCKET_CLIENTS
from tests.support.running import RunningProxy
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


def _stop(proxy):
    proxy.kill()
    assert "Traceback" not in proxy.log


def _routes(make_upstream, tmp_path_factory):
    """For each outage, a site and the address to give the client: first without the proxy, and then with it."""
    with ExitStack() as stack:
        routes = {}
        for name, (status, settings) in OUTAGES.items():
            alone, guarded = (stack.enter_context(closing(Site(make_upstream(), status))) for _ in range(2))
            stack.callback(_stop, proxy := RunningProxy(tmp_path_factory.mktemp("proxy"), guarded.url, **settings))
            routes[name] = (alone, alone.url), (guarded, proxy.url)
        yield routes


@pytest.fixture(scope="module")
def http_routes(tmp_path_factory):
    yield from _routes(Upstream, tmp_path_factory)


@pytest.fixture(scope="module")
def socket_routes(tmp_path_factory):
    yield from _routes(SocketUpstream, tmp_path_factory)


def run_all(routes, client, **options):
    """For each outage, the job done alone and the job done with the proxy."""
    with ThreadPoolExecutor(2 * len(routes)) as pool:
        runs = {
            name: [pool.submit(site.run, client, Job(url, **options)) for site, url in pair]
            for name, pair in routes.items()
        }
    return {name: [run.result() for run in pair] for name, pair in runs.items()}


# The older Node SDKs are in the other matrix for the way in which they read a stream.
@pytest.mark.parametrize("name", [name for name in HTTP_CLIENTS if not name.startswith("Node 6")])
def test_over_http(http_routes, name):
    for outage, (alone, guarded) in run_all(http_routes, HTTP_CLIENTS[name]).items():
        compare(alone, guarded, documented("Outage over HTTP", name, outage))


@pytest.mark.parametrize("name", SOCKET_CLIENTS)
def test_over_a_socket(socket_routes, name):
    client, store = SOCKET_CLIENTS[name]
    for outage, (alone, guarded) in run_all(socket_routes, client, socket=True, chained=True, store=store).items():
        compare(alone, guarded, documented("Outage on a socket", name, outage))
