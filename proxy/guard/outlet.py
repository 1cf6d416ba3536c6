"""What the client has been sent, across all the attempts of a turn.

Events pass through untouched until the proxy has written one itself or has begun a second attempt behind an
envelope that the client already has. From then on the outlet keeps the stream looking like one response.
"""

from proxy.wire import events, sse
from proxy.wire.codec import Json, as_object, as_text
from proxy.wire.events import Event


class Outlet:
    def __init__(self) -> None:
        self.frames: list[bytes] = []
        """Released, and not yet taken."""
        self.has_items = False
        self.envelope: Event | None = None
        self.spliced = False
        self.events_sent = 0
        self._edited = False
        self._sequence = -1

    @property
    def response_id(self) -> str:
        return as_text(self.envelope.response.id) if self.envelope and self.envelope.response else ""

    def take(self) -> bytes:
        data = b"".join(self.frames)
        self.frames.clear()
        return data

    def begin_attempt(self) -> None:
        if self.envelope:
            self.spliced = self._edited = True

    def send(self, event: Event) -> None:
        if self.spliced and event.type in events.ENVELOPE:
            return
        if self._edited:
            event = self._fitted(event)
        if self.envelope is None and event.type in events.ENVELOPE:
            self.envelope = event
        if type(event.sequence_number) is int:
            self._sequence = event.sequence_number
        self.events_sent += event.type != events.COMMENT
        self.frames.append(event.frame)

    def write(self, kind: str, **fields: object) -> None:
        self._edited = True
        self.send(events.write(kind, sequence_number=self._sequence + 1, **fields))

    def heartbeat(self) -> None:
        """A real event, since comments reset neither Codex's timer nor LangChain's."""
        last = max(self._sequence, 0)
        if self.has_items:
            beat = events.write("keepalive", sequence_number=last)
        elif self.envelope:
            beat = events.write(events.IN_PROGRESS, sequence_number=last, response=self.snapshot("in_progress"))
        else:
            return self.comment()  # the SDKs' helpers raise on any event before `response.created`
        self.events_sent += 1
        self.frames.append(beat.frame)
        return None

    def comment(self, text: bytes = b"keep-alive") -> None:
        self.frames.append(sse.comment(text, beside=self.envelope.frame if self.envelope else b""))

    def snapshot(self, status: str) -> Json:
        known = as_object(self.envelope.payload().get("response")) if self.envelope else {"object": "response"}
        return known | {"status": status, "output": []}

    def _fitted(self, event: Event) -> Event:
        if type(event.sequence_number) is int and event.sequence_number <= self._sequence:
            event = events.rewrite(event, sequence_number=self._sequence + 1)
        if self.spliced and event.response is not None and event.response.id != self.response_id:
            event = events.rewrite_response(event, id=self.response_id)
        if self.spliced and event.response_id is not None:
            event = events.rewrite(event, response_id=self.response_id)
        return event
