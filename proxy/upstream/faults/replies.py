"""The faulty replies that are not streams, and what a faulty stream shares with them."""

from proxy.upstream.errors import Cut
from proxy.upstream.faults.fault import AT_THE_LIMIT, CUT_MESSAGE, Fault, cut_off, may_have_acted
from proxy.upstream.headers import Headers, without
from proxy.upstream.interface import Form, Reply
from proxy.wire import events
from proxy.wire.codec import encode, objects_in, read_object
from proxy.wire.errors import Problem
from proxy.wire.events import Event

_OUTAGE = Problem(503, "server_error", "The server is overloaded (injected by Turnguard). Please try again in 1s.")


class Outage:
    """A 503, for which upstream is never asked. On a socket it is an `error` event."""

    seconds_since_upload = 0.0
    unfinished_bytes = 0

    def __init__(self, fault: Fault) -> None:
        self._events = [events.write(events.ERROR, status=_OUTAGE.status, error=_OUTAGE.detail(), **fault.lane)]
        if fault.request.type == "response.create":
            self.status = 200
            self.form: Form = "stream"
            self.headers: Headers = []
            self._body = b""
        else:
            self.status = _OUTAGE.status
            self.form = "whole"
            self.headers = [(b"content-type", b"application/json"), (b"retry-after", b"1")]
            self._body = _OUTAGE.body()

    async def read_events(self) -> list[Event]:
        if not self._events:
            raise Cut(CUT_MESSAGE)
        return [self._events.pop()]

    async def read_bytes(self) -> bytes:
        body = self._body
        self._body = b""
        return body

    def close(self) -> None:
        """No generation was started, so there is none to stop."""


class FaultyReply:
    """Upstream's own reply, until a subclass damages it."""

    def __init__(self, reply: Reply, fault: Fault) -> None:
        self.status = reply.status
        self.form = reply.form
        self.headers = without(reply.headers, {b"content-length"})
        self.seconds_since_upload = reply.seconds_since_upload
        self._reply = reply
        self._fault = fault
        self._has_struck = False

    @property
    def unfinished_bytes(self) -> int:
        return 0 if self._has_struck else self._reply.unfinished_bytes

    async def read_events(self) -> list[Event]:
        return await self._reply.read_events()

    async def read_bytes(self) -> bytes:
        if not self._has_struck:
            return await self._reply.read_bytes()
        if self._fault.name in ("cut-call", "cut-answer"):
            raise Cut(CUT_MESSAGE)
        return b""

    def close(self) -> None:
        self._reply.close()


class FaultyBody(FaultyReply):
    """A reply in one piece. It is read whole, and then damaged at the first item that the fault fits."""

    def __init__(self, reply: Reply, fault: Fault) -> None:
        super().__init__(reply, fault)
        self._read_so_far = bytearray()  # kept here, since a read may be cancelled and made again

    async def read_bytes(self) -> bytes:
        while piece := await super().read_bytes():
            self._read_so_far += piece
        body = bytes(self._read_so_far)
        self._read_so_far.clear()
        return self._damaged(body) or body

    def _damaged(self, body: bytes) -> bytes | None:
        response = read_object(body) or {}
        output = objects_in(response.get("output"))
        if response.get("status") != "completed" or any(map(may_have_acted, output)):
            return None
        target = next((position for position, item in enumerate(output) if self._fault.fits(item)), None)
        if target is None or not self._fault.claim():
            return None
        self._has_struck = True
        if self._fault.name == "leak":
            return encode(response | {"output": [*output[:target], self._fault.leaked_call()]})
        if self._fault.name == "limit":
            return encode(response | AT_THE_LIMIT | {"output": [*output[:target], cut_off(output[target])]})
        return body[: len(body) // 2]
