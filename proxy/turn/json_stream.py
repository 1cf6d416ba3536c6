"""A JSON reply to a streaming request, as the client is to see it."""

from proxy.upstream.errors import Cut
from proxy.upstream.headers import without
from proxy.upstream.interface import Form, Reply
from proxy.wire.events import Event


class JsonAsStream:
    """Stands in for a reply whose body has been read and made into events, so it has nothing more to give."""

    form: Form = "stream"
    unfinished_bytes = 0

    def __init__(self, reply: Reply) -> None:
        self.status = reply.status
        self.headers = [*without(reply.headers, [b"content-type"]), (b"content-type", b"text/event-stream")]
        self.seconds_since_upload = reply.seconds_since_upload
        self._reply = reply

    async def read_events(self) -> list[Event]:
        raise Cut("upstream's reply has ended")

    async def read_bytes(self) -> bytes:
        return b""

    def close(self) -> None:
        self._reply.close()
