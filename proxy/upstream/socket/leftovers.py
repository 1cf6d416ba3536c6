"""A failure can come as both `error` and `response.failed`, and clients take the second for the next turn's answer."""

from typing import Literal, NamedTuple

from proxy.upstream.socket.exchange import Exchange
from proxy.wire import events
from proxy.wire.codec import as_object, as_text
from proxy.wire.events import Event


class _Failure(NamedTuple):
    was_error: bool
    response_id: str
    lane: str
    code: str


class Leftovers:
    """It knows each lane's latest failure, until the next response begins there."""

    def __init__(self) -> None:
        self._failures: dict[str, _Failure] = {}
        """By the lane that the frame named, which an upstream without lanes leaves out."""

    @property
    def are_expected(self) -> bool:
        return bool(self._failures)

    def has_failed(self, exchange: Exchange) -> bool:
        return exchange.has_had_any and any(each.lane == exchange.lane for each in self._failures.values())

    def note_failure(self, event: Event, exchange: Exchange) -> None:
        named = event.named_response or exchange.response_id
        failure = _Failure(event.type in events.ERRORS, named, exchange.lane, _code_of(event))
        self._failures[as_text(event.stream_id)] = failure

    def is_one(self, event: Event, owners: list[Exchange]) -> Literal["yes", "no", "maybe"]:
        """Whether the frame is the rest of a response that has failed. If it may be, it may also be its owner's."""
        lane, named = as_text(event.stream_id), event.named_response
        if any(each.has_had_any and each.lane == lane for each in owners):
            return "no"
        if (
            named
            and event.type in events.ENDINGS
            and any(named == each.response_id for each in self._failures.values())
        ):
            return "yes"
        if lane not in self._failures or event.type == events.KEEPALIVE:
            return "no"
        if event.is_of_an_item:
            return "no" if any(each.has_had_any for each in owners) else "yes"
        first = self._failures.pop(lane)
        is_other_half = event.type in events.FAILURES and (event.type in events.ERRORS) != first.was_error
        if not is_other_half or (named and first.response_id):
            return "no"
        if not owners or owners[0].lane != first.lane:
            return "yes"
        # `response.failed` has few codes to choose from, so only an `error` can be told apart by its code.
        return "maybe" if first.was_error or first.code in ("", _code_of(event)) else "no"


def _code_of(failure: Event) -> str:
    return as_text(as_object(failure.response.error if failure.response else failure.error).get("code"))
