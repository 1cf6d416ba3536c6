"""The proxy as a running server: the ASGI app, and a shutdown that lets streams finish."""

import asyncio
import logging
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.record.record import Record
from proxy.record.recorder import Recorder
from proxy.server import startup
from proxy.server.admin.app import PREFIX
from proxy.server.app import create_app
from proxy.server.socket.protocol import SocketProtocol
from proxy.settings import Settings
from proxy.turn.services import Services
from proxy.upstream.endpoint import Endpoint
from proxy.upstream.http.pool import HttpPool

# Longer than the SDKs keep an idle connection, so that it is never the proxy that closes one under a request.
_KEEP_ALIVE_SECONDS = 120
_SECONDS_FOR_ENDINGS = 4
_MAX_HEAD_BYTES = 256 * 1024
# uvicorn's remarks on things that the proxy does on purpose.
_EXPECTED = ("ASGI callable returned without completing", "Unsupported upgrade", "No supported WebSocket library")
logging.getLogger("uvicorn.error").addFilter(lambda entry: not str(entry.msg).startswith(_EXPECTED))


class Proxy(uvicorn.Server):
    """Listens from the moment that it is made, and serves once it is run."""

    def __init__(
        self,
        settings: Settings,
        on_record: Callable[[Record], None],
        endpoint: Endpoint | None = None,
        middleware: Callable[[ASGIApp], ASGIApp] | None = None,
    ) -> None:
        self._socket = startup.listen(settings.host, settings.port)
        host, port = self._socket.getsockname()[:2]
        reachable = (
            "127.0.0.1" if host == "0.0.0.0" else "[::1]" if host == "::" else f"[{host}]" if ":" in host else host
        )
        self.address = f"{settings.host}:{port}"
        self.url = f"http://{reachable}:{port}"
        self.requests = 0
        startup.refuse_own_address(settings.upstream, host, port)
        recorder = Recorder(settings, on_record)
        self.recorder = recorder
        self._services = Services(settings, recorder)
        self._pool = HttpPool(endpoint or startup.reach_upstream(settings.upstream))
        self._routes = create_app(self._services, self._pool)
        config = uvicorn.Config(
            middleware(self._app) if middleware else self._app,
            interface="asgi3",
            loop="uvloop",
            http="h11",  # unlike httptools, it keeps the body of a request that offers `h2c`, as Java's client does
            h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
            ws=partial(SocketProtocol, self._services.memory) if settings.websockets else "none",  # type: ignore[arg-type]
            ws_max_size=settings.max_body_bytes,
            ws_per_message_deflate=False,
            ws_ping_timeout=None,  # a client that reads only during its turns is as well served as without the proxy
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
        # A closed terminal stops the proxy as SIGTERM does, unless it was started with nohup.
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, self._on_hang_up)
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
        self.requests += not scope["path"].startswith(PREFIX)
        await self._routes(scope, receive, send)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self._services.recorder.flush()  # opens and prunes the ledger, or logs why not
        await super().startup(sockets)

    def _on_hang_up(self, _number: int, _frame: FrameType | None) -> None:
        """Both the shell and the terminal send one, so a second does not end the grace period."""
        self.should_exit = True

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal ends the grace period. Unlike uvicorn's handler, this one lets the process exit with 0."""
        if self.should_exit:
            asyncio.get_running_loop().call_soon_threadsafe(self._services.stopping.set)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        services = self._services
        services.draining.set()
        stopping = asyncio.create_task(self._stop_after_grace())
        await super().shutdown(sockets)
        # Any turn still here has a client that stopped reading. It has been cancelled, and is writing its record.
        await asyncio.gather(*self.server_state.tasks, return_exceptions=True)
        services.stopping.set()
        await stopping
        await services.recorder.close()

    async def _stop_after_grace(self) -> None:
        services = self._services
        asyncio.get_running_loop().call_later(services.settings.shutdown_grace_seconds, services.stopping.set)
        await services.stopping.wait()
        await self._pool.close()
