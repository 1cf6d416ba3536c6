"""`turnguard serve`"""

import gc
import logging
import os
import resource
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

import click
from starlette.types import ASGIApp

from proxy.cli.logs import start_logging
from proxy.cli.options import Command, load_settings, setting_flags, warnings_about
from proxy.cli.profiles import load_profiles
from proxy.cli.stderr import Stderr
from proxy.record.database import LedgerError
from proxy.record.record import Record
from proxy.server.prefix import MAIN
from proxy.server.startup import StartError, reach_upstream
from proxy.settings import Settings

if TYPE_CHECKING:
    from proxy.server.runner import Proxy

log = logging.getLogger("turnguard")


@click.command(cls=Command)
@setting_flags()
def serve() -> None:
    """Run the proxy. This is also what plain `turnguard` does."""
    settings = load_settings()
    profiles = load_profiles(settings)
    stderr = Stderr()
    proxy = listen(settings, start_logging(stderr))
    urls = _add_profiles(proxy, {MAIN: settings, **profiles})
    proxy.recorder.metrics.registry.register(stderr.dropped)
    prepare_for_load()
    log.info("Turnguard is listening on %s, in front of %s", proxy.address, _shown_upstream(settings))
    log.info("What it has done: %s/_turnguard/", proxy.url)
    log.info("export OPENAI_BASE_URL=%s/v1", proxy.url)
    for name, profile in profiles.items():
        log.info("The profile %s is at %s/v1, in front of %s", name, urls[name], _shown_upstream(profile))
        if profile.inject and profile.inject != settings.inject:
            log.warning("FIRE DRILL: these faults will strike real turns of %s: %s", name, ", ".join(profile.inject))
    for warning in warnings_about(settings):
        log.warning("%s", warning)
    try:
        proxy.serve_forever()
    finally:
        stderr.drain()


def _add_profiles(proxy: "Proxy", profiles: Mapping[str, Settings]) -> dict[str, str]:
    """Returns the URL of each. Those of one upstream share an endpoint, whose certificates are slow to load."""
    endpoint_of = cache(reach_upstream)
    urls = {}
    for name, settings in profiles.items():
        with _told_in_one_line(name):
            urls[name] = proxy.add_profile(name, settings, endpoint_of(settings.upstream))
    return urls


def _shown_upstream(settings: Settings) -> str:
    """Its query may hold a key."""
    return settings.upstream.partition("?")[0]


def open_proxy(settings: Settings, on_record: Callable[[Record], None]) -> "Proxy":
    """A proxy in front of UPSTREAM."""
    proxy = listen(settings, on_record)
    add_profile(proxy, MAIN, settings)
    return proxy


def listen(settings: Settings, on_record: Callable[[Record], None]) -> "Proxy":
    """A proxy that forwards nothing until it is given a profile."""
    # Imported late: the server's libraries take most of a second to load, and `log` and `show` need none of them.
    from proxy.server.runner import Proxy

    with _told_in_one_line():
        return Proxy(settings, on_record)


def add_profile(
    proxy: "Proxy",
    name: str,
    settings: Settings,
    environment: Mapping[str, str] = os.environ,
    extra_ca: str | None = None,
    middleware: Callable[[ASGIApp], ASGIApp] | None = None,
) -> str:
    """Returns its URL, less `/v1`. The `environment` names the outbound proxy and the authorities to trust."""
    with _told_in_one_line(name):
        return proxy.add_profile(name, settings, reach_upstream(settings.upstream, environment, extra_ca), middleware)


@contextmanager
def _told_in_one_line(profile: str = MAIN) -> Iterator[None]:
    try:
        yield
    except (StartError, LedgerError) as error:
        where = "" if profile == MAIN else f"in the profile {profile}, "
        raise click.ClickException(f"{where}{error}") from None


def prepare_for_load() -> None:
    """Tunes the whole process. Call it after starting any command, which would inherit the limit on descriptors."""
    _allow_many_connections()
    # A thread that reads a large body has to hand the GIL back at this interval, and the loop needs it for every token.
    sys.setswitchinterval(0.0002)
    # A full collection stops every stream, for a third of a second with 1,000 sockets. These make it shorter and rarer.
    gc.freeze()
    gc.set_threshold(2000)


def _allow_many_connections() -> None:
    """A stream takes two file descriptors, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, but refuses a soft one that is higher than this.
    wanted = max(soft, 10_240) if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
