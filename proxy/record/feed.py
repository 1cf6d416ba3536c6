"""Hands each record, as its turn ends, to the readers of `/_turnguard/events`."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from proxy.record.record import Record
from proxy.record.selection import Selection

MOST_UNREAD = 5000
_Unread = asyncio.Queue[Record | None]
"""None ends the reader's stream."""


class Feed:
    """No turn waits for a reader. One that falls too far behind has its stream ended, so no stream has a gap."""

    def __init__(self) -> None:
        self._readers: dict[_Unread, Selection] = {}
        self._is_closed = False

    @contextmanager
    def reading(self, selection: Selection) -> Iterator[AsyncIterator[Record]]:
        """The selected records from now on."""
        unread = _Unread()
        self._readers[unread] = selection
        if self._is_closed:
            self._end(unread)
        try:
            yield _until_the_end(unread)
        finally:
            self._readers.pop(unread, None)

    def add(self, record: Record) -> None:
        for unread, selection in self._readers.copy().items():
            if not selection.includes(record):
                continue
            if unread.qsize() < MOST_UNREAD:
                unread.put_nowait(record)
            else:
                self._end(unread)

    def close(self) -> None:
        """End every stream, since an open one would hold up a shutdown."""
        self._is_closed = True
        for unread in list(self._readers):
            self._end(unread)

    def _end(self, unread: _Unread) -> None:
        del self._readers[unread]
        unread.put_nowait(None)


async def _until_the_end(unread: _Unread) -> AsyncIterator[Record]:
    while record := await unread.get():
        yield record
