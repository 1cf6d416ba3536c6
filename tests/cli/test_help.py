import pytest
from click.testing import CliRunner

from proxy.cli.main import main


def help_of(*command):
    return CliRunner().invoke(main, [*command, "--help"], terminal_width=80).output


@pytest.mark.parametrize("command", [[], ["run"]], ids=str)
def test_the_settings_that_most_people_need_come_first(command):
    common, more = help_of(*command).partition("Common settings:")[2].split("More settings:")
    assert "--upstream URL" in common
    assert "--max-held-bytes SIZE" in more


def test_the_commands_come_before_the_settings():
    assert "\n  demo " in help_of().partition("Common settings:")[0]


@pytest.mark.parametrize(
    "shown", ["--mode guard|observe", "--on-cut-call retry|notice|fail", "--websockets [true|false]", "cut-answer"]
)
def test_a_settings_choices_are_shown(shown):
    assert shown in help_of()
