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

    def ask(self) -> asyncio.Task[None]:
        self._next = self._next or asyncio.create_task(self._run())
        return self._next

    async def join(self, most_seconds: float) -> None:
        """Wait for a round that begins after now. It goes on if the time runs out or the caller is cancelled."""
        await asyncio.wait([self.ask()], timeout=most_seconds)

    async def _run(self) -> None:
        async with self._running:
            self._next = None
            await self._job()
