"""Whose a frame from upstream is. The first rule that has an answer decides.

An answer is the exchanges that get the frame. If it is empty, the frame belongs to no response, and is the client's.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from proxy.upstream.socket.exchange import Exchange
from proxy.wire import events
from proxy.wire.codec import as_object
from proxy.wire.errors import ApiError
from proxy.wire.events import Event

# Answers to the client's other commands, and news of the socket.
_ASIDES = tuple(
    f"response.{name}" for name in ("steer", "interrupt", "inject", "metadata", "content_part_buffer", "rate_limits")
)


@dataclass
class Lanes:
    running: dict[str, Exchange] = field(default_factory=dict)
    """By lane: the exchanges that upstream has not ended, in the order in which they were sent."""
    are_named_by_upstream: bool = False
    """Whether upstream has sent a `stream_id`. Some servers know nothing of lanes."""


Owners = list[Exchange] | None
"""None if a rule has no answer."""


def is_aside(event: Event) -> bool:
    """Whether the frame is of a type that belongs to no response."""
    kind = event.type
    is_of_a_response = kind.startswith("response.") and not kind.startswith(_ASIDES)
    return not (is_of_a_response or kind == events.ERROR or kind in events.HEARTBEATS)


def is_expiry(event: Event) -> bool:
    return event.type in events.ERRORS and ApiError.from_event(event.payload()).is_socket_expiry


def _aside(event: Event, lanes: Lanes) -> Owners:
    return [] if is_aside(event) else None


def _error_of_an_audio_buffer(event: Event, lanes: Lanes) -> Owners:
    buffer_id = event.error and as_object(as_object(event.error).get("details")).get("buffer_id")
    if not buffer_id:
        return None
    return [each for each in lanes.running.values() if buffer_id in each.buffer_ids]


def _names_a_running_response(event: Event, lanes: Lanes) -> Owners:
    if response_id := event.named_response:
        for exchange in lanes.running.values():
            if exchange.response_id == response_id:
                return [exchange]
    return None


def _names_a_running_lane(event: Event, lanes: Lanes) -> Owners:
    if event.stream_id and event.stream_id in lanes.running:
        return [lanes.running[event.stream_id]]
    return None


def _ends_the_socket(event: Event, lanes: Lanes) -> Owners:
    return list(lanes.running.values()) if is_expiry(event) else None


def _names_an_idle_lane(event: Event, lanes: Lanes) -> Owners:
    return [] if event.stream_id else None


def _default_lane(event: Event, lanes: Lanes) -> Owners:
    return [lanes.running[""]] if "" in lanes.running else None


def _upstream_has_no_lanes(event: Event, lanes: Lanes) -> Owners:
    """A server that knows nothing of lanes answers in order, so the frame is the oldest request's."""
    return None if lanes.are_named_by_upstream else list(lanes.running.values())[:1]


def _refuses_a_lanes_name(event: Event, lanes: Lanes) -> Owners:
    """An error about a bad `stream_id` names no lane. It is taken for the latest request that has had no answer."""
    unanswered = [each for each in lanes.running.values() if not each.is_answered]
    return unanswered[-1:] if event.type in events.ERRORS else None


_RULES: tuple[Callable[[Event, Lanes], Owners], ...] = (
    _aside,
    _error_of_an_audio_buffer,
    _names_a_running_response,
    _names_a_running_lane,
    _ends_the_socket,
    _names_an_idle_lane,
    _default_lane,
    _upstream_has_no_lanes,
    _refuses_a_lanes_name,
)


def owners_of(event: Event, lanes: Lanes) -> list[Exchange]:
    for rule in _RULES:
        if (owners := rule(event, lanes)) is not None:
            return owners
    return []
