"""Whether the ledger works, for the log, the metrics and the page."""

import logging
from collections.abc import Callable
from typing import Literal, TypeVar

from proxy.record.database import LedgerError, not_answering
from proxy.record.metrics import Metrics
from proxy.record.worker import Worker

T = TypeVar("T")
Operation = Literal["write", "prune", "map", "lookup"]

log = logging.getLogger("turnguard")


class LedgerHealth:
    def __init__(self, name: str, metrics: Metrics) -> None:
        self._name = name
        self._failures = metrics.ledger_failures
        self._troubles: dict[Operation, str] = {}

    @property
    def trouble(self) -> str:
        """Why the ledger is not being written, if it is not."""
        return self._troubles.get("write") or self._troubles.get("map", "")

    async def attempt(self, operation: Operation, worker: Worker, job: Callable[[], T]) -> T | None:
        """The job's result, or None if the ledger failed. A cause is logged once, and not once for each turn."""
        try:
            result = await worker.run(job)
        except (LedgerError, TimeoutError) as error:
            self._failures(operation).inc()
            trouble = str(error if isinstance(error, LedgerError) else not_answering(self._name))
            if trouble not in self._troubles.values():
                log.error("%s; turns go on", trouble)
            self._troubles[operation] = trouble
            return None
        if self._troubles.pop(operation, None) and operation in ("write", "map"):
            self._troubles.clear()
            log.info("the ledger is being written again")
        return result
