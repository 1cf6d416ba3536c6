"""Which of the streamed items each entry of a response's final `output` is."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from typing import TypeVar

from proxy.wire.codec import Json, as_text
from proxy.wire.items import type_of
from proxy.wire.shape.kinds import text_of

T = TypeVar("T")

# The surest first. Ids can be new in the final output, and then only content or order is left to go by.
_KEYS: tuple[Callable[[Json], Hashable], ...] = (
    lambda body: as_text(body.get("call_id")) or None,
    lambda body: as_text(body.get("id")) or None,
    lambda body: (as_text(body.get("name")), text_of(body)) if text_of(body) else None,
    lambda body: as_text(body.get("name")),
)


def match_listing(entries: list[Json], streamed: dict[T, Json]) -> list[T | None]:
    """The item for each entry, or None for one that was never streamed. `streamed` has each item with its body."""
    if entries == list(streamed.values()):
        return list(streamed)
    matches: list[T | None] = [None] * len(entries)
    spare = dict(streamed)
    for key_of in _KEYS:
        if not spare:
            break
        candidates: defaultdict[Hashable, deque[T]] = defaultdict(deque)
        for item, body in spare.items():
            if (key := key_of(body)) is not None:
                candidates[type_of(body), key].append(item)
        for position, entry in enumerate(entries):
            if matches[position] is not None:
                continue
            # A call whose deltas were all that came has no name, and so could be any.
            if found := candidates[type_of(entry), key_of(entry)] or candidates[type_of(entry), ""]:
                matches[position] = item = found.popleft()
                del spare[item]
    return matches
