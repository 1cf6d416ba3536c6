"""The usual fixtures, with an upstream that speaks WebSocket mode."""

import pytest

from tests.support.running import RunningProxy
from tests.support.socket_client import SocketClient
from tests.support.socket_upstream import SocketUpstream


@pytest.fixture(scope="package")
def pair(tmp_path_factory):
    server = SocketUpstream()
    running = RunningProxy(tmp_path_factory.mktemp("proxy"), server.url)
    yield server, running
    running.kill()
    server.close()
    assert "Traceback" not in running.log


@pytest.fixture
def upstream(pair):
    pair[0].forget()
    return pair[0]


@pytest.fixture
def proxy(pair, upstream):
    return pair[1]


@pytest.fixture
def client(proxy):
    with SocketClient(proxy) as connected:
        yield connected
