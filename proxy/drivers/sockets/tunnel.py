"""A socket that is not the Responses API's, such as `/realtime`. Frames pass unread, and so does the close."""

import asyncio
from contextlib import suppress

from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection

from proxy.drivers.services import Services
from proxy.drivers.sockets.client import SHUTTING_DOWN, ClientSocket
from proxy.drivers.sockets.link import close_of


async def tunnel(services: Services, client: ClientSocket, upstream: ClientConnection) -> None:
    def stop() -> None:
        tasks.create_task(client.close(SHUTTING_DOWN))

    try:
        async with asyncio.TaskGroup() as tasks:
            services.on_stop.add(stop)
            downwards = tasks.create_task(_to_client(upstream, client))
            while await _to_upstream(client, upstream):
                pass
            downwards.cancel()
    finally:
        services.on_stop.discard(stop)
        await upstream.close(*client.closed or SHUTTING_DOWN)


async def _to_upstream(client: ClientSocket, upstream: ClientConnection) -> bool:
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
        await client.close(close_of(closed))
