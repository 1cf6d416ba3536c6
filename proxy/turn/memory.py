"""MAX_BUFFERED_BYTES: one bound on the request bodies and held responses of all turns together.

Large turns may fill all of it but a sixteenth, which is kept for small ones. A turn with no other of its size
beside it always fits, so that no request is refused for good. What turns leave to spare holds the chains of sockets.
"""

import asyncio
import math
from contextlib import suppress
from typing import Self

from cachetools import LRUCache

from proxy.wire.errors import Problem, Refused

WAIT_SECONDS = 2
BUSY = Problem(
    503,
    "proxy_busy",
    "Turnguard: server error: open turns fill MAX_BUFFERED_BYTES. Try again in a moment.",
    retry_after=1,
)

_MOST_FOR_A_SMALL_TURN = 1024 * 1024
_METER_STEP_BYTES = 256 * 1024


class MemoryBudget:
    def __init__(self, limit: int) -> None:
        self.overdraft = asyncio.Lock()
        """Held by the one socket that may read a frame for which there is no room."""
        self.spare: LRUCache[object, tuple[bytes, ...]] = LRUCache(math.inf, lambda pieces: sum(map(len, pieces)))
        self._limit = limit
        self._kept_for_small = limit // 16
        self._small_turn = min(_MOST_FOR_A_SMALL_TURN, limit // 32)
        self._of_small = 0
        self._of_large = 0
        self._some_was_freed = asyncio.Event()

    def fits(self, old_size: int, new_size: int) -> bool:
        small, large = self._without(old_size)
        if new_size <= self._small_turn:
            return not small or small + new_size <= max(self._kept_for_small, self._limit - large)
        return not large or large + new_size <= self._limit - max(self._kept_for_small, small)

    def move(self, old_size: int, new_size: int) -> None:
        self._of_small, self._of_large = self._without(old_size)
        if new_size <= self._small_turn:
            self._of_small += new_size
        else:
            self._of_large += new_size
        if new_size < old_size:
            self._some_was_freed.set()
            self._some_was_freed.clear()
        else:
            self._evict()

    def keep_spare(self, owner: object, pieces: tuple[bytes, ...]) -> None:
        self.spare[owner] = pieces
        self._evict()

    async def some_is_freed(self) -> None:
        await self._some_was_freed.wait()

    def _evict(self) -> None:
        while self.spare and self.spare.currsize + self._of_small + self._of_large > self._limit:
            self.spare.popitem()

    def _without(self, size: int) -> tuple[int, int]:
        """The bytes of small turns and of large ones, less one turn of this size."""
        if size <= self._small_turn:
            return self._of_small - size, self._of_large
        return self._of_small, self._of_large - size


class MemoryShare:
    """One turn's part of the budget."""

    def __init__(self, budget: MemoryBudget) -> None:
        self.size = 0
        self._budget = budget

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)

    def can_be(self, size: int) -> bool:
        return size <= self.size or self._budget.fits(self.size, size)

    def resize(self, size: int) -> None:
        """For memory that is in use already."""
        self._budget.move(self.size, size)
        self.size = size

    async def reserve(self, size: int, patience: float = WAIT_SECONDS) -> None:
        """Waits briefly for room, and then raises `Refused`."""
        if not self.can_be(size):
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    while not self.can_be(size):
                        await self._budget.some_is_freed()
            if not self.can_be(size):
                raise Refused(BUSY)
        self.resize(size)


class ResponseMeter:
    """Counts what a turn keeps of its responses, on top of whatever else its share holds."""

    def __init__(self, share: MemoryShare, *, must_fit: bool) -> None:
        self._share = share
        self._must_fit = must_fit
        self._counted_bytes = 0

    def fits(self, size: int) -> bool:
        if abs(size - self._counted_bytes) < _METER_STEP_BYTES:
            return True
        rest = self._share.size - self._counted_bytes
        fits = not self._must_fit or self._share.can_be(rest + size)
        # The room is given back at once, or every other turn that reads before this one has ended would fail too.
        self._counted_bytes = size if fits else 0
        self._share.resize(rest + self._counted_bytes)
        return fits
