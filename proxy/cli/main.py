import click

from proxy.cli.check.command import check, demo
from proxy.cli.history import log, show
from proxy.cli.options import Group, setting_flags
from proxy.cli.run import run
from proxy.cli.serve import serve
from proxy.cli.stderr import reserve_standard_descriptors
from proxy.settings import PREFIX


@click.group(
    cls=Group,
    commands=[serve, run, demo, check, log, show],
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=f"A profile has settings of its own, such as {PREFIX}PROFILES__VOICE__MAX_WAIT_SECONDS=0. An agent chooses "
    "it by its base URL, which then ends in /profiles/voice/v1.",
)
@setting_flags()
@click.version_option(package_name="turnguard", prog_name="turnguard", message="%(prog)s %(version)s")
@click.pass_context
def main(context: click.Context) -> None:
    """A proxy in front of the OpenAI Responses API that keeps agents from wedging, leaking or losing tool calls.

    Start with `turnguard demo`, and then put `turnguard run --` before the command of your agent.

    Each setting is a flag, a variable in the environment, or a line in the --env-file, in that order of precedence.
    """
    reserve_standard_descriptors()
    if context.invoked_subcommand is None:
        context.invoke(serve)
