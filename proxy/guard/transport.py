"""What differs between a response over HTTP and one on a WebSocket. A turn's transport is chosen once."""

from collections.abc import Callable
from functools import partial

from msgspec import Struct

from proxy.wire import events
from proxy.wire.events import Event


class Transport(Struct, frozen=True):
    name: str
    to_frame: Callable[[Event], bytes]
    from_frame: Callable[[bytes], Event]
    has_status: bool
    """Whether a reply can be an HTTP error or one JSON body. Otherwise it is always a stream."""
    fails_in_one_frame: bool
    """Whether an `error` event is the whole of a failure. Clients would take a second frame for the next turn's."""


HTTP = Transport("http", events.to_sse, events.from_sse, has_status=True, fails_in_one_frame=False)


def socket_lane(lane: str) -> Transport:
    to_frame = partial(events.to_socket, lane=lane)
    return Transport("websocket", to_frame, events.from_socket, has_status=False, fails_in_one_frame=True)
