import click

from proxy.cli.check.command import check, demo
from proxy.cli.history import log, show
from proxy.cli.options import setting_flags
from proxy.cli.run import run
from proxy.cli.serve import serve
from proxy.cli.stderr import reserve_standard_descriptors


@click.group(
    commands=[serve, run, demo, check, log, show],
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@setting_flags()
@click.version_option(package_name="turnguard", prog_name="turnguard", message="%(prog)s %(version)s")
@click.pass_context
def main(context: click.Context) -> None:
    """A proxy in front of the OpenAI Responses API that keeps agents from wedging, leaking or losing tool calls.

    Each setting is a flag, a variable in the environment, or a line in the --env-file, in that order of precedence.
    """
    reserve_standard_descriptors()
    if context.invoked_subcommand is None:
        context.invoke(serve)
