"""Does what a turn asks, and tells it what happened. The transport is the only thing that it leaves to a driver."""

import asyncio
from collections import deque
from typing import Protocol, Self

from proxy.drivers.alarm import Alarm
from proxy.drivers.memory import BUSY, MemoryShare
from proxy.drivers.services import Services
from proxy.guard.flow import Flow
from proxy.guard.verdict import Verdict
from proxy.record.record import Record
from proxy.repair.pending import PendingRequest
from proxy.turn.signals import (
    NEVER,
    Action,
    Amend,
    Broke,
    Buffering,
    Done,
    Emit,
    Finish,
    Happening,
    HungUp,
    Interrupted,
    Machine,
    SaveAlias,
    Send,
    Tick,
    WakeAt,
)
from proxy.upstream.errors import Cut, TooLarge, Unreachable, UpstreamError
from proxy.upstream.sockets import UpgradeRefused
from proxy.wire.errors import ApiError
from proxy.wire.reasons import Reason

_OUT_OF_MEMORY = Broke(Verdict(Reason.REFUSED, "open turns fill MAX_BUFFERED_BYTES", error_code=BUSY.code))


class Transport(Protocol):
    def send(self, delay: float) -> None:
        """Give up any earlier attempt, and begin to send the pending."""

    async def next_happening(self) -> Happening:
        """It may be cancelled and called again. It may raise `UpstreamError` or `TooLarge`."""

    async def save_alias(self, shown_id: str, real_id: str) -> bool: ...

    def status_of(self, finish: Finish) -> int | None:
        """The status that the client gets, for the record."""

    def close(self) -> None:
        """It awaits nothing, so that no cancellation skips it."""


class Conductor:
    """However its `with` block is left, the turn gets its record, if it is to have one."""

    def __init__(
        self,
        services: Services,
        turn: Machine,
        transport: Transport,
        pending: PendingRequest,
        record: Record | None,
        share: MemoryShare,
    ) -> None:
        self._services = services
        self.turn = turn
        self._transport = transport
        self._pending = pending
        self.record = record
        self._share = share
        self._now = asyncio.get_running_loop().time
        self._actions: deque[Action] = deque(turn.start(self._now()))
        self.alarm = Alarm(services)
        self._counted_bytes = 0
        self._has_finished = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._transport.close()
        self.alarm.close()
        if self.record and not self._has_finished:
            if self.record.finish_reason == Reason.PENDING:
                self.turn.handle(HungUp(crashed=kind is not None and issubclass(kind, Exception)), self._now())
            self._services.recorder.add(self.record)

    @property
    def flow(self) -> Flow | None:
        """The turn's, if all that it has asked for is done. It holds until the next happening."""
        return None if self._actions else self.turn.flow

    def interrupt(self) -> None:
        if not self._has_finished:
            self._actions += self.turn.handle(Interrupted(), self._now())

    async def advance(self) -> Emit | Finish:
        """Runs the turn until there is something for the client."""
        actions, turn = self._actions, self.turn
        while True:
            happening: Happening | None
            if not actions:
                try:
                    with self.alarm:
                        happening = await self._transport.next_happening()
                except TimeoutError:
                    self.alarm.set(NEVER)
                    happening = Tick()
                except (UpstreamError, TooLarge) as error:
                    happening = Broke(_verdict_on(error))
            elif type(action := actions.popleft()) is Emit:
                return action
            elif isinstance(action, Finish):
                return await self._finish(action)
            else:
                happening = await self._perform(action)
            if happening is not None:
                actions += turn.handle(happening, self._now())

    async def _perform(self, action: Action) -> Happening | None:
        match action:
            case WakeAt(time):
                self.alarm.set(time)
            case Send(delay, cause):
                if cause and self.record:
                    self._services.recorder.note(self.record, *cause)
                self._transport.send(delay)
            case Buffering(size):
                return self._count_memory(size)
            case SaveAlias(shown_id, real_id):
                return Done(await self._transport.save_alias(shown_id, real_id))
            case Amend(work):
                return Done(await self._services.work_on(len(self._pending.body), work))
        return None

    def _count_memory(self, buffered: int) -> Happening | None:
        size = self._share.size + buffered - self._counted_bytes
        fits = self._share.can_be(size)
        self._share.resize(size)
        self._counted_bytes = buffered
        return None if fits else _OUT_OF_MEMORY

    async def _finish(self, finish: Finish) -> Finish:
        record, recorder, self._has_finished = self.record, self._services.recorder, True
        if record:
            record.status = self._transport.status_of(finish)
            recorder.add(record)
            if record.lost_a_call:
                await recorder.flush()
        return finish


def _verdict_on(error: UpstreamError | TooLarge) -> Verdict:
    if isinstance(error, TooLarge):
        return Verdict.of_excess("a reply")
    if isinstance(error, UpgradeRefused):
        return Verdict.of_error(ApiError.from_http(error.status or 502, error.body), str(error))
    if isinstance(error, Unreachable):
        return Verdict(Reason.UPSTREAM_ERROR, str(error), error_code="upstream_unreachable")
    return Verdict(Reason.STREAM_CUT, str(error), retryable=isinstance(error, Cut))
