"""The fire drill: an upstream that damages a healthy reply, as a real one sometimes does."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from uuid import uuid4

from proxy.settings import InjectedFault
from proxy.upstream.errors import Cut, UpstreamError
from proxy.upstream.headers import Headers, without
from proxy.upstream.interface import Form, Reply, Upstream
from proxy.wire import events
from proxy.wire.codec import Bytes, Json, as_object, as_text, encode, objects_in, read_object
from proxy.wire.errors import Problem
from proxy.wire.events import Event
from proxy.wire.items import INERT_TYPES, is_client_call, message, text_part, type_of
from proxy.wire.request import Request

# A streamed text is cut at half of its length, or at half of this if it is longer.
_LOOKAHEAD_CHARS = 160
_CUT = "the connection broke before the reply had ended (injected by Turnguard)"
_OUTAGE = Problem(503, "server_error", "The server is overloaded (injected by Turnguard). Please try again in 1s.")
_AT_THE_LIMIT: Json = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}


class FaultInjector:
    """The faults of one proxy that have not struck yet. Only the first of them can strike."""

    def __init__(self, faults: Iterable[InjectedFault]) -> None:
        self._left = deque(faults)

    def wrap(self, upstream: Upstream, request: Request, on_strike: Callable[[str], None]) -> Upstream:
        """The upstream for one turn, which must have no effects."""
        if not self._left or not request.generates:
            return upstream
        fault = self._left[0]

        def claim() -> bool:
            if not self._left or self._left[0] != fault:
                return False  # it has struck a concurrent turn
            on_strike(self._left.popleft())
            return True

        return _FaultyUpstream(upstream, _Fault(fault, request, claim))


@dataclass
class _Fault:
    name: InjectedFault
    request: Request
    claim: Callable[[], bool]
    """Takes the fault for this turn, unless another turn was first."""

    def fits(self, item: Json) -> bool:
        is_message = type_of(item) == "message"
        if self.name == "cut-answer":
            return is_message and item.get("phase") != "commentary"
        if self.name == "leak":
            return (is_message or is_client_call(item)) and bool(self._tool()) and not self.request.asks_for_json
        return is_client_call(item)

    def leaked_call(self) -> Json:
        """In Hermes' syntax, which is a leak from any model. It is no JSON, so that no unguarded client can run it."""
        text = f'<tool_call>\n{{"name": "{self._tool()}", "arguments": {{"injected by Turnguard"}}}}\n</tool_call>'
        return {"id": f"msg_{uuid4().hex}", "status": "completed", **message("assistant", text_part(text))}

    def _tool(self) -> str:
        return next(
            (as_text(tool["name"]) for tool in self.request.tools if tool["type"] in ("function", "custom")), ""
        )


class _FaultyUpstream:
    """Only a turn's first request can be struck, since a later one is already recovering from something."""

    def __init__(self, upstream: Upstream, fault: _Fault) -> None:
        self._upstream = upstream
        self._fault: _Fault | None = fault

    async def send(self, body: Bytes | None, *, generation: int = 0) -> Reply:
        fault, self._fault = self._fault, None
        if fault and fault.name == "outage" and fault.claim():
            return _Outage(fault.request)
        reply = await self._upstream.send(body, generation=generation)
        if fault and fault.name != "outage" and reply.status == 200 and reply.form != "opaque":
            return _FaultyStream(reply, fault) if reply.form == "stream" else _FaultyBody(reply, fault)
        return reply


class _Outage:
    """A 503, for which upstream is never asked."""

    seconds_since_upload = 0.0
    unfinished_bytes = 0

    def __init__(self, request: Request) -> None:
        on_socket = request.type == "response.create"
        self.status = 200 if on_socket else _OUTAGE.status
        self.form: Form = "stream" if on_socket else "whole"
        self.headers: Headers = [] if on_socket else [(b"content-type", b"application/json"), (b"retry-after", b"1")]
        self._events = [events.write(events.ERROR, status=_OUTAGE.status, error=_OUTAGE.detail(), **_lane(request))]
        self._body = b"" if on_socket else _OUTAGE.body()

    async def read_events(self) -> list[Event]:
        if not self._events:
            raise Cut(_CUT)
        return [self._events.pop()]

    async def read_bytes(self) -> bytes:
        body, self._body = self._body, b""
        return body

    def close(self) -> None:
        """No generation was started."""


class _FaultyReply:
    """Upstream's own reply, until a subclass damages it."""

    def __init__(self, reply: Reply, fault: _Fault) -> None:
        self.status, self.form = reply.status, reply.form
        self.headers = without(reply.headers, {b"content-length"})
        self._reply = reply
        self._fault = fault
        self._struck = False

    @property
    def seconds_since_upload(self) -> float:
        return self._reply.seconds_since_upload

    @property
    def unfinished_bytes(self) -> int:
        return 0 if self._struck else self._reply.unfinished_bytes

    async def read_events(self) -> list[Event]:
        return await self._reply.read_events()

    async def read_bytes(self) -> bytes:
        if not self._struck:
            return await self._reply.read_bytes()
        if self._fault.name in ("cut-call", "cut-answer"):
            raise Cut(_CUT)
        return b""

    def close(self) -> None:
        self._reply.close()


class _FaultyBody(_FaultyReply):
    """A reply in one piece."""

    def __init__(self, reply: Reply, fault: _Fault) -> None:
        super().__init__(reply, fault)
        self._pieces: list[bytes] = []

    async def read_bytes(self) -> bytes:
        while piece := await super().read_bytes():
            self._pieces.append(piece)
        body, self._pieces = b"".join(self._pieces), []
        response = read_object(body) or {}
        output = objects_in(response.get("output"))
        at = next((at for at, item in enumerate(output) if self._fault.fits(item)), None)
        if at is None or response.get("status") != "completed" or any(map(_may_have_acted, output)):
            return body
        self._struck = self._fault.claim()
        if not self._struck:
            return body
        if self._fault.name == "leak":
            return encode(response | {"output": [*output[:at], self._fault.leaked_call()]})
        if self._fault.name == "limit":
            return encode(response | _AT_THE_LIMIT | {"output": [*output[:at], _cut_off(output[at])]})
        return body[: len(body) // 2]


class _FaultyStream(_FaultyReply):
    """It passes events as they come, and holds back only the deltas among which it is about to cut."""

    def __init__(self, reply: Reply, fault: _Fault) -> None:
        super().__init__(reply, fault)
        self._spared = False
        self._end: UpstreamError | None = None
        self._response: Json = {}
        self._done: list[Json] = []
        self._item: Json = {}
        self._deltas: list[Event] = []

    async def read_events(self) -> list[Event]:
        if self._end:
            raise self._end
        passed: list[Event] = []
        try:
            read = await self._reply.read_events()
        except UpstreamError as error:
            self._end = error
            return self._deltas
        for event in read:
            if not self._spared and self._is_due(event):
                if self._fault.claim():
                    self._struck, self._end = True, Cut(_CUT)
                    self._reply.close()
                    return passed + self._damage(self._deltas[0] if self._deltas else event)
                self._spared = True
            if not self._spared and event.delta and self._fault.fits(self._item):
                self._deltas.append(event)
            else:
                passed += [*self._deltas, event]
                self._deltas = []
        return passed

    def _is_due(self, event: Event) -> bool:
        """Follows the stream, and says whether the fault is to strike before this event."""
        if event.type in events.ERRORS | {events.FAILED} or (event.item and _may_have_acted(event.item)):
            self._spared = True
            return False
        if self._deltas:
            first = self._deltas[0]
            goes_on = event.delta and event.type == first.type and event.output_index == first.output_index
            return not goes_on or len(self._text()) >= _LOOKAHEAD_CHARS
        if event.type in events.ENVELOPE:
            self._response = as_object(event.payload().get("response"))
        if not event.item:
            return False
        self._item, is_done = event.item, event.type == events.ITEM_DONE
        # Some calls have no deltas.
        if self._fault.fits(event.item) and (self._fault.name == "leak" or (is_done and is_client_call(event.item))):
            return True
        self._done += [event.item] if is_done else []
        return False

    def _text(self) -> str:
        return "".join(event.delta or "" for event in self._deltas)

    def _damage(self, first: Event) -> list[Event]:
        """What is sent in place of this event and of all that follow it."""
        place = {} if first.output_index is None else {"output_index": first.output_index}
        written = [first.payload() | {"type": first.type, "delta": _half(self._text())}] if self._deltas else []
        if self._fault.name == "limit":
            call = _cut_off(self._item, self._text())
            written += [
                {"type": events.ITEM_DONE, **place, "item": call},
                self._ending(events.INCOMPLETE, call, _AT_THE_LIMIT),
            ]
        elif self._fault.name == "leak":
            leak = self._fault.leaked_call()
            written += [fields | place for fields in _message_events(leak)]
            written += [self._ending(events.COMPLETED, leak, {"status": "completed"})]
        if first.sequence_number is not None:
            written = [fields | {"sequence_number": at} for at, fields in enumerate(written, first.sequence_number)]
        return [events.read(encode(fields | _lane(self._fault.request))) for fields in written]

    def _ending(self, kind: str, last_item: Json, fields: Json) -> Json:
        return {"type": kind, "response": self._response | fields | {"output": [*self._done, last_item]}}


def _message_events(item: Json) -> list[Json]:
    part, place = item["content"][0], {"item_id": item["id"], "content_index": 0}
    return [
        {"type": events.ITEM_ADDED, "item": item | {"status": "in_progress", "content": []}},
        {"type": events.PART_ADDED, **place, "part": text_part("")},
        {"type": events.TEXT_DELTA, **place, "delta": part["text"], "logprobs": []},
        {"type": events.TEXT_DONE, **place, "text": part["text"], "logprobs": []},
        {"type": events.PART_DONE, **place, "part": part},
        {"type": events.ITEM_DONE, "item": item},
    ]


def _may_have_acted(item: Json) -> bool:
    """A hosted tool gives the turn effects."""
    return not is_client_call(item) and type_of(item) not in INERT_TYPES | {"message", "reasoning"}


def _cut_off(call: Json, streamed: str = "") -> Json:
    texts = {name: _half(streamed or call[name]) for name in ("arguments", "input") if isinstance(call.get(name), str)}
    return call | texts | {"status": "incomplete"}


def _half(text: str) -> str:
    return text[: len(text) // 2]


def _lane(request: Request) -> Json:
    return {"stream_id": request.stream_id} if request.stream_id else {}
