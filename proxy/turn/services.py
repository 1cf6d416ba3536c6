"""What a turn is given to work with. Each profile has its own `Services`, so a turn need not know of profiles."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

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

# Up to this size, a body is worked on in one step of the event loop.
SMALL_BODY_BYTES = 256 * 1024


class Shared:
    """What all the profiles of one proxy have in common. None of it is learned from an upstream."""

    def __init__(self, settings: Settings) -> None:
        self.memory = MemoryBudget(settings.max_buffered_bytes)
        self.draining = asyncio.Event()
        """A shutdown has begun, and open turns have their grace period."""
        self.stopping = asyncio.Event()
        """The grace period is over."""
        # One thread, since a repair takes several times its body, and MAX_BUFFERED_BYTES counts each body once.
        self.worker = ThreadPoolExecutor(1, "bodies")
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
        self._worker = shared.worker

    async def work_on(self, size: int, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """A large body is worked on in a thread, so that other streams keep moving."""
        if size <= SMALL_BODY_BYTES:
            return work(*arguments)
        return await asyncio.get_running_loop().run_in_executor(self._worker, work, *arguments)
