"""Where upstream is, and how the environment says to reach it: which CAs to trust, and through which proxy."""

import ipaddress
import os
import ssl
import sys
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

import certifi
import truststore

CONNECT_SECONDS = 10
_DEFAULT_PORTS = {"http": 80, "https": 443}


def host_and_port(base_url: str) -> str:
    """How an upstream is named in records and metrics. Its path and query are left out, since they may be secret."""
    url = urlsplit(base_url)
    host = url.hostname or ""
    return f"[{host}]:{port_of(url)}" if ":" in host else f"{host}:{port_of(url)}"


def port_of(url: SplitResult) -> int:
    return url.port or _DEFAULT_PORTS[url.scheme]


class Endpoint:
    """Raises `ValueError`, with a line that names the variable, if the environment cannot be followed."""

    def __init__(self, base_url: str, environment: Mapping[str, str] = os.environ, extra_ca: str | None = None) -> None:
        url = urlsplit(base_url)
        self.host = url.netloc
        self.has_answered = False
        """An upstream that cannot be reached and never has answered is more likely a typo than an outage."""
        self.tls = _tls_context(environment, extra_ca)
        self.proxy = _outbound_proxy(url, environment)
        self._origin = f"{url.scheme}://{url.netloc}"
        self._path = url.path
        self._query = url.query

    def url(self, path: str, query: str) -> str:
        """A query in UPSTREAM, such as Azure's `api-version`, supplies what the request's own lacks."""
        base = self._azure_root(path, query) if path.startswith("/openai/") else self._path
        if self._query:
            given = {pair.partition("=")[0] for pair in query.split("&")}
            defaults = [pair for pair in self._query.split("&") if pair.partition("=")[0] not in given]
            query = "&".join(filter(None, [query, *defaults]))
        return self._origin + base + path + (f"?{query}" if query else "")

    def _azure_root(self, path: str, query: str) -> str:
        """Azure's clients are given a bare endpoint, and add `/openai/…` themselves."""
        root, has_prefix, _ = f"{self._path}/".rpartition("/openai/")
        if has_prefix:
            return root
        upstream_is_a_bare_host = self._path == "/v1"
        is_for_azure = path.startswith("/openai/v1/") or "api-version=" in query
        return "" if upstream_is_a_bare_host and is_for_azure else self._path


def _tls_context(environment: Mapping[str, str], extra_ca: str | None) -> ssl.SSLContext:
    context = _with_authorities(environment.get("SSL_CERT_FILE") or None, environment.get("SSL_CERT_DIR") or None)
    if extra_ca:
        try:
            context.load_verify_locations(extra_ca)
        except OSError as error:
            raise ValueError(f"the certificates in {extra_ca} cannot be loaded: {error}") from None
    return context


def _with_authorities(file: str | None, folder: str | None) -> ssl.SSLContext:
    if file or folder:
        try:
            return ssl.create_default_context(cafile=file, capath=folder)
        except OSError as error:
            raise ValueError(f"SSL_CERT_FILE ({file}) cannot be loaded: {error}") from None
    # On Linux truststore would read the whole store again for each connection, and hold up every stream for 25 ms.
    on_linux = sys.platform == "linux"
    context = ssl.create_default_context() if on_linux else truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())
    return context


def _outbound_proxy(upstream: SplitResult, environment: Mapping[str, str]) -> str | None:
    scheme = upstream.scheme
    proxies = urllib.request.getproxies() if environment == os.environ else _proxies_in(environment)
    name = next((name for name in (scheme, "all") if name in proxies), None)
    if name is None or _is_exempt(upstream, proxies.get("no", "")):
        return None
    address = proxies[name] if "://" in proxies[name] else f"http://{proxies[name]}"
    with suppress(ValueError):
        url = urlsplit(address)
        has_an_address = url.hostname and url.port != 0  # reading a bad port raises
        if url.scheme in ("http", "https") and has_an_address:
            return address
    raise ValueError(
        f"{name.upper()}_PROXY is not an http:// or https:// URL. SOCKS is not supported: "
        f"name an HTTP proxy in {scheme.upper()}_PROXY, or list upstream in NO_PROXY"
    )


def _proxies_in(environment: Mapping[str, str]) -> dict[str, str]:
    """For the environment of a Codex that `run` starts. To Codex, unlike Python, the name in capitals wins."""
    return {
        scheme: value
        for scheme in ("http", "https", "all", "no")
        if (value := environment.get(f"{scheme.upper()}_PROXY", environment.get(f"{scheme}_proxy")))
    }


def _is_exempt(upstream: SplitResult, no_proxy: str) -> bool:
    hostname = upstream.hostname or ""
    for entry in map(str.strip, no_proxy.lower().split(",")):
        domain = "." + entry.lstrip(".")
        is_within_domain = any(f".{host}".endswith(domain) for host in (hostname, upstream.netloc.lower()))
        if entry == "*" or is_within_domain:
            return True
        with suppress(ValueError):
            if ipaddress.ip_address(hostname) in ipaddress.ip_network(entry, strict=False):
                return True
    # macOS has a list of its own, in the system's settings.
    return sys.platform == "darwin" and bool(urllib.request.proxy_bypass(upstream.netloc))
