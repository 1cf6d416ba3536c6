"""What all the requests of one proxy share."""

import asyncio
import gc
from collections.abc import Callable
from dataclasses import dataclass, field

from proxy.record.recorder import Recorder
from proxy.settings import Settings
from proxy.upstream import Upstream

_COLLECTION_DELAY_SECONDS = 0.2


@dataclass
class Services:
    settings: Settings
    upstream: Upstream
    recorder: Recorder
    stopping: bool = False
    on_stop: set[Callable[[], None]] = field(default_factory=set)
    _collection_is_due: bool = False

    def collect_garbage_soon(self) -> None:
        """A broken exchange leaves cycles of tracebacks that hold its body. The collector counts objects, not bytes."""

        def collect() -> None:
            self._collection_is_due = False
            gc.collect()

        if not self._collection_is_due:
            self._collection_is_due = True
            asyncio.get_running_loop().call_later(_COLLECTION_DELAY_SECONDS, collect)

    def stop(self) -> None:
        """End every open exchange: the grace period of a shutdown is over."""
        self.stopping = True
        for wake in list(self.on_stop):
            wake()
