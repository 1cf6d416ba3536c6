import pytest

from tests.support.task_model import SHORT_SILENCE

pytest.register_assert_rewrite("tests.clients.manual")


@pytest.fixture
def proxy_for(proxy, start_proxy):
    """The shared proxy with its default settings, or for a slow case one that soon sends heartbeats."""
    return lambda case: start_proxy(max_silence_seconds=SHORT_SILENCE) if case.slow else proxy
