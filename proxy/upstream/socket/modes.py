"""The two kinds of socket. A guarded one hides upstream's faults from the client, and an observed one hides nothing."""

from websockets.frames import CloseCode

from proxy.upstream.socket.connection import Close, Frame
from proxy.upstream.socket.exchange import Exchange
from proxy.upstream.socket.leftovers import IsLeftOver
from proxy.upstream.socket.reader import UpstreamSocket
from proxy.wire import events
from proxy.wire.events import Event


class GuardedSocket(UpstreamSocket):
    def retire_unless_in_use(self, lane: str) -> None:
        """Closing a socket is the quick way to stop a generation, but it costs other lanes their work and chains."""
        others_have_state = not self.is_retired and bool(self.lanes_with_state - {lane})
        if self._is_idle and not others_have_state:
            self.close(Close(CloseCode.NORMAL_CLOSURE))

    async def _takes_leftover(self, frame: Frame, event: Event, owners: list[Exchange]) -> bool:
        """A leftover is dropped. What may be one is delivered only if nothing else comes for its owner."""
        answer = self._leftovers.judge(event, owners)
        if answer is IsLeftOver.MAYBE:
            self._leftovers.doubt(owners[0], lambda: self._deliver(owners[0], event))
        return answer is not IsLeftOver.NO

    def _recipients(self, owners: list[Exchange]) -> list[Exchange]:
        return owners

    def _awaits_cause(self, failure: Event, exchange: Exchange) -> bool:
        """A `response.failed` that gives no cause may be followed by an `error` that does."""
        has_cause = failure.type in events.ERRORS or bool(failure.response and failure.response.error)
        return not has_cause and not self._leftovers.has_failed(exchange)

    def _passes_asides(self) -> bool:
        """A socket that has been given up has no more news for the client."""
        return not self.is_retired or bool(self._lanes.running)

    def _mirrors(self, close: Close, *, is_between_turns: bool) -> bool:
        """After a fault the proxy has answered for the turn, so the client's socket can stay open."""
        return is_between_turns or close.code == CloseCode.MESSAGE_TOO_BIG


class ObservedSocket(UpstreamSocket):
    """The client gets each frame once and at once, and its socket closes when upstream's does."""

    def retire_unless_in_use(self, lane: str) -> None:
        """Nothing is retried, so no generation has to be stopped."""

    async def _takes_leftover(self, frame: Frame, event: Event, owners: list[Exchange]) -> bool:
        """A leftover goes to the client, but is kept out of the next turn's record."""
        is_left_over = self._leftovers.judge(event, owners) is IsLeftOver.YES
        if is_left_over:
            await self._pass_on(frame)
        return is_left_over

    def _recipients(self, owners: list[Exchange]) -> list[Exchange]:
        """Each turn would pass on its own copy of an error that concerns every lane."""
        return owners[:1]

    def _awaits_cause(self, failure: Event, exchange: Exchange) -> bool:
        return False

    def _passes_asides(self) -> bool:
        return True

    def _mirrors(self, close: Close, *, is_between_turns: bool) -> bool:
        return True
