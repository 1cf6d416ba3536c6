"""The orders of events that real sockets seldom bring about."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import Mock

from proxy.drivers.conductor import Conductor
from proxy.drivers.services import Services
from proxy.drivers.sockets.inbox import Inbox
from proxy.settings import Settings
from proxy.turn.signals import Emit, Tick, WakeAt


def conducting(turn):
    services = SimpleNamespace(on_stop=set(), stopping=False)
    return Conductor(services, turn, Mock(next_happening=asyncio.Future), Mock(), None, Mock())


def test_no_flow_is_lent_while_an_action_is_waiting():
    async def flows_after_each_emit():
        with conducting(Mock(start=lambda now: [Emit([]), Emit([])], flow="flow")) as conductor:
            return [await conductor.advance() and conductor.flow for _ in range(2)]

    assert asyncio.run(flows_after_each_emit()) == [None, "flow"]


def test_a_deadline_is_told_once():
    async def told():
        turn = Mock(start=lambda now: [WakeAt(now)], handle=Mock(return_value=[]))
        with conducting(turn) as conductor, suppress(TimeoutError):
            await asyncio.wait_for(conductor.advance(), 0.2)
        return [call.args[0] for call in turn.handle.call_args_list]

    assert asyncio.run(told()) == [Tick()]


def test_no_delta_passes_a_turn_that_has_stopped_waiting():
    async def flow_left_behind():
        inbox = Inbox()
        with suppress(TimeoutError):
            await asyncio.wait_for(inbox.stand_aside("flow"), 0.01)
        return inbox.flow

    assert asyncio.run(flow_left_behind()) is None


def test_a_few_closed_sockets_do_not_hold_up_many_open_ones_for_a_collection():
    services = Services(Settings.model_construct(), Mock(), Mock())
    services.on_drain, services.collect_garbage_soon = {Mock() for _ in range(10)}, Mock()
    for _ in range(10):
        services.note_closed_socket()
    assert not services.collect_garbage_soon.called


def test_a_crowd_of_sockets_is_collected_only_when_the_last_has_closed():
    services = Services(Settings.model_construct(), Mock(), Mock())
    services.on_drain, services.collect_garbage_soon = {object() for _ in range(1000)}, Mock()
    while services.on_drain:
        assert not services.collect_garbage_soon.called
        services.on_drain.pop()
        services.note_closed_socket()
    assert services.collect_garbage_soon.called
