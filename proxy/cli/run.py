"""`turnguard run -- COMMAND…`"""

import logging
import os
import sys
from collections.abc import Callable
from pathlib import PurePath

import click

from proxy.cli import options
from proxy.cli.child import run_child
from proxy.cli.codex.config import UnknownAddress
from proxy.cli.codex.invocation import Invocation
from proxy.cli.codex.provider import point_codex
from proxy.cli.proxies import UPSTREAM_SETTING, Address, BadAddress, Proxies
from proxy.cli.sdks import point_sdks
from proxy.cli.serve import prepare_for_load
from proxy.cli.stderr import Stderr
from proxy.cli.summary import HeldLog, Summary
from proxy.record.story import printable
from proxy.settings import Settings

LOST_A_CALL = 3
NOT_ALL_GUARDED = 4
# Once the command has ended, no turn is worth a long wait.
_FIXED = {"host": "127.0.0.1", "port": 0, "shutdown_grace_seconds": 1}


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("--strict", is_flag=True, help="Exit 4 if any generation was unguarded, or if no turn came through.")
@options.setting_flags(*(name for name in Settings.model_fields if name not in _FIXED))
def run(command: tuple[str, ...], strict: bool) -> None:
    """Run COMMAND behind a proxy of its own, and then say what happened.

    With no UPSTREAM set, requests go where they would have gone without the proxy. The exit status is the command's,
    except that it is 3 if the command exits 0 although its last turn lost a call.
    """
    settings = options.load_settings()
    settings = settings.model_copy(update=_FIXED | {"label": settings.label or PurePath(command[0]).name})
    stderr, summary, held_log = Stderr(), Summary(), HeldLog()
    logging.basicConfig(handlers=[held_log])
    logging.captureWarnings(True)

    def say(*lines: str) -> None:
        for line in lines:
            stderr.write_line(f"turnguard: {printable(line)}")
        stderr.drain()

    say(*options.unknown_settings())
    with Proxies(settings, summary.add) as proxies:
        launched, variables = _through_proxies(command, settings, proxies, say)
        try:
            # The command keeps the limit on descriptors that it would have had, so ours is raised after it starts.
            status = run_child(launched, _environment(variables), once_started=prepare_for_load)
        except OSError as error:
            say(f"cannot run {command[0]!r}: {error.strerror}")
            sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
    lines = [*summary.lines(proxies.requests, proxies.unguarded), *held_log.messages]
    if status == 0 and strict and not summary.covers_all(proxies.unguarded):
        status = NOT_ALL_GUARDED
        lines.append(f"--strict needs a turn, and nothing unguarded, so the exit status is {status}")
    elif status == 0 and summary.last_lost_a_call and settings.mode == "guard":
        status = LOST_A_CALL
        lines.append(f"the last turn lost a call, so the exit status is {status}")
    say(*lines)
    sys.exit(status)


def _through_proxies(
    command: tuple[str, ...], settings: Settings, proxies: Proxies, say: Callable[[str], None]
) -> tuple[list[str], dict[str, str]]:
    """The command to run, and the variables to set for it."""
    chosen = None
    if "upstream" in settings.model_fields_set:
        chosen = Address(settings.upstream, UPSTREAM_SETTING, "upstream" in options.settings_from_file())
    try:
        if codex := Invocation.of(command, os.environ):
            return point_codex(codex, chosen, proxies)
        return list(command), point_sdks(command, options.named_file(), chosen, proxies, say)
    except BadAddress as error:
        raise click.ClickException(str(error)) from None
    except UnknownAddress as error:
        say(f"Codex runs without the proxy: {error}")
        return list(command), {}


def _environment(variables: dict[str, str]) -> dict[str, str]:
    environment = {**os.environ, **variables}
    # An outbound proxy could not reach this one.
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        exempt = environment.get("no_proxy") or environment.get("NO_PROXY")
        if exempt != "*":
            environment["no_proxy"] = environment["NO_PROXY"] = f"{exempt},127.0.0.1" if exempt else "127.0.0.1"
    return environment
