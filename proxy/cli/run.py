"""`turnguard run -- COMMAND…`"""

import logging
import os
import sys

import click

from proxy.cli.child import run_child
from proxy.cli.codex import through_proxy
from proxy.cli.options import load_settings, setting_flags
from proxy.cli.serve import open_proxy
from proxy.cli.summary import Summary
from proxy.settings import Settings

LOST_A_CALL = 3
# Once the command has ended, no turn is worth a long wait.
_FIXED = {"host": "127.0.0.1", "port": 0, "shutdown_grace_seconds": 1}


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@setting_flags(*(name for name in Settings.model_fields if name not in _FIXED))
def run(command: tuple[str, ...]) -> None:
    """Run COMMAND behind a proxy of its own, and then say what happened.

    With no UPSTREAM set, your OPENAI_BASE_URL is the upstream. The exit status is the command's, except that it
    is 3 if the command exits 0 although its last turn lost a call.
    """
    settings = load_settings(upstream_of_caller=True)
    summary = Summary()
    logging.basicConfig(handlers=[summary])
    logging.captureWarnings(True)
    proxy = open_proxy(settings.model_copy(update=_FIXED), summary.add)
    base_url = f"{proxy.url}/v1"
    with proxy.in_background():
        try:
            status = run_child(through_proxy(command, base_url, os.environ), _environment(base_url))
        except OSError as error:
            click.echo(f"turnguard: cannot run {command[0]!r}: {error.strerror}", err=True)
            sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
    lines = list(summary.lines(proxy.requests))
    if status == 0 and summary.last_lost_a_call:
        status = LOST_A_CALL
        lines.append(f"the last turn lost a call, so the exit status is {status}")
    click.echo("\n".join(f"turnguard: {line}" for line in lines), err=True)
    sys.exit(status)


def _environment(base_url: str) -> dict[str, str]:
    environment = {**os.environ, "OPENAI_BASE_URL": base_url, "OPENAI_API_BASE": base_url}
    # An outbound proxy could not reach this one.
    if any(name.lower() in ("http_proxy", "all_proxy") for name in environment):
        exempt = environment.get("no_proxy") or environment.get("NO_PROXY")
        if exempt != "*":
            environment["no_proxy"] = environment["NO_PROXY"] = f"{exempt},127.0.0.1" if exempt else "127.0.0.1"
    return environment
