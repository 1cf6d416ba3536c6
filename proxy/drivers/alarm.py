"""Breaks off a wait for upstream, at a deadline or when the proxy stops.

`asyncio.timeout` would set a timer and cancel it again for every token. This one stays set between waits.
"""

import asyncio
from types import TracebackType
from typing import Any

from proxy.drivers.services import Services
from proxy.turn.signals import NEVER
from proxy.upstream.errors import UpstreamError

_LAST_LOOK_SECONDS = 0.01


class Stopped(UpstreamError):
    def __init__(self) -> None:
        super().__init__("the proxy is shutting down")


class Alarm:
    """A `with` block around one wait. It raises `TimeoutError` until it is set again, and `Stopped` for good."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._waiting: asyncio.Task[Any] | None = None
        self._has_rung = False
        services.on_stop.add(self._ring)
        if services.stopping:
            self._ring()

    def set(self, deadline: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_at(deadline, self._ring) if deadline < NEVER else None
        self._has_rung = self._services.stopping

    def close(self) -> None:
        self._services.on_stop.discard(self._ring)
        self.set(NEVER)

    def __enter__(self) -> None:
        if self._has_rung and self._services.stopping:
            raise Stopped
        if self._has_rung:
            # It rang while the client was being slow. What upstream sent meanwhile comes first, or that is a stall.
            self.set(self._loop.time() + _LAST_LOOK_SECONDS)
        self._waiting = asyncio.current_task(self._loop)

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        task, self._waiting = self._waiting, None
        # Any other cancellation, such as the client's hanging up, comes first.
        if self._has_rung and task and task.uncancel() == 0 and kind is asyncio.CancelledError:
            raise Stopped() if self._services.stopping else TimeoutError() from None

    def _ring(self) -> None:
        if self._waiting and not self._has_rung:
            self._waiting.cancel()
        self._has_rung = True
