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
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from proxy.record.record import Record
from proxy.record.recorder import Recorder
from proxy.server import startup
from proxy.server.admin.app import FEED_PATH, admin_app
from proxy.server.app import App
from proxy.server.http.protocol import MAX_HEAD_BYTES, HttpProtocol
from proxy.server.prefix import MAIN
from proxy.server.profile import Profile
from proxy.server.socket.protocol import SocketProtocol
from proxy.settings import Settings
from proxy.turn.services import Services, Shared
from proxy.upstream.endpoint import Endpoint
from proxy.upstream.http.pool import HttpPool

# Longer than the SDKs keep an idle connection, so that it is never the proxy that closes one under a request.
_KEEP_ALIVE_SECONDS = 120
_SECONDS_FOR_ENDINGS = 4
# uvicorn's remarks on things that the proxy does on purpose.
_EXPECTED = ("ASGI callable returned without completing", "Unsupported upgrade", "No supported WebSocket library")
logging.getLogger("uvicorn.error").addFilter(lambda entry: not str(entry.msg).startswith(_EXPECTED))


class Proxy(uvicorn.Server):
    """Listens from the moment that it is made, and serves once it is run. It forwards only for profiles it is given."""

    def __init__(self, settings: Settings, on_record: Callable[[Record], None]) -> None:
        self._socket = startup.listen(settings.host, settings.port)
        host, port = self._socket.getsockname()[:2]
        self.address = f"{settings.host}:{port}"
        self.url = f"http://{_host_for_clients(host)}:{port}"
        self.recorder = Recorder(settings, on_record)
        self._grace_seconds = settings.shutdown_grace_seconds
        try:
            self._shared = Shared(settings)
        except ValueError as error:  # the folder for captures cannot be written to
            raise startup.StartError(str(error)) from None
        self._profiles: list[Profile] = []
        self._app = App(admin_app(self.recorder, settings))
        self._socket_protocol: Any = partial(SocketProtocol, self._shared.memory)
        config = uvicorn.Config(
            self._app,
            interface="asgi3",
            loop="uvloop",
            http=HttpProtocol,
            h11_max_incomplete_event_size=MAX_HEAD_BYTES,
            ws=self._socket_protocol if settings.websockets else "none",  # type: ignore[arg-type]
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

    def add_profile(
        self, name: str, settings: Settings, endpoint: Endpoint, middleware: Callable[[ASGIApp], ASGIApp] | None = None
    ) -> str:
        """Returns its URL, to which clients add `/v1`. A profile may be added while the proxy runs."""
        startup.refuse_own_address(settings.upstream, *self._socket.getsockname()[:2])
        if settings.websockets:
            # uvicorn sets a socket up before its path is known, so it has to suit every profile.
            self.config.ws = self._socket_protocol
            self.config.ws_max_size = max(self.config.ws_max_size, settings.max_body_bytes)
        profile = Profile(Services(settings, self.recorder, self._shared), HttpPool(endpoint))
        self._profiles.append(profile)
        self._app.profiles[name] = middleware(profile) if middleware else profile
        return self.url if name == MAIN else f"{self.url}/profiles/{name}"

    @property
    def requests(self) -> int:
        return self._app.requests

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

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self.recorder.flush()  # opens and prunes the ledger, or logs why not
        await super().startup(sockets)

    def _on_hang_up(self, _number: int, _frame: FrameType | None) -> None:
        """Both the shell and the terminal send one, so a second does not end the grace period."""
        self.should_exit = True

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal ends the grace period. Unlike uvicorn's handler, this one lets the process exit with 0."""
        if self.should_exit:
            asyncio.get_running_loop().call_soon_threadsafe(self._shared.stopping.set)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._shared.draining.set()
        self._end_feeds()
        stopping = asyncio.create_task(self._stop_after_grace())
        await super().shutdown(sockets)
        # Any turn still here has a client that stopped reading. It has been cancelled, and is writing its record.
        await asyncio.gather(*self.server_state.tasks, return_exceptions=True)
        self._shared.stopping.set()
        await stopping
        for profile in self._profiles:
            profile.services.ids.close()
        await self.recorder.close()
        if self._shared.captures:
            await self._shared.captures.close()

    def _end_feeds(self) -> None:
        """A feed whose reader has stopped reading is cut off, or uvicorn would wait the whole grace period for it."""
        self.recorder.feed.close()
        for connection in list(self.server_state.connections):
            scope = getattr(connection, "scope", None)
            is_a_feed = scope and scope["path"].endswith(FEED_PATH)
            if is_a_feed and connection.transport.get_write_buffer_size():
                connection.transport.abort()

    async def _stop_after_grace(self) -> None:
        asyncio.get_running_loop().call_later(self._grace_seconds, self._shared.stopping.set)
        await self._shared.stopping.wait()
        await asyncio.gather(*(profile.pool.close() for profile in self._profiles))


def _host_for_clients(listening_on: str) -> str:
    """A proxy that listens on every address is reached on loopback."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(listening_on, listening_on)
    return f"[{host}]" if ":" in host else host
