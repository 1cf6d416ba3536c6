"""One `response.create` of a socket, from its place in its lane's queue to what the socket remembers of it."""

import asyncio
from contextlib import closing
from dataclasses import dataclass

from proxy.guard.transport import socket_lane
from proxy.server.socket.client import LaneClient
from proxy.server.socket.responses import Responses
from proxy.turn.admission import take_turn, timeout_on_a_socket
from proxy.turn.bookkeeper import Bookkeeper
from proxy.turn.memory import MemoryShare
from proxy.turn.peers import Peers
from proxy.turn.services import Services
from proxy.upstream.interface import RequestHead
from proxy.upstream.socket.pool import SocketUpstream
from proxy.wire.errors import Problem, Refused
from proxy.wire.request import Request


@dataclass(eq=False)
class SocketTurn:
    request: Request
    upstream: SocketUpstream
    client: LaneClient
    share: MemoryShare
    refusal: Problem | None = None
    is_running: bool = False
    """False until the turns before it on its lane have ended."""
    has_more_input: bool = False
    """Whether a command has added to its request."""

    @property
    def shown_id(self) -> str:
        return self.client.response_id

    @property
    def real_id(self) -> str:
        """Upstream's id for the latest attempt."""
        return self.upstream.exchange.response_id if self.upstream.exchange else ""

    def refuse(self, problem: Problem) -> None:
        """The turn still waits for its lane, so that answers keep their order. Its request is freed now."""
        self.refusal = problem
        self.request.body = b""
        self.request.outline = []

    def interrupt(self, *, adds_input: bool) -> None:
        """The request no longer says all that the client wants, so it must not be sent again."""
        self.client.interrupted.set()
        self.has_more_input |= adds_input

    async def run(self, services: Services, head: RequestHead, responses: Responses, lane: asyncio.Lock) -> None:
        request = self.request
        transport = socket_lane(request.stream_id)
        books = Bookkeeper(services, head.headers, self.client, transport.name, is_kept=request.generates)
        with closing(self.upstream):
            async with books, lane:
                if self.refusal:
                    raise Refused(self.refusal)
                self.is_running = True
                chain = responses.chain_of(request.previous_response_id)
                timeout = timeout_on_a_socket(head.headers)
                peers = Peers(self.upstream, self.client, transport, self.share, timeout, chain, responses.real_ids)
                if conclusion := await take_turn(services, head, request, peers, books):
                    # Neither an audio buffer, which is used up, nor what a command has added could be sent again.
                    can_be_replayed = not (request.buffer_ids or self.has_more_input)
                    await responses.remember(conclusion, self.client.ending, can_be_replayed=can_be_replayed)
