"""Knows the frames that come after a response has failed.

A failure can come as both `error` and `response.failed`. The first ends the turn, and clients take the second, the
*leftover*, for the answer to their next turn.
"""

import asyncio
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from proxy.upstream.socket.exchange import Exchange
from proxy.wire import events
from proxy.wire.codec import as_object, as_text
from proxy.wire.events import Event

# How long a new turn has to show that a failure which names no response was not its own.
_DOUBT_SECONDS = 3


class IsLeftOver(Enum):
    YES = auto()
    NO = auto()
    MAYBE = auto()
    """It could as well be a failure of the next turn."""


class _Failure(NamedTuple):
    was_error: bool
    """Whether it came as `error`, and not as `response.failed`."""
    response_id: str
    lane: str
    code: str


class Leftovers:
    """It knows each lane's latest failure, until the next response begins there."""

    def __init__(self) -> None:
        self._failures: dict[str, _Failure] = {}
        """Failures by the lane that their frame named. An upstream without lanes names none."""
        self._doubts: dict[Exchange, asyncio.TimerHandle] = {}

    @property
    def are_expected(self) -> bool:
        return bool(self._failures)

    @property
    def are_settled(self) -> bool:
        """Whether none is expected, and no frame is in doubt."""
        return not (self._failures or self._doubts)

    def has_failed(self, exchange: Exchange) -> bool:
        return exchange.is_answered and any(each.lane == exchange.lane for each in self._failures.values())

    def note_failure(self, event: Event, exchange: Exchange) -> None:
        response_id = event.named_response or exchange.response_id
        failure = _Failure(event.type in events.ERRORS, response_id, exchange.lane, _code_of(event))
        self._failures[as_text(event.stream_id)] = failure

    def judge(self, event: Event, owners: list[Exchange]) -> IsLeftOver:
        """Whether the frame is the rest of a response that has failed. `owners` are those that would else get it."""
        lane = as_text(event.stream_id)
        answered = [each for each in owners if each.is_answered]
        if any(each.lane == lane for each in answered):
            return IsLeftOver.NO
        if self._ends_a_failed_response(event):
            return IsLeftOver.YES
        if lane not in self._failures or event.type in events.HEARTBEATS:
            return IsLeftOver.NO
        if event.is_of_an_item:
            return IsLeftOver.NO if answered else IsLeftOver.YES
        # This frame is either the failure's other half or the start of the next response. No more can follow.
        return _is_other_half(event, self._failures.pop(lane), owners)

    def doubt(self, exchange: Exchange, deliver: Callable[[], None]) -> None:
        """Calls `deliver` after a while, unless the doubt is settled first."""
        self._doubts[exchange] = asyncio.get_running_loop().call_later(_DOUBT_SECONDS, deliver)

    def settle_doubt(self, exchange: Exchange) -> None:
        """The exchange has had a frame of its own, or has ended."""
        if doubt := self._doubts.pop(exchange, None):
            doubt.cancel()

    def _ends_a_failed_response(self, event: Event) -> bool:
        if event.type not in events.ENDINGS or not event.named_response:
            return False
        return any(event.named_response == each.response_id for each in self._failures.values())


def _is_other_half(event: Event, first: _Failure, owners: list[Exchange]) -> IsLeftOver:
    is_of_the_other_type = event.type in events.FAILURES and (event.type in events.ERRORS) != first.was_error
    names_another_response = bool(event.named_response and first.response_id)
    if not is_of_the_other_type or names_another_response:
        return IsLeftOver.NO
    if not owners or owners[0].lane != first.lane:
        return IsLeftOver.YES
    # `response.failed` has few codes to choose from, so only an `error` can be told apart by its code.
    if first.was_error or first.code in ("", _code_of(event)):
        return IsLeftOver.MAYBE
    return IsLeftOver.NO


def _code_of(failure: Event) -> str:
    error = failure.response.error if failure.response else failure.error
    return as_text(as_object(error).get("code"))
