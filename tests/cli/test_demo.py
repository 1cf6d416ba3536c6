import logging

import pytest
from click.testing import CliRunner

from proxy.cli.check.builtin import builtin_upstream
from proxy.cli.check.cases import CASES
from proxy.cli.check.service import Service
from proxy.cli.check.trial import Trial
from proxy.cli.main import main
from proxy.settings import Settings
from tests.support.forked import run_turnguard
from tests.support.running import clean_environment
from tests.support.script import MODEL


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Run once, with settings that would spoil it if it obeyed them."""
    folder = tmp_path_factory.mktemp("demo")
    own = {"TURNGUARD_MAX_RETRIES": 0, "TURNGUARD_PORT": "x", "TURNGUARD_LEDGER": folder / "turns.db"}
    result = run_turnguard(["demo"], clean_environment(**own, HTTP_PROXY="http://127.0.0.1:1"), folder)
    assert result.returncode == 0, result.stderr
    assert result.stderr == ""
    assert list(folder.iterdir()) == []
    return result.stdout.splitlines()


def test_the_demo_mends_every_fault_in_one_line_each(demo):
    titles = [case.title for case in CASES if not case.optional and not case.is_healthy]
    assert [line.split("  ")[0] for line in demo if line.endswith(" better")] == titles


def test_the_demo_fits_80_columns(demo):
    assert max(map(len, demo)) <= 80


def test_the_demo_ends_with_what_to_try_next(demo):
    assert [line.split()[:2] for line in demo[-2:]] == [["turnguard", "check"], ["turnguard", "run"]]


def test_the_demo_fails_if_a_guard_does(monkeypatch, caplog):
    caplog.set_level(logging.NOTSET, "turnguard")  # so that the level which the demo sets is undone
    monkeypatch.setattr("proxy.cli.check.command.CASES", [case for case in CASES if case.name == "cut-call"])
    monkeypatch.setattr(Settings.model_fields["max_retries"], "default", 0)
    result = CliRunner().invoke(main, ["demo"], env={"no_proxy": "*", "OTEL_SDK_DISABLED": "true"})
    assert result.exit_code == 1
    assert "these guards did not work: cut-call" in result.output


def test_the_built_in_service_sends_well_formed_streams(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with builtin_upstream() as url:
        row = Trial(CASES[1], Settings.model_construct(), Service(url, MODEL), pytest.fail).run()
    assert row.filled_in == []
