"""The id mapping.

A response that was retried keeps the id that the client has already seen, while upstream stores it under another.
So does a resumed message, and a response or an item whose id was minted or steadied. A later request names the id
that was shown, and this gives the real one.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Collection

from cachetools import LRUCache, TTLCache

from proxy.record.recorder import LOOKUP_SECONDS, Recorder
from proxy.record.rounds import Rounds
from proxy.wire.shape.kinds import MAPPED_ID_PREFIXES

_MOST_REMEMBERED = 20_000
_UNMAPPED_ITEM_SECONDS = 60
_LONGEST_ID = 2000


class IdMapping:
    """One upstream's mapping. It is kept in the ledger, so it outlives the process and a fleet shares it."""

    def __init__(self, recorder: Recorder, upstream: str) -> None:
        self._recorder = recorder
        # Two upstreams may hand out the same id, so each key in the ledger starts with a hash of the upstream's URL.
        url = upstream.partition("?")[0].rstrip("/")
        self._key_prefix = hashlib.blake2b(url.encode(errors="replace"), digest_size=6).hexdigest() + " "
        self._known = LRUCache[str, str](_MOST_REMEMBERED)
        self._ended_here: OrderedDict[str, None] = OrderedDict()  # each turn adds one, and an LRUCache is slow
        # A response with no mapping may still be open on another proxy, so the ledger is asked about it each time.
        # An item is named only after its turn has ended, so "no mapping" is remembered for a while.
        self._unmapped_items: TTLCache[str, None] = TTLCache(_MOST_REMEMBERED, _UNMAPPED_ITEM_SECONDS)
        self._wanted: set[str] = set()
        self._lookups = Rounds(self._look_up)

    async def save(self, shown_id: str, real_id: str) -> None:
        """The mapping is in the ledger when this returns. If the ledger fails, it is kept until it can be written."""
        self._known[shown_id] = real_id
        self._ended_here.pop(shown_id, None)
        if _fits_the_ledger(shown_id) and _fits_the_ledger(real_id):
            await self._recorder.writer.save_mapping(self._key_prefix + shown_id, real_id)

    def note_ended(self, response_id: str) -> None:
        """Only the proxy that served a response maps its id, so this one need never ask the ledger about it."""
        if len(response_id) <= _LONGEST_ID and response_id not in self._known:
            self._ended_here[response_id] = None
            if len(self._ended_here) > _MOST_REMEMBERED:
                self._ended_here.popitem(last=False)

    async def real_ids(self, shown_ids: Collection[str]) -> dict[str, str]:
        """Upstream's id for each shown id that differs from it. If the ledger cannot say, an id is taken to be real."""
        unknown = [shown for shown in shown_ids if not self._recall(shown) and _fits_the_ledger(shown)]
        if unknown:
            self._wanted.update(unknown)
            await self._lookups.join(LOOKUP_SECONDS)
        return {shown: real for shown in shown_ids if (real := self._recall(shown)) and real != shown}

    def close(self) -> None:
        """Give up the lookups that have not ended."""
        self._lookups.cancel()

    def _recall(self, shown_id: str) -> str | None:
        unsaved = self._recorder.writer.unsaved_mappings
        if real_id := unsaved.get(self._key_prefix + shown_id) or self._known.get(shown_id):
            return real_id
        is_real = shown_id in self._ended_here or shown_id in self._unmapped_items
        return shown_id if is_real else None

    async def _look_up(self) -> None:
        wanted = list(self._wanted)
        self._wanted.clear()
        # Releases before 0.4 stored the bare id as the key.
        keys = [*wanted, *(self._key_prefix + shown_id for shown_id in wanted)]
        found = await self._recorder.stored_mappings(keys)
        if found is None:
            return
        for shown_id in wanted:
            if real_id := found.get(self._key_prefix + shown_id) or found.get(shown_id):
                self._known[shown_id] = real_id
            elif shown_id.startswith(MAPPED_ID_PREFIXES):
                self._unmapped_items[shown_id] = None


def _fits_the_ledger(any_id: str) -> bool:
    """Many turns share one query, so an id that the database refuses would fail it for them all."""
    return any_id.isprintable() and len(any_id.encode()) <= _LONGEST_ID
