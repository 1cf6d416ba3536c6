import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support import play  # noqa: E402
from tests.support.running import RunningProxy  # noqa: E402
from tests.support.upstream import Upstream  # noqa: E402

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_turn_outlives_its_test():
    yield
    play.cancel_open_turns()


@pytest.fixture(scope="session")
def shared_upstream():
    server = Upstream()
    yield server
    server.close()


@pytest.fixture
def upstream(shared_upstream):
    shared_upstream.forget()
    return shared_upstream


@pytest.fixture(scope="session")
def shared_proxy(shared_upstream, tmp_path_factory):
    running = RunningProxy(tmp_path_factory.mktemp("proxy"), shared_upstream.url)
    yield running
    running.kill()
    assert "Traceback" not in running.log


@pytest.fixture
def proxy(shared_proxy, upstream):
    """A proxy with the default settings. Other tests use it too, each under a key of its own."""
    shared_proxy.take_a_new_key()
    return shared_proxy


@pytest.fixture
def start_proxy(upstream, tmp_path_factory):
    """Starts a proxy for this test alone."""
    started = []

    def start(**settings):
        started.append(RunningProxy(tmp_path_factory.mktemp("proxy"), **{"upstream": upstream.url} | settings))
        return started[-1]

    yield start
    for running in started:
        running.kill()
        assert "Traceback" not in running.log
