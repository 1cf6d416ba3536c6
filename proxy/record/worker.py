"""A thread for calls that may hang, such as those to a database."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Worker:
    """Runs jobs in order. Unlike the threads of a `ThreadPoolExecutor`, a hung one does not keep the process alive."""

    def __init__(self, name: str, patience_seconds: float) -> None:
        self._patience = patience_seconds
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._busy_since: float | None = None
        threading.Thread(target=self._work, name=name, daemon=True).start()

    async def run(self, job: Callable[[], T]) -> T:
        """Raises `TimeoutError` when patience runs out, and at once while an earlier job has been running for longer.

        A job that has not begun by then is never run.
        """
        if (since := self._busy_since) and time.monotonic() - since >= self._patience:
            raise TimeoutError
        async with asyncio.timeout(self._patience):
            return await self._submit(job)

    async def until_idle(self) -> None:
        """However long that takes."""
        await self._submit(lambda: None)

    async def finish(self, last_job: Callable[[], object]) -> None:
        with suppress(TimeoutError):
            await self.run(last_job)
        self.stop()

    def stop(self) -> None:
        self._jobs.put(None)

    def _submit(self, job: Callable[[], T]) -> asyncio.Future[T]:
        done: Future[T] = Future()
        self._jobs.put((done, job))
        return asyncio.wrap_future(done)

    def _work(self) -> None:
        for done, job in iter(self._jobs.get, None):
            if done.set_running_or_notify_cancel():
                self._busy_since = time.monotonic()
                try:
                    result = job()
                except Exception as error:
                    self._busy_since = None
                    done.set_exception(error)
                else:
                    self._busy_since = None
                    done.set_result(result)
