"""What can stop the proxy from starting, each told in one line."""

import errno
import ipaddress
import os
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

from proxy.settings import PREFIX
from proxy.upstream.endpoint import Endpoint, port_of

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class StartError(Exception):
    """Its text is one line that names the cause."""


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=_family_of(host), backlog=2048)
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
    if port_of(url) != port:
        return False
    try:
        addresses = {ipaddress.ip_address(found[4][0]) for found in socket.getaddrinfo(url.hostname, port)}
    except OSError:
        return False
    return any(_reaches(address, ipaddress.ip_address(host)) for address in addresses)


def _reaches(address: _Address, listener: _Address) -> bool:
    """Whether a connection to this address would come to that listener. 0.0.0.0 and :: are "unspecified"."""
    if address == listener or address.is_unspecified:
        return True
    return listener.is_unspecified and _is_this_machine(address)


def _is_this_machine(address: _Address) -> bool:
    try:
        socket.create_server((str(address), 0), family=_family_of(str(address))).close()
    except OSError:
        return False
    return True


def _family_of(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def reach_upstream(url: str, environment: Mapping[str, str] = os.environ, extra_ca: str | None = None) -> Endpoint:
    try:
        return Endpoint(url, environment, extra_ca)
    except ValueError as error:
        raise StartError(str(error)) from None
