"""Where a request comes from."""

import ipaddress

from proxy.upstream.headers import Headers, header


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def is_foreign_page(method: str, headers: Headers, *, on_loopback: bool) -> bool:
    """Whether a web page from elsewhere is trying to use a proxy that its visitor runs.

    A page with a key of its own gains nothing by that. One that has had its own name resolve to this machine
    could read whatever a keyless upstream answers, so it is refused with any key.
    """
    origin = header(headers, b"origin").lower()
    scheme, _, authority = origin.partition("://")
    site = host_in(authority)
    if scheme not in ("http", "https") or is_loopback(site):
        return False
    resolves_to_this_machine = on_loopback and host_in(header(headers, b"host").lower()) == site
    if resolves_to_this_machine:
        return True
    is_preflight = method == "OPTIONS" and bool(header(headers, b"access-control-request-method"))
    return not is_preflight and not _brings_a_key(headers)


def host_in(authority: str) -> str:
    """The host in `name:port` or `[address]:port`."""
    if authority.startswith("["):
        return authority[1:].partition("]")[0]
    return authority.partition(":")[0]


def _brings_a_key(headers: Headers) -> bool:
    bearer = header(headers, b"authorization").lower().removeprefix("bearer").strip()
    # A browser cannot set headers on a WebSocket, so OpenAI takes the key as a subprotocol.
    in_a_subprotocol = "api-key." in header(headers, b"sec-websocket-protocol")
    return any([bearer, header(headers, b"api-key"), header(headers, b"x-api-key"), in_a_subprotocol])
