"""What all the requests of one proxy share."""

import asyncio
import gc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from proxy.drivers.memory import MemoryBudget
from proxy.record.recorder import Recorder
from proxy.repair.cache import RepairCache
from proxy.settings import Settings
from proxy.upstream.endpoint import Endpoint
from proxy.upstream.http import SMALL_BODY_BYTES, HttpClient

T = TypeVar("T")

_COLLECTION_DELAY_SECONDS = 0.2
_DEAD_SOCKETS_IN_A_SHORT_PAUSE = 150  # a collection takes about 0.2 ms for each socket, open or dead


class Services:
    def __init__(self, settings: Settings, endpoint: Endpoint, recorder: Recorder) -> None:
        self.settings = settings
        self.endpoint = endpoint
        self.recorder = recorder
        self.http = HttpClient(endpoint)
        self.memory = MemoryBudget(settings.max_buffered_bytes)
        self.mended = RepairCache()
        self.draining = False
        self.on_drain: set[Callable[[], None]] = set()
        """One for each open socket that is guarded."""
        self.stopping = False
        self.on_stop: set[Callable[[], None]] = set()
        """One for each open turn, relay or tunnel."""
        # One thread, since a repair takes several times its body, and MAX_BUFFERED_BYTES counts each body once.
        self._worker = ThreadPoolExecutor(1, "bodies")
        self._collection_is_due = False
        self._dead_sockets = 0

    async def work_on(self, size: int, work: Callable[[], T]) -> T:
        """A large body is worked on in a thread, so that other streams keep moving."""
        if size <= SMALL_BODY_BYTES:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._worker, work)

    def collect_garbage_soon(self) -> None:
        """A broken exchange leaves cycles of tracebacks that hold its body. The collector counts objects, not bytes."""

        def collect() -> None:
            self._collection_is_due, self._dead_sockets = False, 0
            gc.collect()

        if not self._collection_is_due:
            self._collection_is_due = True
            asyncio.get_running_loop().call_later(_COLLECTION_DELAY_SECONDS, collect)

    def note_closed_socket(self) -> None:
        """The libraries leave it in a cycle, with its key and last frames, which only a full collection would free.

        That holds up all that is open. So it waits until the dead are the more, and is never a long one with any open.
        """
        self._dead_sockets += 1
        still_open = max(len(self.on_drain), len(self.on_stop))
        if not still_open or still_open < self._dead_sockets <= _DEAD_SOCKETS_IN_A_SHORT_PAUSE:
            self.collect_garbage_soon()

    def drain(self) -> None:
        """A shutdown has begun, and open turns have their grace period."""
        self.draining = True
        for notify in list(self.on_drain):
            notify()

    def stop(self) -> None:
        """End every open exchange: the grace period of a shutdown is over."""
        self.stopping = True
        for wake in list(self.on_stop):
            wake()
