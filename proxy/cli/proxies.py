"""The proxies of one `turnguard run`: one for each upstream, so that no key can reach another's host."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import ValidationError

from proxy.cli.options import cause_of, settings_with
from proxy.cli.serve import open_proxy
from proxy.record.record import Record
from proxy.server.login import Login
from proxy.settings import PREFIX, Settings

if TYPE_CHECKING:
    from proxy.server.runner import Proxy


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


class Proxies(ExitStack):
    """Each serves from when it is first asked for until the `with` block ends."""

    def __init__(self, settings: Settings, on_record: Callable[[Record], None]) -> None:
        super().__init__()
        self._settings = settings
        self._on_record = on_record
        self._by_upstream: dict[str, Proxy] = {}
        self.reach_upstream_as(os.environ)

    def reach_upstream_as(self, environment: Mapping[str, str], extra_ca: str | None = None) -> None:
        """Use the outbound proxy and the certificate authorities of a command that has this environment."""
        self._environment, self._extra_ca = environment, extra_ca

    def in_front_of(self, address: Address, login: Login | None = None) -> str:
        """The origin of the proxy that forwards to this address."""
        upstream = _as_upstream(address)
        if upstream not in self._by_upstream:
            settings = self._settings.model_copy(update={"upstream": upstream})
            proxy = open_proxy(settings, self._on_record, self._environment, self._extra_ca, login)
            self.enter_context(proxy.in_background())
            self._by_upstream[upstream] = proxy
        return self._by_upstream[upstream].url

    @property
    def requests(self) -> int:
        return sum(proxy.requests for proxy in self._by_upstream.values())

    @property
    def unguarded(self) -> Counter[str]:
        return sum((proxy.recorder.unguarded for proxy in self._by_upstream.values()), Counter())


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
