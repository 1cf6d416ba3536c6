"""What the turns of one upstream remember for each other, so that neither waits nor effects multiply."""

import asyncio
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from cachetools import LRUCache, TTLCache

# An outage of which nothing has been heard for this long is taken to have passed.
_FORGOTTEN_AFTER_SECONDS = 300
# Azure can take half a minute to find a response that it has just stored.
_STORED_WITHIN_SECONDS = 60
_NEVER_STORED_SECONDS = 3600
_MOST_ENTRIES = 20_000
_MOST_ROUTES = 1000


class Caller(NamedTuple):
    """Limits are set for a key and a model, so an outage belongs to them."""

    account: bytes
    model_hash: int


class _Clock(NamedTuple):
    began_at: float
    heard_at: float


class _Stored(NamedTuple):
    account: bytes
    ended_at: float
    id_hashes: tuple[int, ...]


def now() -> float:
    return asyncio.get_running_loop().time()


class Outages:
    """Names from outside are kept as hashes, so that their length does not matter."""

    def __init__(self) -> None:
        self._clocks = LRUCache[Caller, dict[str, _Clock]](_MOST_ENTRIES)
        self._have_waited = TTLCache[bytes, None](_MOST_ENTRIES, _FORGOTTEN_AFTER_SECONDS, now)
        self._just_stored: deque[_Stored] = deque(maxlen=_MOST_ENTRIES)
        self._never_stored = TTLCache[bytes, None](_MOST_ENTRIES, _NEVER_STORED_SECONDS, now)
        self._with_effects = LRUCache[int, None](_MOST_ENTRIES)
        self._answering_routes: set[int] = set()

    def age(self, caller: Caller, status: str) -> float:
        """The seconds since this outage was first waited for, or 0 if it is new."""
        clock = self._running_clock(caller, status)
        return now() - clock.began_at if clock else 0

    def begin(self, caller: Caller, status: str) -> None:
        """Starts the outage's clock, unless it is running."""
        if not self._running_clock(caller, status):
            self._clocks.setdefault(caller, {})[status] = _Clock(now(), now())

    def note_error(self, caller: Caller, status: str) -> None:
        """An outage whose clock is running is not over yet."""
        if clock := self._running_clock(caller, status):
            self._clocks[caller][status] = clock._replace(heard_at=now())

    def note_success(self, caller: Caller, route: str) -> None:
        if caller in self._clocks:
            del self._clocks[caller]
        if len(self._answering_routes) < _MOST_ROUTES:
            self._answering_routes.add(hash(route))

    def has_answered(self, route: str) -> bool:
        return hash(route) in self._answering_routes

    def note_wait_in_vain(self, request_digest: bytes) -> None:
        self._have_waited[request_digest] = None

    def has_had_its_wait(self, request_digest: bytes) -> bool:
        return request_digest in self._have_waited

    def note_stored(self, account: bytes, ids: Iterable[str]) -> None:
        """The ids of a response that has ended well, and of its items."""
        ended_at = now()
        stored = self._just_stored
        while stored and stored[0].ended_at < ended_at - _STORED_WITHIN_SECONDS:
            stored.popleft()
        stored.append(_Stored(account, ended_at, tuple(map(hash, ids))))

    def was_just_stored(self, account: bytes, any_id: str) -> bool:
        since = now() - _STORED_WITHIN_SECONDS
        recent = (stored for stored in self._just_stored if stored.account == account and stored.ended_at >= since)
        return bool(any_id) and any(hash(any_id) in stored.id_hashes for stored in recent)

    def note_item_never_stored(self, account: bytes) -> None:
        """Some gateways lose every item, and each turn would then wait for one in vain."""
        self._never_stored[account] = None

    def stores_items(self, account: bytes) -> bool:
        return account not in self._never_stored

    def note_effects(self, response_id: str) -> None:
        """A turn that chains to this response can use a hosted tool that its own request does not show."""
        self._with_effects[hash(response_id)] = None

    def has_effects(self, response_id: str) -> bool:
        return hash(response_id) in self._with_effects

    def _running_clock(self, caller: Caller, status: str) -> _Clock | None:
        clock = self._clocks.get(caller, {}).get(status)
        return clock if clock and now() - clock.heard_at < _FORGOTTEN_AFTER_SECONDS else None
