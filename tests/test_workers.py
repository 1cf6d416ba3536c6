"""Which work on a body may wait for which."""

import asyncio
import threading

import pytest

from proxy.settings import Settings
from proxy.turn.services import Services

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
