"""The baseline: the proxy's stack, parsing nothing. `python -m benchmarks.relay PORT UPSTREAM`

Like the proxy's own path it has no FastAPI middleware and no `AsyncClient`, so the comparison flatters neither.
"""

import sys
from contextlib import aclosing

import httpx
import uvicorn
from httpx_aiohttp import AiohttpTransport
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

PORT, UPSTREAM = int(sys.argv[1]), sys.argv[2]
transport = AiohttpTransport(limits=httpx.Limits(max_connections=None))


async def relay(scope: Scope, receive: Receive, send: Send) -> None:
    body = await Request(scope, receive).body()
    headers = [(name, value) for name, value in scope["headers"] if name != b"host"]
    request = httpx.Request(scope["method"], UPSTREAM + scope["path"], headers=headers, content=body)
    async with aclosing(await transport.handle_async_request(request)) as reply:
        response: Response
        if reply.headers["content-type"] == "text/event-stream":
            response = EventSourceResponse(reply.aiter_raw(), ping=0)
        else:
            response = Response(await reply.aread(), reply.status_code)
        response.raw_headers = [pair for pair in reply.headers.raw if pair[0] != b"transfer-encoding"]
        await response(scope, receive, send)


uvicorn.run(relay, port=PORT, lifespan="off", ws="none", access_log=False, proxy_headers=False, timeout_keep_alive=120)
