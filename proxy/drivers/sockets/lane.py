"""The turns of one `stream_id`, one after another."""

import asyncio
from collections import deque
from dataclasses import dataclass

from msgspec import Raw

from proxy.drivers.beginning import begin, new_record, pending_of, record_refusal, requested_hold
from proxy.drivers.conductor import Conductor
from proxy.drivers.memory import MemoryShare
from proxy.drivers.parts import Refused
from proxy.drivers.services import Services
from proxy.drivers.sockets.client import UPSTREAM_GONE, ClientSocket
from proxy.drivers.sockets.ids import ResponseIds
from proxy.drivers.sockets.transport import SocketTransport
from proxy.guard.failures import socket_error_fields
from proxy.guard.policy import Policy
from proxy.record.record import Record
from proxy.turn.observer import Observer
from proxy.turn.signals import Emit, Finish
from proxy.upstream.headers import Headers, header
from proxy.wire import events
from proxy.wire.codec import as_text
from proxy.wire.events import Event
from proxy.wire.request import Request


@dataclass
class Create:
    """A turn that is waiting for its lane."""

    request: Request | Refused
    transport: SocketTransport
    share: MemoryShare
    was_asked_for: bool = True


class Lane:
    def __init__(self, services: Services, name: str, headers: Headers, client: ClientSocket, ids: ResponseIds) -> None:
        self.queue: deque[Create] = deque()
        self._conductor: Conductor | None = None
        self._services = services
        self._name = name
        self._headers = headers
        self._client = client
        self._ids = ids

    @property
    def alias(self) -> tuple[str, str] | None:
        return self._conductor.turn.alias if self._conductor else None

    def is_named_in(self, command: bytes) -> bool:
        """By the id of its response, as the client knows it."""
        record = self._conductor.record if self._conductor else None
        return bool(record and record.response_id and record.response_id.encode() in command)

    def interrupt(self) -> None:
        if self._conductor:
            self._conductor.interrupt()

    async def run(self) -> None:
        while self.queue:
            await self._run_turn(self.queue.popleft())

    def abandon_queue(self) -> None:
        """The client has gone."""
        while self.queue:
            create = self.queue.popleft()
            create.share.resize(0)
            create.transport.close()
            record_refusal(self._services, self._new_record(), self._headers, asyncio.CancelledError(), _now())

    async def _run_turn(self, create: Create) -> None:
        services, record, started_at = self._services, self._new_record(), _now()
        request, transport = create.request, create.transport
        with create.share:
            try:
                if isinstance(request, Refused):
                    raise request
                pending = transport.pending = await pending_of(services, request, self._headers, self._ids.real_id)
            except BaseException as error:
                transport.close()
                record_refusal(services, record, self._headers, error, started_at)
                if not isinstance(error, Refused):
                    raise
                refusal = events.write(events.ERROR, sequence_number=0, **socket_error_fields(error.problem))
                await self._send_ending([refusal], record)
                return
            policy = Policy.of(
                services.settings,
                request,
                hold=requested_hold(self._headers),
                on_socket=True,
                parent_is_unstored=self._ids.is_unstored(request.previous_response_id),
            )
            # A warm-up generates nothing to judge, so it passes as an observed turn does, and leaves no record.
            recorded = record if request.generates else None
            turn = (
                begin(services, policy, pending, record, self._headers, started_at)
                if recorded
                else Observer(policy, pending, record, started_at)
            )
            try:
                with Conductor(services, turn, transport, pending, recorded, create.share) as conductor:
                    self._conductor = conductor
                    if not create.was_asked_for:
                        conductor.interrupt()  # there is no request to send again
                    await self._deliver(conductor, transport, request)
            finally:
                self._conductor = None

    async def _deliver(self, conductor: Conductor, transport: SocketTransport, request: Request) -> None:
        while type(action := await conductor.advance()) is Emit:
            for event in action.events:
                await self._client.send(self._framed(event))
            if flow := conductor.flow:
                await transport.through(flow, conductor.alarm)
        assert isinstance(action, Finish)
        for event in action.events:
            if event.type in events.TERMINAL and event.type != events.FAILED and event.response:
                self._ids.note(self._name, as_text(event.response.id), stored=request.stored)
        if action.events:
            await self._send_ending(action.events, conductor.record)
        else:  # a turn that passes untouched has lost its upstream, and the proxy has nothing to add
            await self._client.close(transport.close_of_upstream or UPSTREAM_GONE)

    async def _send_ending(self, ending: list[Event], record: Record | None) -> None:
        if record and header(self._headers, b"x-turnguard-record").lower() == "frame":
            ending = [*ending[:-1], events.write("turnguard.record", record=Raw(record.json())), ending[-1]]
        for event in ending:
            await self._client.send(self._framed(event))

    def _framed(self, event: Event) -> str:
        if self._name and not event.frame:
            event = events.rewrite(event, stream_id=self._name)
        return (event.frame or event.data).decode()

    def _new_record(self) -> Record:
        return new_record(self._services, "websocket")


def _now() -> float:
    return asyncio.get_running_loop().time()
