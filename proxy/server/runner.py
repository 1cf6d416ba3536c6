"""The proxy as a running server: start-up checks, the ASGI app, and a shutdown that lets streams finish."""

import asyncio
import errno
import ipaddress
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from urllib.parse import urlsplit

import anyio.lowlevel
import httpx
import uvicorn
from starlette.types import Receive, Scope, Send

from proxy.record.record import Record
from proxy.record.recorder import Recorder
from proxy.server import admin
from proxy.server.delivery import Client
from proxy.server.routing import route
from proxy.settings import PREFIX, Settings
from proxy.turn.services import Services
from proxy.upstream import Upstream

# Longer than the SDKs keep an idle connection, so that it is never the proxy that closes one under a request.
_KEEP_ALIVE_SECONDS = 120
_SECONDS_FOR_ENDINGS = 4
# uvicorn's remarks on things that the proxy does on purpose.
_EXPECTED = ("ASGI callable returned without completing", "Unsupported upgrade", "No supported WebSocket library")
logging.getLogger("uvicorn.error").addFilter(lambda entry: not str(entry.msg).startswith(_EXPECTED))


class StartError(Exception):
    """Its text is one line that names the cause."""


class Proxy(uvicorn.Server):
    """Listens from the moment that it is made, and serves once it is run."""

    def __init__(self, settings: Settings, on_record: Callable[[Record], None]) -> None:
        self._socket = _listen(settings.host, settings.port)
        host, port = self._socket.getsockname()[:2]
        reachable = (
            "127.0.0.1" if host == "0.0.0.0" else "[::1]" if host == "::" else f"[{host}]" if ":" in host else host
        )
        self.address = f"{settings.host}:{port}"
        self.url = f"http://{reachable}:{port}"
        self.requests = 0
        if _is_own_address(settings.upstream, host, port):
            raise StartError(
                f"{PREFIX}UPSTREAM is the proxy itself ({self.address}); set it to the API behind the proxy"
            )
        recorder = Recorder(settings.ledger, settings.retention_days, on_record)
        self._services = Services(settings, _upstream(settings.upstream), recorder)
        self._admin = admin.admin_app(self._services)
        config = uvicorn.Config(
            self._app,
            interface="asgi3",
            loop="uvloop",
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=int(settings.shutdown_grace_seconds) + _SECONDS_FOR_ENDINGS,
        )
        super().__init__(config)

    def serve_forever(self) -> None:
        self.run([self._socket])

    @contextmanager
    def in_background(self) -> Iterator[None]:
        thread = threading.Thread(target=self.serve_forever, name="proxy")
        thread.start()
        try:
            yield
        finally:
            self.should_exit = True
            thread.join()

    async def _app(self, scope: Scope, receive: Receive, send: Send) -> None:
        # FastAPI serves only the proxy's own routes: its middleware would cost every token, and it decodes paths.
        if scope["path"] == admin.PREFIX or scope["path"].startswith(admin.PREFIX + "/"):
            await self._admin(scope, receive, send)
        else:
            self.requests += 1
            client = Client(scope, receive, send)
            await client.deliver(route(self._services, scope, client.body()))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await anyio.lowlevel.checkpoint()  # loads its backend now, which would fail later if file descriptors ran out
        await self._services.recorder.flush()  # opens and prunes the ledger, or logs why not
        await super().startup(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal ends the grace period. Unlike uvicorn's handler, this one lets the process exit with 0."""
        if self.should_exit:
            asyncio.get_running_loop().call_soon_threadsafe(self._services.stop)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        services = self._services
        asyncio.get_running_loop().call_later(services.settings.shutdown_grace_seconds, services.stop)
        await super().shutdown(sockets)
        # Any turn still here has a client that stopped reading. It has been cancelled, and is writing its record.
        await asyncio.gather(*self.server_state.tasks, return_exceptions=True)
        await services.recorder.close()
        await services.upstream.close()


def _listen(host: str, port: int) -> socket.socket:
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


def _upstream(url: str) -> Upstream:
    try:
        return Upstream(url)
    except OSError as error:
        raise StartError(f"SSL_CERT_FILE ({os.environ.get('SSL_CERT_FILE')}) cannot be loaded: {error}") from None
    except (ValueError, httpx.InvalidURL):
        raise StartError("HTTPS_PROXY or HTTP_PROXY is not an http:// or https:// URL") from None
