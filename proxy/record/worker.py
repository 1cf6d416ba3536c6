"""Runs calls to the ledger off the event loop, with a deadline."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Worker:
    """An executor with one thread, so its jobs run in order."""

    def __init__(self, name: str, patience_seconds: float) -> None:
        self._executor = ThreadPoolExecutor(1, name)
        self._patience = patience_seconds
        self._overdue: Future[Any] | None = None

    async def run(self, job: Callable[[], T]) -> T:
        """Raises `TimeoutError` when patience runs out, and at once while a job that timed out is still running."""
        if self._overdue and self._overdue.running():
            raise TimeoutError
        submitted = self._executor.submit(job)
        try:
            async with asyncio.timeout(self._patience):
                return await asyncio.wrap_future(submitted)
        except TimeoutError:
            if submitted.running():
                self._overdue = submitted
            raise

    async def until_idle(self) -> None:
        """This has no deadline."""
        await asyncio.wrap_future(self._executor.submit(lambda: None))

    def stop(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
