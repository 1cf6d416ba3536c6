"""What `HttpUpstream` asks of its pool."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from proxy.upstream.http.reply import HttpUpstream
from proxy.upstream.interface import RequestHead
from proxy.wire.request import Request
from tests.support.script import ask, request

CODE = {"type": "code_interpreter", "container": "cntr_1"}


class Pool:
    """A large body takes it 30 s to upload, and the status comes 2 s later."""

    def __init__(self, host):
        self.endpoint = SimpleNamespace(host=host)
        self.now = 0

    async def send(self, head, body, *, repeatable):
        self.headers = {name.decode(): value.decode() for name, value in head.headers}
        if not isinstance(body, bytes):
            async for _ in body:
                self.now += 30
        self.now += 2
        return SimpleNamespace(status=504, headers=[])


def sent(body=None, headers=None, generation=0, host="127.0.0.1:1"):
    pool = Pool(host)
    pairs = [(name.encode(), value.encode()) for name, value in (headers or {}).items()]
    read = Request(json.dumps(body or request()).encode())

    async def send():
        asyncio.get_running_loop().time = lambda: pool.now
        upstream = HttpUpstream(
            pool, RequestHead("POST", "/responses", "", pairs), read, None, 2**20, is_repeatable=True
        )
        pool.reply = await upstream.send(None, generation=generation)

    asyncio.run(send())
    return pool


def test_each_generation_has_an_idempotency_key_of_its_own():
    keys = [sent(headers={"idempotency-key": "k"}, generation=n).headers["idempotency-key"] for n in (0, 1, 1, 2)]
    assert keys[0] == "k"
    assert keys[1] == keys[2]
    assert len(set(keys)) == 3


@pytest.mark.parametrize(
    ("options", "is_cleared"),
    [
        ({"generation": 1, "headers": {"x-openrouter-cache": "true"}}, True),
        ({"generation": 1, "host": "openrouter.ai"}, True),
        ({"generation": 0, "host": "openrouter.ai"}, False),
        ({"generation": 1}, False),
    ],
)
def test_only_a_new_generation_clears_openrouters_cache(options, is_cleared):
    assert (sent(**options).headers.get("x-openrouter-cache-clear") == "true") == is_cleared


@pytest.mark.parametrize("size", [10, 500_000])
def test_the_time_to_the_status_leaves_out_the_upload(size):
    assert sent(request(ask("x" * size))).reply.seconds_since_upload == 2
