"""Lets many turns share one trip to the ledger."""

import asyncio
from collections.abc import Awaitable, Callable


class Rounds:
    """Runs a job again and again, one round at a time.

    All who ask before a round has begun share it. So each waits for two rounds at most, however many they are.
    """

    def __init__(self, job: Callable[[], Awaitable[None]]) -> None:
        self._job = job
        self._running = asyncio.Lock()
        self._next: asyncio.Task[None] | None = None
        self._unfinished: set[asyncio.Task[None]] = set()

    def ask(self) -> asyncio.Task[None]:
        if self._next is None:
            self._next = asyncio.create_task(self._run())
            self._unfinished.add(self._next)
            self._next.add_done_callback(self._unfinished.discard)
        return self._next

    def cancel(self) -> None:
        self._next = None
        for task in self._unfinished:
            task.cancel()

    async def join(self, most_seconds: float) -> None:
        """Wait for a round that begins after now. It goes on if the time runs out or the caller is cancelled."""
        await asyncio.wait([self.ask()], timeout=most_seconds)

    async def _run(self) -> None:
        async with self._running:
            self._next = None
            await self._job()
