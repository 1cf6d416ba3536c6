"""The proxy of one `turnguard run`. It has a profile for each upstream, so that no key can reach another's host."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from pydantic import ValidationError
from starlette.types import ASGIApp

from proxy.cli.options import cause_of, settings_with
from proxy.cli.serve import add_profile, listen
from proxy.record.record import Record
from proxy.server.prefix import MAIN
from proxy.settings import PREFIX, Settings


@dataclass(frozen=True)
class Address:
    """A base URL to which a client adds `/responses`, and what named it."""

    url: str
    source: str
    from_file: bool = False


OPENAI_API = Address(Settings.model_fields["upstream"].default, "the default")
OUTBOUND_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
UPSTREAM_SETTING = f"{PREFIX}UPSTREAM"


class BadAddress(Exception):
    """Its text names the source and the cause, and never the URL."""


class RunProxy:
    """It forwards only to the addresses that it has been put in front of."""

    def __init__(self, settings: Settings, on_record: Callable[[Record], None]) -> None:
        self._settings = settings
        self._proxy = listen(settings, on_record)
        self._url_by_upstream: dict[str, str] = {}
        self.reach_upstream_as(os.environ)

    def serving(self) -> AbstractContextManager[None]:
        return self._proxy.in_background()

    def reach_upstream_as(self, environment: Mapping[str, str], extra_ca: str | None = None) -> None:
        """Use the outbound proxy and the certificate authorities of a command that has this environment."""
        self._environment = environment
        self._extra_ca = extra_ca

    def in_front_of(
        self, address: Address, profile: str = MAIN, middleware: Callable[[ASGIApp], ASGIApp] | None = None
    ) -> str:
        """The URL, less `/v1`, that leads to this address. A new upstream gets a profile of the given name."""
        upstream = _as_upstream(address)
        if upstream not in self._url_by_upstream:
            settings = self._settings.model_copy(update={"upstream": upstream})
            url = add_profile(self._proxy, profile, settings, self._environment, self._extra_ca, middleware)
            self._url_by_upstream[upstream] = url
        return self._url_by_upstream[upstream]

    @property
    def requests(self) -> int:
        return self._proxy.requests

    @property
    def unguarded(self) -> Counter[str]:
        return Counter(self._proxy.recorder.unguarded)


def exempt_loopback(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables to set, so that a command does not hand its key to an outbound proxy on the way to ours."""
    if not any(value for name, value in environment.items() if name.lower() in OUTBOUND_PROXIES):
        return {}
    variables = {}
    for name, other in [("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")]:
        hosts = environment.get(name) or environment.get(other) or ""
        is_exempt = hosts == "*" or "127.0.0.1" in hosts.replace(",", " ").split()
        variables[name] = hosts if is_exempt else f"{hosts},127.0.0.1".lstrip(",")
    return variables


def _as_upstream(address: Address) -> str:
    base, mark, query = address.url.partition("?")
    base = base.rstrip("/").removesuffix("/responses")
    try:
        # With `/responses` on its end it gains no `/v1`, and so is taken just as the client would have taken it.
        return settings_with(upstream=f"{base}/responses{mark}{query}").upstream
    except ValidationError as error:
        place = " in the env file" if address.from_file else ""
        raise BadAddress(f"bad value for {address.source}{place}: {cause_of(error)}") from None
