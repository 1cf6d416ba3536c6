"""The events that cannot be shown until upstream has said more. To keep the order, all behind them wait too."""

from collections import deque
from collections.abc import Container, Iterator

from proxy.wire import events
from proxy.wire.events import Event
from proxy.wire.shape.envelope import Envelope
from proxy.wire.shape.kinds import CALL_KINDS, text_of
from proxy.wire.shape.routing import Router, UpstreamItem


class Waiting:
    def __init__(
        self, router: Router, envelope: Envelope, shown: Container[UpstreamItem], *, reasoning_is_live: bool
    ) -> None:
        self.size = 0
        """In bytes, as the events came."""
        self._queue: deque[tuple[Event, UpstreamItem | None]] = deque()
        self._router = router
        self._envelope = envelope
        self._shown = shown
        self._reasoning_is_live = reasoning_is_live

    def add(self, event: Event, item: UpstreamItem | None) -> None:
        self._queue.append((event, item))
        self.size += _size_of(event)

    def release(self, *, everything: bool) -> Iterator[tuple[Event, UpstreamItem | None]]:
        while self._queue:
            event, item = self._queue[0]
            must_wait = item and not everything and self._must_wait(event, item)
            if must_wait:
                return
            self.size -= _size_of(event)
            yield self._queue.popleft()

    def _must_wait(self, event: Event, item: UpstreamItem) -> bool:
        if item.type == "message":
            # Only what comes next can say whether a message with no status was cut off.
            lacks_status = event.type == events.ITEM_DONE and not (event.item or {}).get("status")
            return lacks_status and item is self._router.latest
        if item in self._shown:
            return False
        follows_open_text = item.displaced and item.displaced.final is None
        if item.type in CALL_KINDS and follows_open_text:
            return True  # Ollama's text before a call ends only with the response, and belongs ahead of the call
        if item.final is not None:
            return False
        if item.type == "reasoning":
            return self._may_get_another_id(item)
        if item.opening is None:
            return True
        return item.type in CALL_KINDS and not _is_ready_call(item)

    def _may_get_another_id(self, reasoning: UpstreamItem) -> bool:
        """Reasoning must be opened with the id that it will end with."""
        if reasoning.id_is_steady:
            return False
        if self._envelope.id_changes:
            return True
        if self._reasoning_is_live and self._envelope.id_is_steady:
            return False
        return reasoning is self._router.latest


def _is_ready_call(call: UpstreamItem) -> bool:
    """It has a name and a `call_id`. If its opening has arguments too, it is known whether deltas follow them."""
    opening = call.opening or {}
    is_named = bool(opening.get("name") and opening.get("call_id"))
    return is_named and (call.has_deltas or not text_of(opening))


def _size_of(event: Event) -> int:
    return len(event.frame or event.data)
