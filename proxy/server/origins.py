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
    if not origin.startswith(("http://", "https://")) or is_loopback(site := host_in(origin.partition("://")[2])):
        return False
    if on_loopback and host_in(header(headers, b"host").lower()) == site:
        return True
    is_preflight = method == "OPTIONS" and bool(header(headers, b"access-control-request-method"))
    return not is_preflight and not _brings_a_key(headers)


def host_in(authority: str) -> str:
    return authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]


def _brings_a_key(headers: Headers) -> bool:
    bearer = header(headers, b"authorization").lower().removeprefix("bearer").strip()
    # A browser cannot set headers on a WebSocket, so OpenAI takes the key as a subprotocol.
    in_a_subprotocol = "api-key." in header(headers, b"sec-websocket-protocol")
    return bool(bearer or header(headers, b"api-key") or header(headers, b"x-api-key") or in_a_subprotocol)
