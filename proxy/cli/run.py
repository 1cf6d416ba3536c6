"""`turnguard run -- COMMAND…`"""

import os
import sys
from collections.abc import Callable
from pathlib import PurePath

import click

from proxy.cli import options
from proxy.cli.child import run_child
from proxy.cli.codex.app_server import CannotWrap
from proxy.cli.codex.invocation import Invocation
from proxy.cli.codex.provider import point_codex
from proxy.cli.logs import RunLog
from proxy.cli.profiles import load_profiles
from proxy.cli.run_proxy import UPSTREAM_SETTING, Address, BadAddress, RunProxy
from proxy.cli.sdks import point_sdks
from proxy.cli.serve import prepare_for_load
from proxy.cli.summary import Summary
from proxy.settings import Settings

UNFINISHED = 3
NOT_ALL_GUARDED = 4
# Once the command has ended, no turn is worth a long wait.
_FIXED = {"host": "127.0.0.1", "port": 0, "shutdown_grace_seconds": 1}


@click.command(cls=options.Command, context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("--strict", is_flag=True, help="Exit 4 if any generation was unguarded, or if no turn came through.")
@options.setting_flags(*(name for name in Settings.model_fields if name not in _FIXED))
def run(command: tuple[str, ...], strict: bool) -> None:
    """Run a command behind its own proxy, and say what happened.

    With no UPSTREAM set, requests go where they would have gone without the proxy. The exit status is the command's,
    except that it is 3 if the command exits 0 although its last turn lost a call, or was cut off while empty.
    """
    settings = options.load_settings()
    settings = settings.model_copy(update=_FIXED | {"label": settings.label or PurePath(command[0]).name})
    log = RunLog()
    log.say(*options.warnings_about(settings))
    if load_profiles(settings):
        log.say("profiles are for `turnguard serve`, and are ignored here; give this command's settings as flags")
    summary = Summary()
    proxy = RunProxy(settings, summary.add)
    with proxy.serving():
        try:
            launched, variables = _through_proxy(command, settings, strict, proxy, log.say)
            # The command keeps the limit on descriptors that it would have had, so ours is raised after it starts.
            status = run_child(launched, {**os.environ, **variables}, once_started=prepare_for_load)
        except BadAddress as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            log.say(f"cannot run {command[0]!r}: {error.strerror}")
            sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
    lines = [
        *log.held_waits,
        *summary.lines(proxy.requests, proxy.unguarded),
        *log.held_warnings,
        *summary.drill(settings.inject),
    ]
    breaks_strict = strict and not summary.covers_all(proxy.unguarded)
    if status == 0 and breaks_strict:
        status = NOT_ALL_GUARDED
        lines.append(f"--strict needs a turn, and nothing unguarded, so the exit status is {status}")
    elif status == 0 and (failure := summary.silent_failure()):
        status = UNFINISHED
        lines.append(f"{failure}, so the exit status is {status}")
    log.say(*lines)
    sys.exit(status)


def _through_proxy(
    command: tuple[str, ...], settings: Settings, strict: bool, proxy: RunProxy, say: Callable[[str], None]
) -> tuple[list[str], dict[str, str]]:
    """The command to run, and the variables to set for it."""
    chosen = None
    if "upstream" in settings.model_fields_set:
        chosen = Address(settings.upstream, UPSTREAM_SETTING, "upstream" in options.settings_from_file())
    codex = Invocation.of(command)
    if codex is None:
        return list(command), point_sdks(command, options.named_file(), chosen, proxy, say)
    try:
        return point_codex(codex, chosen, proxy)
    except CannotWrap as cause:
        if strict:
            say(f"Codex cannot be guarded, so --strict does not start it: {cause}")
            sys.exit(NOT_ALL_GUARDED)
        if chosen and codex.api_key:  # alone, Codex would send a key that is meant for UPSTREAM to OpenAI
            raise click.ClickException(f"Codex cannot be pointed at {UPSTREAM_SETTING}: {cause}") from None
        say(f"Codex runs without the proxy: {cause}")
        return list(command), {}
