"""A turn's two timers: for a heartbeat that the client is owed, and for an upstream that has stalled.

One task looks after both, since a timeout around each read would add a tenth to the cost of every token.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from proxy.turn.attempt import LINGER_SECONDS
from proxy.turn.turn import Turn


@asynccontextmanager
async def timers(turn: Turn, *, keeps_beating: bool = False) -> AsyncIterator[None]:
    """Raises `TimeoutError` on a stall."""
    async with asyncio.timeout(None) as stall:
        task = asyncio.create_task(_keep_time(turn, stall, keeps_beating))
        try:
            yield
        finally:
            task.cancel()


async def _keep_time(turn: Turn, stall: asyncio.Timeout, keeps_beating: bool) -> None:
    attempt, heartbeat = turn.attempt, turn.heartbeat
    # No deadline is ever set closer than this, so none is slept through.
    longest_sleep = min(LINGER_SECONDS, turn.policy.settings.idle_seconds, heartbeat.max_silence)
    while (now := turn.now()) < attempt.stalls_at:
        heartbeat.is_owed |= keeps_beating
        if heartbeat.is_due:
            await turn.beat()
        else:
            deadlines = [now + longest_sleep, heartbeat.due_at, attempt.stalls_at]
            await asyncio.sleep(min(deadline for deadline in deadlines if deadline > now) - now)
    stall.reschedule(now)
