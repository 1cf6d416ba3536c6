"""What earlier turns had to mend, so that a healed session is not refused again on every turn."""

import itertools
import threading
from collections import Counter, OrderedDict
from collections.abc import Iterable
from typing import Any, NamedTuple

from proxy.repair.heals import Heal
from proxy.repair.history import Fingerprint, History

MOST_PIECES = 20_000
_MOST_LESSONS_EACH = 8


class CachedRepair(NamedTuple):
    """How a piece of a request was mended. It holds nothing of what the piece says."""

    order: int
    """A heal can work on what an earlier one left, so they are repeated in the order in which they were made."""
    heal: Heal
    detail: Any
    chain: bytes | None
    """Set if the damage depends on what upstream holds: it then applies to this chain alone."""


class RepairCache:
    """Lessons by the hash of the damaged piece, for each key and model. It is bounded, and threads can share it."""

    def __init__(self, capacity: int = MOST_PIECES) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._orders = itertools.count()
        self._lessons: OrderedDict[tuple[bytes, Fingerprint], tuple[CachedRepair, ...]] = OrderedDict()
        self._sizes: dict[bytes, Counter[int]] = {}

    @property
    def is_empty(self) -> bool:
        return not self._sizes

    def next_order(self) -> int:
        with self._lock:
            return next(self._orders)

    def knows(self, scope: bytes) -> bool:
        return scope in self._sizes

    def recall(self, scope: bytes, history: History) -> list[tuple[int, CachedRepair]]:
        """The lessons that apply to pieces of this history, each with the piece's position."""
        found = []
        for position, fingerprint in history.fingerprints(self._sizes.get(scope, ())):
            with self._lock:
                if lessons := self._lessons.get((scope, fingerprint)):
                    self._lessons.move_to_end((scope, fingerprint))
                    found += [(position, lesson) for lesson in lessons]
        return found

    def keep(self, scope: bytes, learnt: Iterable[tuple[Fingerprint, CachedRepair]]) -> None:
        for fingerprint, lesson in learnt:
            with self._lock:
                known = self._lessons.pop((scope, fingerprint), ())
                if not known:
                    self._sizes.setdefault(scope, Counter())[fingerprint[0]] += 1
                others = (each for each in known if each != lesson)
                self._lessons[scope, fingerprint] = (*others, lesson)[-_MOST_LESSONS_EACH:]
                if len(self._lessons) > self._capacity:
                    self._forget_oldest()

    def _forget_oldest(self) -> None:
        (scope, (size, _)), _ = self._lessons.popitem(last=False)
        sizes = self._sizes[scope]
        sizes[size] -= 1
        if not sizes[size]:
            del sizes[size]
        if not sizes:
            del self._sizes[scope]
