"""Requests and replies that pass through unguarded."""

from collections.abc import AsyncIterator

from msgspec.structs import replace

from proxy.turn.exchange import Exchange
from proxy.turn.messages import DropConnection, Head, Incoming, Reply
from proxy.turn.services import Services
from proxy.upstream import Body, UpstreamError, with_retry_advice
from proxy.wire.errors import ApiError, Problem


async def relay(services: Services, request: Incoming, body: Body) -> Reply:
    with Exchange(services, request, body) as exchange:
        try:
            head = await exchange.read_head()
            assert head
            start = await exchange.read() if head.status == 429 else None
        except UpstreamError as error:
            yield Head.of(Problem(502, "server_error", f"Turnguard: {error}."))
            return
        if start:
            yield replace(head, headers=with_retry_advice(head.headers, ApiError.from_http(head.status, start)))
            yield start
        else:
            yield head
        async for piece in relay_body(exchange):
            yield piece


async def relay_body(exchange: Exchange) -> AsyncIterator[bytes]:
    try:
        while piece := await exchange.read():
            yield piece
    except UpstreamError:
        raise DropConnection from None
