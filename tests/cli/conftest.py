import pytest

from tests.support.forked import run_turnguard
from tests.support.running import clean_environment


@pytest.fixture
def environment(upstream, tmp_path):
    return clean_environment(TURNGUARD_UPSTREAM=upstream.url, TURNGUARD_LEDGER=tmp_path / "turns.db", TZ="UTC")


@pytest.fixture
def turnguard(environment, tmp_path):
    return lambda *arguments: run_turnguard(arguments, environment, tmp_path)


def only_error(result):
    """The one line with which the command stopped before it began."""
    assert result.returncode == 1
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    return line


class NamedProxy:
    """Stands in for the proxy of a run. Each URL spells out its upstream."""

    def in_front_of(self, address, profile):
        return f"<{address.url}>"
