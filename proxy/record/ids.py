"""The id mapping. A retried response or message keeps the id that the client has seen, and upstream has another."""

from collections.abc import Collection
from functools import partial

from cachetools import LRUCache, TTLCache

from proxy.record.ledger import Ledger
from proxy.record.record import Record
from proxy.record.rounds import Rounds
from proxy.record.worker import Worker
from proxy.record.writer import LedgerWriter

LOOKUP_SECONDS = 2
_MOST_REMEMBERED = 20_000
_UNMAPPED_MESSAGE_SECONDS = 60
_LONGEST_ID = 2000


class IdMapping:
    def __init__(self, ledger: Ledger, writer: LedgerWriter) -> None:
        self._ledger = ledger
        self._writer = writer
        self._known = LRUCache[str, str](_MOST_REMEMBERED)
        # A response that is unmapped now may still be open on another proxy, so it is asked about each time. A message
        # is named only after its turn, and its mapping can be late only if the ledger was down.
        self._unmapped_messages: TTLCache[str, None] = TTLCache(_MOST_REMEMBERED, _UNMAPPED_MESSAGE_SECONDS)
        self._wanted: set[str] = set()
        self._lookups = Rounds(self._look_up)
        self._worker = Worker("ledger-lookups", LOOKUP_SECONDS)

    async def save(self, shown_id: str, real_id: str) -> None:
        self._known[shown_id] = real_id
        if _fits_the_ledger(shown_id) and _fits_the_ledger(real_id):
            await self._writer.save_mapping(shown_id, real_id)

    def note_ended(self, record: Record) -> None:
        """Only the proxy that served a turn maps its id, so this one need never ask about it."""
        if record.response_id and not record.upstream_response_id:
            self._known.setdefault(record.response_id, record.response_id)

    async def real_ids(self, shown_ids: Collection[str]) -> dict[str, str]:
        """If the ledger cannot say, an id is taken to be real, as nearly all are."""
        if unknown := [shown for shown in shown_ids if not self._recall(shown) and _fits_the_ledger(shown)]:
            self._wanted.update(unknown)
            await self._lookups.join(LOOKUP_SECONDS)
        return {shown: real for shown in shown_ids if (real := self._recall(shown)) and real != shown}

    def close(self) -> None:
        self._worker.stop()

    def _recall(self, shown_id: str) -> str | None:
        real_id = self._writer.unsaved_mappings.get(shown_id) or self._known.get(shown_id)
        return real_id or (shown_id if shown_id in self._unmapped_messages else None)

    async def _look_up(self) -> None:
        wanted, self._wanted = list(self._wanted), set()
        found = await self._writer.health.attempt("lookup", self._worker, partial(self._ledger.real_ids, wanted))
        if found is not None:
            self._known.update(found)
            self._unmapped_messages.update({id: None for id in wanted if id.startswith("msg_") and id not in found})


def _fits_the_ledger(any_id: str) -> bool:
    """Many turns share one query, which an id that the database refuses would fail for them all."""
    return any_id.isprintable() and len(any_id.encode()) <= _LONGEST_ID
