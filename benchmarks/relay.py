"""The baseline: the proxy's stack, forwarding each chunk or frame as it comes. `python -m benchmarks.relay PORT URL`"""

import asyncio
import sys
from contextlib import suppress
from functools import cache

import aiohttp
import uvicorn
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send
from websockets import ConnectionClosed
from websockets.asyncio.client import connect

PORT, UPSTREAM = int(sys.argv[1]), sys.argv[2]


@cache
def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar())


async def over_http(scope: Scope, receive: Receive, send: Send) -> None:
    body = await Request(scope, receive).body()
    headers = [(name.decode(), value.decode()) for name, value in scope["headers"] if name != b"host"]
    async with session().post(UPSTREAM + scope["path"], headers=headers, data=body) as reply:
        response: Response
        if reply.content_type == "text/event-stream":
            response = StreamingResponse(reply.content.iter_any())
        else:
            response = Response(await reply.read(), reply.status)
        response.raw_headers = [pair for pair in reply.raw_headers if pair[0] != b"transfer-encoding"]
        await response(scope, receive, send)


async def over_sockets(scope: Scope, receive: Receive, send: Send) -> None:
    async def downwards() -> None:
        with suppress(ConnectionClosed, OSError):
            async for frame in upstream:
                await send({"type": "websocket.send", "text": frame})

    await receive()
    async with connect(UPSTREAM.replace("http", "ws", 1) + scope["path"], compression=None) as upstream:
        await send({"type": "websocket.accept"})
        task = asyncio.create_task(downwards())
        while (message := await receive())["type"] == "websocket.receive":
            await upstream.send(message["text"])
        task.cancel()


async def relay(scope: Scope, receive: Receive, send: Send) -> None:
    await (over_http if scope["type"] == "http" else over_sockets)(scope, receive, send)


uvicorn.run(
    relay,
    port=PORT,
    lifespan="off",
    http="httptools",
    ws="websockets-sansio",
    ws_per_message_deflate=False,
    log_level="warning",
    proxy_headers=False,
    timeout_keep_alive=120,
)
