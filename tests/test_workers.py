"""Which work on a body may wait for which."""

import asyncio
import json
import socket
import sys
import threading

import pytest

from proxy.settings import Settings
from proxy.turn.services import Services
from tests.support.running import wait_for
from tests.support.script import TEXT, ask, call, request, say, stream

KB, MB = 1000, 1000_000


async def ends_beside_a_repair(kind, size, patience):
    """The repair is of 10 MB, and lasts for as long as this watches."""
    services, may_end = Services(Settings.model_construct(), None), threading.Event()
    repair = asyncio.create_task(services.work_on(10 * MB, may_end.wait))
    other = asyncio.create_task(getattr(services, kind)(size, int))
    ended, _ = await asyncio.wait([other], timeout=patience)
    may_end.set()
    await asyncio.gather(repair, other)
    return bool(ended)


@pytest.mark.parametrize(("kind", "size"), [("read", 400 * KB), ("read", 10 * MB), ("work_on", 400 * KB)])
def test_neither_a_healthy_turn_nor_a_usual_repair_waits_for_a_large_repair(kind, size):
    assert asyncio.run(ends_beside_a_repair(kind, size, patience=10))


def test_large_repairs_take_turns():
    assert not asyncio.run(ends_beside_a_repair("work_on", 10 * MB, patience=0.05))


_WITH_STUCK_REPAIRS = """
import runpy, sys, threading
from proxy.repair.pending import PendingRequest
def stuck(_):
    print("a repair is stuck", file=sys.stderr)
    threading.Event().wait()
PendingRequest.prepare = stuck
sys.argv = ["turnguard", "serve"]
runpy.run_module("proxy", run_name="__main__")
"""


def test_a_healthy_turn_passes_a_repair_of_its_own_size(start_proxy, upstream):
    proxy, question = start_proxy(launcher=[sys.executable, "-c", _WITH_STUCK_REPAIRS]), ask("x" * 400 * KB)
    broken = json.dumps(request(question, call(), ask())).encode()
    with socket.create_connection(("127.0.0.1", proxy.port)) as connection:
        connection.sendall(b"POST /v1/responses HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % len(broken))
        connection.sendall(broken)
        wait_for(lambda: "a repair is stuck" in proxy.log)
        upstream.will_send(stream(say()))
        assert proxy.turn(question).text == TEXT
