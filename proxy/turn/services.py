"""What all the requests of one proxy share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from proxy.record.recorder import Recorder
from proxy.settings import Settings
from proxy.upstream import Upstream


@dataclass
class Services:
    settings: Settings
    upstream: Upstream
    recorder: Recorder
    stopping: bool = False
    on_stop: set[Callable[[], None]] = field(default_factory=set)

    def stop(self) -> None:
        """End every open exchange: the grace period of a shutdown is over."""
        self.stopping = True
        for wake in list(self.on_stop):
            wake()
