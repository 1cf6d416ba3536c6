"""What can stop the proxy from starting, each told in one line."""

import errno
import ipaddress
import os
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

from proxy.settings import PREFIX
from proxy.upstream.endpoint import Endpoint


class StartError(Exception):
    """Its text is one line that names the cause."""


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise StartError(
                f"port {port} on {host} is already in use; choose another with --port or {PREFIX}PORT"
            ) from None
        raise StartError(f"cannot listen on {PREFIX}HOST {host!r}, {PREFIX}PORT {port}: {error}") from None


def refuse_own_address(upstream: str, host: str, port: int) -> None:
    if _is_own_address(upstream, host, port):
        raise StartError(f"UPSTREAM is the proxy itself ({host}:{port}); set it to the API behind the proxy")


def _is_own_address(upstream: str, host: str, port: int) -> bool:
    url = urlsplit(upstream)
    if (url.port or (443 if url.scheme == "https" else 80)) != port:
        return False
    try:
        addresses = {ipaddress.ip_address(found[4][0]) for found in socket.getaddrinfo(url.hostname, port)}
    except OSError:
        return False
    own = ipaddress.ip_address(host)
    return any(
        each == own or each.is_unspecified or (own.is_unspecified and _is_this_machine(each)) for each in addresses
    )


def _is_this_machine(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    try:
        socket.create_server(
            (str(address), 0), family=socket.AF_INET6 if address.version == 6 else socket.AF_INET
        ).close()
    except OSError:
        return False
    return True


def reach_upstream(url: str, environment: Mapping[str, str] = os.environ, extra_ca: str | None = None) -> Endpoint:
    try:
        return Endpoint(url, environment, extra_ca)
    except ValueError as error:
        raise StartError(str(error)) from None
