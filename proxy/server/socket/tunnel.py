"""A socket that is not the Responses API's, such as `/realtime`. Frames pass unread, and so does the close."""

import asyncio
from contextlib import suppress

from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection

from proxy.server.socket.client import ClientSocket
from proxy.turn.services import Services
from proxy.upstream.socket.connection import SHUTTING_DOWN, Close


async def tunnel(services: Services, client: ClientSocket, upstream: ClientConnection) -> None:
    async def close_on_stop() -> None:
        await services.stopping.wait()
        await client.close(SHUTTING_DOWN)

    try:
        async with asyncio.TaskGroup() as tasks:
            helpers = [tasks.create_task(_to_client(upstream, client)), tasks.create_task(close_on_stop())]
            while await _to_upstream(client, upstream):
                pass
            for helper in helpers:
                helper.cancel()
    finally:
        await upstream.close(*client.closed or SHUTTING_DOWN)


async def _to_upstream(client: ClientSocket, upstream: ClientConnection) -> bool:
    """Passes one frame. False once the client's socket is closed."""
    frame = await client.receive()
    if frame is not None:
        with suppress(ConnectionClosed):  # `_to_client` passes the close on, behind the last frames
            await upstream.send(frame)
    return frame is not None


async def _to_client(upstream: ClientConnection, client: ClientSocket) -> None:
    try:
        while True:
            await client.send(await upstream.recv())
    except ConnectionClosed as closed:
        await client.close(Close.of(closed))
