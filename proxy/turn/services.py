"""What all the turns of one proxy share."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from proxy.record.recorder import Recorder
from proxy.repair.cache import RepairCache
from proxy.settings import Settings
from proxy.turn.memory import MemoryBudget
from proxy.turn.outages import Outages
from proxy.upstream.faults import FaultInjector

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# Up to this size, a body is worked on in one step of the event loop.
SMALL_BODY_BYTES = 256 * 1024


class Services:
    def __init__(self, settings: Settings, recorder: Recorder) -> None:
        self.settings = settings
        self.recorder = recorder
        self.memory = MemoryBudget(settings.max_buffered_bytes)
        self.repairs = RepairCache()
        self.outages = Outages()
        self.faults = FaultInjector(settings.inject)
        self.draining = asyncio.Event()
        """A shutdown has begun, and open turns have their grace period."""
        self.stopping = asyncio.Event()
        """The grace period is over."""
        # One thread, since a repair takes several times its body, and MAX_BUFFERED_BYTES counts each body once.
        self._worker = ThreadPoolExecutor(1, "bodies")

    async def work_on(self, size: int, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """A large body is worked on in a thread, so that other streams keep moving."""
        if size <= SMALL_BODY_BYTES:
            return work(*arguments)
        return await asyncio.get_running_loop().run_in_executor(self._worker, work, *arguments)
