"""The repairs of earlier turns, so that a healed session is not refused again on every turn."""

import itertools
import math
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from cachetools import TTLCache

from proxy.repair.history import Fingerprint
from proxy.repair.rules import Rule

MOST_PIECES = 20_000
TTL_SECONDS = 3600
FAILURE_TTL_SECONDS = 300
_REMINDER_TTL_SECONDS = 24 * 3600
_MOST_SCOPES = 1000
_MOST_REPAIRS_EACH = 8
_SIZE_CLASSES = 1024


class CachedRepair(NamedTuple):
    """How a piece of a request was repaired. It holds nothing of what the piece says."""

    order: int
    """A repair can work on what an earlier one left, so they are repeated in the order in which they were made."""
    expires: float
    rule: Rule | None
    """None if the request was simplified. The detail is then the plan."""
    detail: Any
    chain: bytes | None = None
    """Set if the damage depends on what upstream holds. The repair then applies to this chain alone."""
    context: int = 0
    """A hash of the neighbours that the damage depends on. The repair applies only beside the same ones."""
    is_named: bool = True
    """False for an item that was only suspected. It is repaired only together with one that upstream named."""


class RepairCache:
    """Repairs by the fingerprint of the damaged piece, within a scope. It is bounded, and threads can share it."""

    def __init__(self, capacity: int = MOST_PIECES, **options: Any) -> None:
        """The options go to `TTLCache`, which takes a `timer`."""
        self._lock = threading.Lock()
        self._orders = itertools.count()
        self._repairs = TTLCache[tuple[bytes, Fingerprint], tuple[CachedRepair, ...]](capacity, TTL_SECONDS, **options)
        self._sizes = TTLCache[bytes, set[int]](_MOST_SCOPES, TTL_SECONDS, **options)
        self._failures = TTLCache[tuple[bytes, Fingerprint], bytes](_MOST_SCOPES, FAILURE_TTL_SECONDS, **options)
        self._shortened_calls = TTLCache[int, None](capacity, _REMINDER_TTL_SECONDS, **options)

    def put_shortened(self, account: bytes, call_ids: Iterable[str]) -> None:
        with self._lock:
            self._shortened_calls.update({hash((account, call_id)): None for call_id in call_ids})

    def shortened_among(self, account: bytes, call_ids: Iterable[str]) -> set[str]:
        with self._lock:
            if not self._shortened_calls:
                return set()
            found = {call_id for call_id in call_ids if hash((account, call_id)) in self._shortened_calls}
        self.put_shortened(account, found)  # they last for as long as their session uses them
        return found

    def new_repair(self, rule: Rule | None, detail: Any = None, chain: bytes | None = None) -> CachedRepair:
        with self._lock:
            expires = self._repairs.timer() + TTL_SECONDS if rule is None or rule.expires else math.inf
            return CachedRepair(next(self._orders), expires, rule, detail, chain)

    def knows(self, scope: bytes) -> bool:
        with self._lock:
            return scope in self._sizes

    def size_filter(self, scope: bytes) -> Callable[[int], bool]:
        """Whether a piece of some size may have a repair. This spares most pieces from being hashed."""
        with self._lock:
            sizes = self._sizes.get(scope, set())
        return lambda size: size % _SIZE_CLASSES in sizes

    def get(self, scope: bytes, fingerprint: Fingerprint) -> list[CachedRepair]:
        with self._lock:
            now = self._repairs.timer()
            return [repair for repair in self._repairs.get((scope, fingerprint), ()) if repair.expires > now]

    def put(self, scope: bytes, repairs: Iterable[tuple[Fingerprint, CachedRepair]]) -> None:
        for fingerprint, repair in repairs:
            with self._lock:
                others = (each for each in self._repairs.get((scope, fingerprint), ()) if each != repair)
                self._repairs[scope, fingerprint] = (*others, repair)[-_MOST_REPAIRS_EACH:]
                self._sizes[scope] = sizes = self._sizes.get(scope, set())
                sizes.add(fingerprint[0] % _SIZE_CLASSES)

    def put_failure(self, scope: bytes, session: Fingerprint, error: bytes) -> None:
        """Note that no step of simplifying cured the error with this hash."""
        with self._lock:
            self._failures[scope, session] = error

    def has_failed(self, scope: bytes, sessions: Iterable[Fingerprint], error: bytes) -> bool:
        for session in sessions:
            with self._lock:
                if self._failures.get((scope, session)) == error:
                    return True
        return False
