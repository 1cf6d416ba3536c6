"""Codex routes by its login, but not at the proxy's address. So under `run` the proxy does that for it."""

import json
import logging
from dataclasses import dataclass
from functools import partial
from typing import Self

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_GOVERNMENT_KEYS = ("sk-proj-fedramp-", "sk-svcacct-fedramp-")
_ROUTING_HEADER = b"x-openai-account-routing-override"
_CHANGED = "Codex's login has changed, and may belong to another host; start `turnguard run` again"

log = logging.getLogger("turnguard")


@dataclass(frozen=True)
class Login:
    """The login for which the upstream was chosen: a ChatGPT workspace, or a kind of API key."""

    account: str | None = None
    routing: str = "NO_CONSTRAINT"
    is_government: bool = False

    @classmethod
    def of_key(cls, key: str) -> Self:
        return cls(is_government=key.startswith(_GOVERNMENT_KEYS))

    def middleware(self, app: ASGIApp) -> ASGIApp:
        return partial(self._serve, app)

    async def _serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_without_redirect(message: Message) -> None:
            """Codex follows no redirect out of a workspace's region, but it would follow one from the proxy."""
            if 300 <= message.get("status", 0) < 400:
                message = {
                    **message,
                    "headers": [pair for pair in message["headers"] if pair[0].lower() != b"location"],
                }
            await send(message)

        if self._is_another({name: value.decode("latin-1") for name, value in scope["headers"]}):
            await _refuse(scope, send)
            return
        if self.routing != "NO_CONSTRAINT":
            others = (pair for pair in scope["headers"] if pair[0] != _ROUTING_HEADER)
            scope = {**scope, "headers": [*others, (_ROUTING_HEADER, self.routing.encode())]}
        await app(scope, receive, send_without_redirect if self.account else send)

    def _is_another(self, headers: dict[bytes, str]) -> bool:
        if b"authorization" not in headers:
            return False
        is_government = headers[b"authorization"].removeprefix("Bearer ").startswith(_GOVERNMENT_KEYS)
        return headers.get(b"chatgpt-account-id") != self.account or is_government != self.is_government


async def _refuse(scope: Scope, send: Send) -> None:
    """With 400, which Codex shows and does not retry."""
    log.warning(_CHANGED)
    error = {"type": "invalid_request_error", "code": "login_changed", "message": f"Turnguard: {_CHANGED}."}
    kind = "websocket.http" if scope["type"] == "websocket" else "http"
    await send({"type": f"{kind}.response.start", "status": 400, "headers": [(b"content-type", b"application/json")]})
    await send({"type": f"{kind}.response.body", "body": json.dumps({"error": error}).encode()})
