"""What earlier turns have learnt, so that a healed session is not refused again on every turn.

It holds hashes, and nothing of what a request says. It is bounded, and threads can share it.
"""

import itertools
import math
import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

from cachetools import TTLCache

from proxy.repair.history import Fingerprint
from proxy.repair.rules import Rule
from proxy.repair.simplify.steps import Steps

MOST_PIECES = 20_000
TTL_SECONDS = 3600
FAILURE_TTL_SECONDS = 300
_REMINDER_TTL_SECONDS = 24 * 3600
_MOST_SCOPES = 1000
_MOST_ENTRIES_EACH = 8
_SIZE_CLASSES = 1024


class CachedRepair(NamedTuple):
    """How a rule repaired one piece of a request."""

    order: int
    """Repairs and plans are repeated in the order in which they were first made."""
    expires: float
    rule: Rule
    detail: Any
    chain: bytes | None = None
    """Set if the damage depends on what upstream holds. The repair then applies to this chain alone."""
    context: int = 0
    """A hash of the neighbours that the damage depends on. The repair applies only beside the same ones."""
    is_named: bool = True
    """False for an item that was only suspected. It is repaired only together with one that upstream named."""


Notes = list[tuple[Fingerprint, CachedRepair]]


class Plan(NamedTuple):
    """How a search ended."""

    order: int
    expires: float
    error: bytes
    """The digest of the error that started the search."""
    steps: Steps
    """The steps that upstream accepted. There are none if the search was in vain."""
    heals: tuple[tuple[Fingerprint, CachedRepair], ...] = ()
    """The repairs that rules made on top of the steps. They are cached once the plan is confirmed."""
    is_confirmed: bool = False
    covers_new_items: bool = False

    @property
    def has_a_next_stage(self) -> bool:
        """Whether it could be trusted further than it is."""
        return bool(self.steps) and not self.covers_new_items


Entry = TypeVar("Entry", CachedRepair, Plan)


class Shelf(Generic[Entry]):
    """Entries by fingerprint, within a scope."""

    def __init__(self, capacity: int, **options: Any) -> None:
        self.was_used = False
        self._lock = threading.Lock()
        self._entries: TTLCache[tuple[int, Fingerprint], list[Entry]] = TTLCache(capacity, TTL_SECONDS, **options)
        self._sizes: TTLCache[int, set[int]] = TTLCache(_MOST_SCOPES, TTL_SECONDS, **options)

    def now(self) -> float:
        with self._lock:
            return self._entries.timer()

    def knows(self, scope: int) -> bool:
        with self._lock:
            return scope in self._sizes

    def size_filter(self, scope: int) -> Callable[[int], bool]:
        """Whether a piece of some size may have an entry. This spares most pieces from being hashed."""
        with self._lock:
            sizes = self._sizes.get(scope, set())
        return lambda size: size % _SIZE_CLASSES in sizes

    def get(self, scope: int, key: Fingerprint) -> list[Entry]:
        with self._lock:
            now = self._entries.timer()
            return [entry for entry in self._entries.get((scope, key), ()) if entry.expires > now]

    def put(self, scope: int, key: Fingerprint, entry: Entry) -> None:
        """This replaces any earlier state of the same entry."""
        with self._lock:
            self.was_used = True
            entries = self._others(scope, key, entry)
            entries.append(entry)
            self._entries[scope, key] = entries[-_MOST_ENTRIES_EACH:]
            sizes = self._sizes.get(scope, set())
            sizes.add(key[0] % _SIZE_CLASSES)
            self._sizes[scope] = sizes

    def remove(self, scope: int, key: Fingerprint, entry: Entry) -> None:
        with self._lock:
            self._entries[scope, key] = self._others(scope, key, entry)

    def _others(self, scope: int, key: Fingerprint, entry: Entry) -> list[Entry]:
        return [other for other in self._entries.get((scope, key), ()) if other.order != entry.order]


class ShortenedCalls:
    """The calls that a model had to shorten, by a hash of the account and the `call_id`."""

    def __init__(self, capacity: int, **options: Any) -> None:
        self.was_used = False
        self._lock = threading.Lock()
        self._hashes: TTLCache[int, None] = TTLCache(capacity, _REMINDER_TTL_SECONDS, **options)

    def add(self, account: bytes, call_ids: Iterable[str]) -> None:
        with self._lock:
            for call_id in call_ids:
                self.was_used = True
                self._hashes[hash((account, call_id))] = None

    def among(self, account: bytes, call_ids: Iterable[str]) -> set[str]:
        with self._lock:
            if not self._hashes:
                return set()
            found = {call_id for call_id in call_ids if hash((account, call_id)) in self._hashes}
        self.add(account, found)  # each lasts for as long as its session uses it
        return found


class RepairCache:
    def __init__(self, capacity: int = MOST_PIECES, **options: Any) -> None:
        """The options go to `TTLCache`, which takes a `timer`."""
        self.repairs = Shelf[CachedRepair](capacity, **options)
        """Repairs, by the fingerprint of the damaged piece."""
        self.plans = Shelf[Plan](capacity, **options)
        """Plans, by the refused history and by each response that was made of it."""
        self.shortened_calls = ShortenedCalls(capacity, **options)
        self._orders = itertools.count()

    def knows(self, scope: int) -> bool:
        """Every turn asks this, and in most processes nothing is ever cached."""
        was_used = self.repairs.was_used or self.plans.was_used
        return was_used and (self.repairs.knows(scope) or self.plans.knows(scope))

    def new_repair(self, rule: Rule, detail: Any = None, chain: bytes | None = None) -> CachedRepair:
        expires = self.repairs.now() + TTL_SECONDS if rule.expires else math.inf
        return CachedRepair(next(self._orders), expires, rule, detail, chain)

    def new_plan(self, error: bytes, steps: Steps) -> Plan:
        lifetime = TTL_SECONDS if steps else FAILURE_TTL_SECONDS
        return Plan(next(self._orders), self.plans.now() + lifetime, error, steps)
