import pytest

from tests.support.running import RunningProxy
from tests.support.task_model import SHORT_SILENCE

pytest.register_assert_rewrite("tests.clients.manual")


@pytest.fixture(scope="session")
def impatient_proxy(shared_upstream, tmp_path_factory):
    """It soon sends heartbeats."""
    running = RunningProxy(tmp_path_factory.mktemp("proxy"), shared_upstream.url, max_silence_seconds=SHORT_SILENCE)
    yield running
    running.kill()
    assert "Traceback" not in running.log


@pytest.fixture
def proxy_for(proxy, impatient_proxy):
    return lambda case: impatient_proxy if case.slow else proxy
