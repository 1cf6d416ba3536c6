"""What a socket remembers of its responses: ids, and never content."""

from typing import Any

from proxy.record.recorder import Recorder

_MOST_IDS = 4096


class ResponseIds:
    def __init__(self, recorder: Recorder) -> None:
        self.lanes_with_unstored_response: set[str] = set()
        self._recorder = recorder
        self.real_ids: dict[str, str] = {}
        self._unstored: dict[str, None] = {}

    def note(self, lane: str, shown_id: str, *, stored: bool) -> None:
        """A response has ended well. An unstored one lives on only in upstream's socket, as its lane's latest."""
        if stored:
            self.lanes_with_unstored_response.discard(lane)
        else:
            self.lanes_with_unstored_response.add(lane)
            _remember(self._unstored, shown_id, None)

    def forget_lanes(self) -> None:
        self.lanes_with_unstored_response.clear()

    def is_unstored(self, shown_id: str) -> bool:
        return shown_id in self._unstored

    async def save(self, shown_id: str, real_id: str, *, stored: bool) -> bool:
        _remember(self.real_ids, shown_id, real_id)
        return not stored or await self._recorder.map_id(shown_id, real_id)

    async def real_id(self, shown_id: str) -> str:
        if shown_id in self.real_ids or shown_id in self._unstored:
            return self.real_ids.get(shown_id, shown_id)
        return await self._recorder.real_id(shown_id)


def _remember(known: dict[str, Any], shown_id: str, value: str | None) -> None:
    known[shown_id] = value
    if len(known) > _MOST_IDS:
        del known[next(iter(known))]
