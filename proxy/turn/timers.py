"""A turn's two timers: for a heartbeat that the client is owed, and for an upstream that has stalled.

One task looks after both, since a timeout around each read would add a tenth to the cost of every token. That task
starts only when a timer could first be due, which most short turns never see.
"""

import asyncio
from typing import Any

from proxy.turn.attempt import LINGER_SECONDS, Attempt
from proxy.turn.delivery import Delivery


class Timers:
    """Around a block, they raise `TimeoutError` in it on a stall."""

    def __init__(self, attempt: Attempt, delivery: Delivery, *, keeps_beating: bool = False) -> None:
        self._attempt = attempt
        self._delivery = delivery
        self._keeps_beating = keeps_beating
        self._loop = asyncio.get_running_loop()
        self._stall = asyncio.timeout(None)
        # No deadline is ever set closer than this, so none is slept through.
        self._longest_sleep = min(LINGER_SECONDS, attempt.policy.settings.idle_seconds, delivery.heartbeat.max_silence)
        self._keeper: asyncio.TimerHandle | asyncio.Task[None]

    async def __aenter__(self) -> None:
        await self._stall.__aenter__()
        until_heartbeat = max(self._delivery.heartbeat.due_at - self._loop.time(), 0)
        self._keeper = self._loop.call_later(min(self._longest_sleep, until_heartbeat), self._start)

    async def __aexit__(self, *exception: Any) -> None:
        self._keeper.cancel()
        # A cancelled task keeps its frame. That cycle would keep the whole attempt until the next full collection.
        del self._keeper
        await self._stall.__aexit__(*exception)

    def _start(self) -> None:
        self._keeper = self._loop.create_task(self._keep_time())

    async def _keep_time(self) -> None:
        attempt = self._attempt
        heartbeat = self._delivery.heartbeat
        while (now := self._loop.time()) < attempt.stalls_at:
            if self._keeps_beating:
                heartbeat.owe()
            if heartbeat.is_due:
                await self._delivery.beat(attempt)
            else:
                deadlines = [now + self._longest_sleep, heartbeat.due_at, attempt.stalls_at]
                await asyncio.sleep(min(deadline for deadline in deadlines if deadline > now) - now)
        self._stall.reschedule(now)
