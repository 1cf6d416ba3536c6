"""A turn's requests to upstream over a socket."""

import asyncio
from contextlib import suppress

from websockets import ConnectionClosed

from proxy.drivers.alarm import Alarm
from proxy.drivers.services import Services
from proxy.drivers.sockets.client import Close
from proxy.drivers.sockets.inbox import Inbox
from proxy.drivers.sockets.link import Link
from proxy.drivers.sockets.upstream_side import UpstreamSide
from proxy.guard.flow import Flow
from proxy.repair.pending import PendingRequest
from proxy.turn.signals import Events, Finish, Happening, Opened
from proxy.upstream.errors import UpstreamError
from proxy.upstream.sockets import send_text
from proxy.wire import events


class SocketTransport:
    def __init__(self, services: Services, upstream: UpstreamSide, lane: str) -> None:
        self.pending: PendingRequest | None = None
        self.has_sent = asyncio.Event()
        self._services = services
        self._upstream = upstream
        self._lane = lane
        self._link: Link | None = None
        self._inbox: Inbox | None = None
        self._sender: asyncio.Task[None] | None = None
        self._has_opened = False

    @property
    def close_of_upstream(self) -> Close | None:
        return self._link.closed if self._link else None

    def listen_on(self, link: Link) -> None:
        """For a response that upstream began unasked. There is nothing to send."""
        self._link, self._inbox = link, Inbox()
        link.attach(self._lane, self._inbox)

    def send(self, delay: float) -> None:
        if self._inbox and not self._sender:
            return
        self._give_up(for_another_try=True)
        self._inbox, self._has_opened = Inbox(), False
        self._sender = asyncio.create_task(self._send(self._inbox, delay))

    def close(self) -> None:
        self._give_up(for_another_try=False)
        self.has_sent.set()

    async def next_happening(self) -> Happening:
        assert self._inbox
        if not self._has_opened:
            self._has_opened = True
            return Opened("stream")
        return Events(await self._inbox.take())

    async def through(self, flow: Flow, alarm: Alarm) -> None:
        """Lets the link send what the flow takes. Whatever ends that, `next_happening` finds it again."""
        assert self._inbox
        with suppress(TimeoutError, UpstreamError), alarm:
            await self._inbox.stand_aside(flow)

    async def save_alias(self, shown_id: str, real_id: str) -> bool:
        assert self.pending
        return await self._upstream.ids.save(shown_id, real_id, stored=self.pending.request.stored)

    def status_of(self, finish: Finish) -> int | None:
        """That of the error frame, or else 200, so that records of both transports read alike."""
        errors = [event for event in finish.events if event.type in events.ERRORS]
        status = errors[-1].payload().get("status") if errors else 200
        return status if isinstance(status, int) else None

    def _give_up(self, *, for_another_try: bool) -> None:
        if self._sender:
            self._sender.cancel()
        if self._inbox:
            self._inbox.close()
        if self._link and self._inbox:
            still_generating = self._link.detach(self._lane, self._inbox)
            # After an error ChatGPT's backend ignores the next create, so another try gets a socket of its own too.
            if still_generating or for_another_try or self._link.is_retired:
                self._upstream.retire_unless_in_use(self._link, self._lane)
        self._link = None

    async def _send(self, inbox: Inbox, delay: float) -> None:
        assert self.pending
        try:
            if delay:
                await asyncio.sleep(delay)
            link = self._link = await self._upstream.link()
            link.attach(self._lane, inbox)
            await link.drained(self._lane)
            await send_text(link.connection, self.pending.replacement or self.pending.request.body)
        except ConnectionClosed:
            pass  # the link's reader tells the inbox why
        except Exception as error:
            inbox.fail(error)
        self.has_sent.set()
