"""Which turn gets which fault."""

from collections import deque
from collections.abc import Callable, Iterable

from proxy.settings import InjectedFault
from proxy.upstream.faults.fault import Fault
from proxy.upstream.faults.replies import FaultyBody, Outage
from proxy.upstream.faults.stream import FaultyStream
from proxy.upstream.interface import Reply, Upstream
from proxy.wire.codec import Bytes
from proxy.wire.request import Request


class FaultInjector:
    """The faults of one proxy that have not struck yet. Only the first of them can strike."""

    def __init__(self, faults: Iterable[InjectedFault]) -> None:
        self._left = deque(faults)

    def wrap(self, upstream: Upstream, request: Request, on_strike: Callable[[str], None]) -> Upstream:
        """The upstream for one turn, which must have no effects."""
        if not self._left or not request.generates:
            return upstream
        fault = self._left[0]

        def claim() -> bool:
            if not self._left or self._left[0] != fault:
                return False  # it has struck a concurrent turn
            on_strike(self._left.popleft())
            return True

        return _FaultyUpstream(upstream, Fault(fault, request, claim))


class _FaultyUpstream:
    """Only a turn's first request can be struck, since a later one is already recovering from something."""

    def __init__(self, upstream: Upstream, fault: Fault) -> None:
        self._upstream = upstream
        self._fault: Fault | None = fault

    async def send(self, body: Bytes | None, *, generation: int = 0) -> Reply:
        fault = self._fault
        self._fault = None
        if fault and fault.name == "outage":
            if fault.claim():
                return Outage(fault)
            fault = None
        reply = await self._upstream.send(body, generation=generation)
        if fault is None or reply.status != 200:
            return reply
        match reply.form:
            case "stream":
                return FaultyStream(reply, fault)
            case "whole":
                return FaultyBody(reply, fault)
            case "opaque":
                return reply
