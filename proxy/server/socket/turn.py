"""One `response.create` of a socket, from its place in its lane's queue to what the socket remembers of it."""

import asyncio
from contextlib import closing
from dataclasses import dataclass

from proxy.record.record import Record
from proxy.server.socket.client import SocketClient
from proxy.server.socket.responses import Responses
from proxy.turn.admission import admit, reported
from proxy.turn.client import Transport
from proxy.turn.loop import run_turn
from proxy.turn.memory import MemoryShare
from proxy.turn.services import Services
from proxy.upstream.interface import RequestHead
from proxy.upstream.socket.pool import SocketUpstream
from proxy.wire.errors import Problem, Refused
from proxy.wire.request import Request


@dataclass(eq=False)
class SocketTurn:
    request: Request
    upstream: SocketUpstream
    client: SocketClient
    share: MemoryShare
    refusal: Problem | None = None
    record: Record | None = None
    """Set once the turns before it on its lane have ended."""
    has_more_input: bool = False
    """Whether a command has added to its request."""

    @property
    def shown_id(self) -> str:
        return (self.record and self.record.response_id) or ""

    @property
    def real_id(self) -> str:
        return self.upstream.exchange.response_id if self.upstream.exchange else ""

    async def run(self, services: Services, head: RequestHead, responses: Responses, lane: asyncio.Lock) -> None:
        request, client = self.request, self.client
        with closing(self.upstream):
            async with reported(services, head.headers, client, "websocket", is_kept=request.generates) as report, lane:
                if self.refusal:
                    raise Refused(self.refusal)
                self.record, chain = report.record, responses.chain_of(request.previous_response_id)
                transport = Transport(self.upstream, client, self.share, chain, responses.real_ids)
                turn = await admit(services, head, request, report, transport)
                await run_turn(turn)
                # Neither an audio buffer, which is used up, nor what a command has added could be sent again.
                await responses.remember(turn, client.ending, is_whole=not (request.buffer_ids or self.has_more_input))
