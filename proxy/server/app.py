"""Sends each request to the proxy's own routes or to a profile, or refuses it."""

import re
from urllib.parse import unquote

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.server.admin.app import PREFIX, plain_app
from proxy.server.http.connection import response_of
from proxy.server.origins import is_foreign_page, is_loopback
from proxy.server.prefix import MAIN, Prefix, split_prefix
from proxy.upstream.headers import header
from proxy.wire.errors import Problem, Refused

_LABEL_HEADER = b"x-turnguard-label"
_DOT_SEGMENT = re.compile(r"[/\\]\.\.?(?:[/\\;]|\Z)")
_BAD_PATH = Problem(400, "invalid_path", "Turnguard: a path must start with '/' and have no '.' or '..' segment.")
_FOREIGN_PAGE = Problem(403, "forbidden_origin", "Turnguard: a page from another site may not use this proxy.")
_UNKNOWN_PROFILE = Problem(
    404,
    "unknown_profile",
    "Turnguard: this path names no profile that is set, so it was sent nowhere. "
    "The proxy's start-up message lists the URL of each.",
)


class App:
    def __init__(self, admin: FastAPI) -> None:
        self.profiles: dict[str, ASGIApp] = {}
        """By name, in lower case."""
        self.requests = 0
        """How many have come, but for those to the proxy's own routes."""
        self._own_routes = plain_app()
        self._own_routes.mount(PREFIX, admin)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.requests += not scope["path"].startswith(PREFIX)
        try:
            profile = MAIN
            if prefix := _prefix_of(scope):
                profile = prefix.profile
                scope = _without_prefix(scope, prefix)
            app = self._choose(scope, profile)
        except Refused as refused:
            app = response_of(refused.problem)
        await app(scope, receive, send)

    def _choose(self, scope: Scope, profile: str) -> ASGIApp:
        if profile != MAIN and profile not in self.profiles:
            raise Refused(_UNKNOWN_PROFILE)
        if scope["path"].startswith(f"{PREFIX}/"):
            return self._own_routes
        if _asks_for_the_page(scope):
            return RedirectResponse(f".{PREFIX}/", 302)
        if _is_from_a_foreign_page(scope):
            raise Refused(_FOREIGN_PAGE)
        return self.profiles.get(profile) or response_of(_UNKNOWN_PROFILE)  # a proxy may have no main profile


def _prefix_of(scope: Scope) -> Prefix | None:
    raw_path = scope["raw_path"].decode("ascii")
    if not raw_path.startswith("/") or _DOT_SEGMENT.search(scope["path"]):
        raise Refused(_BAD_PATH)
    return split_prefix(raw_path)


def _without_prefix(scope: Scope, prefix: Prefix) -> Scope:
    """The request as if it had come with no prefix. A label becomes a header, unless the client sent one."""
    headers = scope["headers"]
    if prefix.label and not header(headers, _LABEL_HEADER):
        headers = [(_LABEL_HEADER, prefix.label.encode()), *headers]
    return {**scope, "path": unquote(prefix.rest), "raw_path": prefix.rest.encode(), "headers": headers}


def _asks_for_the_page(scope: Scope) -> bool:
    if scope["path"] == "/":
        return scope.get("method") == "GET" and "text/html" in header(scope["headers"], b"accept")
    return bool(scope["path"] == PREFIX)


def _is_from_a_foreign_page(scope: Scope) -> bool:
    if not header(scope["headers"], b"origin"):
        return False
    on_loopback = is_loopback(scope["server"][0])
    return is_foreign_page(scope.get("method", "GET"), scope["headers"], on_loopback=on_loopback)
