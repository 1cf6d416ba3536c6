"""What a turn is given to work with. Each profile has its own `Services`, so a turn need not know of profiles."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from proxy.capture.captures import Captures
from proxy.record.recorder import Recorder
from proxy.repair.cache import RepairCache
from proxy.settings import Settings
from proxy.turn.ids import IdMapping
from proxy.turn.memory import MemoryBudget
from proxy.turn.outages import Outages
from proxy.upstream.endpoint import host_and_port
from proxy.upstream.faults import FaultInjector

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

SMALL_BODY_BYTES = 256 * 1024
"""Up to this size, a body is worked on at once, in one step of the event loop."""
_USUAL_BODY_BYTES = 2 * 1024 * 1024
"""The history of a coding agent is seldom larger."""


class Workers:
    """Works on bodies in threads, so that other streams keep moving.

    Bodies of a usual size have one thread and larger ones another, so that the first never wait for the second.
    There are no more, because the work takes several times its body, while MAX_BUFFERED_BYTES counts each body once.
    Each busy thread also competes with the event loop for the GIL.
    """

    def __init__(self, name: str) -> None:
        self._for_usual = ThreadPoolExecutor(1, f"{name}-usual")
        self._for_large = ThreadPoolExecutor(1, f"{name}-large")

    async def run(self, size: int, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        if size <= SMALL_BODY_BYTES:
            return work(*arguments)
        thread = self._for_usual if size <= _USUAL_BODY_BYTES else self._for_large
        return await asyncio.get_running_loop().run_in_executor(thread, work, *arguments)


class Shared:
    """What all the profiles of one proxy have in common. None of it is learned from an upstream."""

    def __init__(self, settings: Settings) -> None:
        self.memory = MemoryBudget(settings.max_buffered_bytes)
        self.draining = asyncio.Event()
        """A shutdown has begun, and open turns have their grace period."""
        self.stopping = asyncio.Event()
        """The grace period is over."""
        self.readers = Workers("read")
        self.repairers = Workers("repair")
        self.captures = Captures(settings.capture, settings.retention_days) if settings.capture else None
        self._drills: dict[tuple[str, ...], FaultInjector] = {}

    def drill(self, settings: Settings) -> FaultInjector:
        """Profiles with the same INJECT share one drill, so that each fault strikes once."""
        return self._drills.setdefault(settings.inject, FaultInjector(settings.inject))


class Services:
    def __init__(self, settings: Settings, recorder: Recorder, shared: Shared | None = None) -> None:
        self.settings = settings
        self.upstream_name = host_and_port(settings.upstream)
        self.repairs = RepairCache()
        self.outages = Outages()
        self.ids = IdMapping(recorder, settings.upstream)

        shared = shared or Shared(settings)
        self.recorder = recorder
        self.memory = shared.memory
        self.faults = shared.drill(settings)
        self.draining = shared.draining
        self.stopping = shared.stopping
        self.captures = shared.captures
        self.read = shared.readers.run
        """For what every body needs, such as parsing. It never waits for a repair."""
        self.work_on = shared.repairers.run
        """For repairing or rewriting a body, which can take seconds."""
