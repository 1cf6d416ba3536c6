"""Reads the ledger for the page and the routes, away from the event loop."""

from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from proxy.record.database import not_answering
from proxy.record.ledger import Ledger, Location
from proxy.record.worker import Worker

T = TypeVar("T")
_PATIENCE_SECONDS = 10


class LedgerReader:
    """One read at a time, however many pages are open, so that they cannot crowd out the turns."""

    def __init__(self, location: Location) -> None:
        self._ledger = Ledger(location)
        self._worker = Worker("ledger-reads", _PATIENCE_SECONDS)

    async def read(self, query: Callable[[Ledger], T]) -> T:
        def run() -> T:
            with closing(self._ledger):
                return query(self._ledger)

        try:
            return await self._worker.run(run)
        except TimeoutError:
            raise not_answering(self._ledger.name) from None
