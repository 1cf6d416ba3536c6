"""The path of nearly every token: more deltas like the one that has just left, all of them clean."""

from collections.abc import Sequence
from operator import attrgetter

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.writer import ResponseWriter
from proxy.wire.events import Event

# After this much text a delta takes the usual path, where the limits are checked.
_MOST_CHARS = 4096
_place_of = attrgetter("type", "output_index", "content_index", "item_id")


class Flow:
    """A driver may send what this takes straight to the client. Until `settle`, only the scanner knows of it."""

    def __init__(self, delta: Event, message: AssistantMessage, writer: ResponseWriter, now: float) -> None:
        self.heard_at = now
        self._place = _place_of(delta)
        self._message = message
        self._writer = writer
        self._scanner = message.scanner
        self._room = _MOST_CHARS
        self._latest: Event | None = None
        self._text = ""

    def fits(self, event: Event) -> bool:
        return _place_of(event) == self._place

    def takes(self, heard: Sequence[Event], now: float) -> bool:
        """All or nothing: their text is scanned as one. If not, nothing has changed, and they need a closer look."""
        text = ""
        for event in heard:
            if _place_of(event) != self._place:
                return False
            text += event.delta or ""
        if not heard or self._room < 0 or (self._scanner and not self._scanner.feed_if_clean(text)):
            return False
        self.heard_at, self._latest = now, event
        self._room -= len(text)
        self._text += text
        return True

    def settle(self) -> bool:
        """Account for what has been taken since the last call. Returns whether there was any."""
        latest, text, self._latest, self._text = self._latest, self._text, None, ""
        if latest:
            self._message.count_clean(text)
            self._writer.note_deltas(self._message, text, latest)
        return latest is not None
