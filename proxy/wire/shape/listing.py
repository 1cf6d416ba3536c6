"""Which of the streamed items each entry of a response's final `output` is."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable

from proxy.wire.codec import Json, as_text
from proxy.wire.items import type_of
from proxy.wire.shape.kinds import text_of
from proxy.wire.shape.routing import UpstreamItem

# The surest first. Ids can be new in the final output, and then only content or order is left to go by.
_KEYS: tuple[Callable[[Json], Hashable], ...] = (
    lambda body: as_text(body.get("call_id")) or None,
    lambda body: as_text(body.get("id")) or None,
    lambda body: (as_text(body.get("name")), text_of(body)) if text_of(body) else None,
    lambda body: as_text(body.get("name")),
)


def match(
    entries: list[Json], items: list[UpstreamItem], body_of: Callable[[UpstreamItem], Json]
) -> list[UpstreamItem | None]:
    """The item for each entry, or None for one that was never streamed."""
    if len(entries) == len(items) and all(map(_is_plainly, entries, items)):
        return list(items)
    matches: list[UpstreamItem | None] = [None] * len(entries)
    spare = {item: {"id": item.id} | body_of(item) for item in items}
    for key_of in _KEYS:
        candidates: defaultdict[Hashable, deque[UpstreamItem]] = defaultdict(deque)
        for item, body in spare.items():
            if (key := key_of(body)) is not None:
                candidates[item.type, key].append(item)
        for position, entry in enumerate(entries):
            if matches[position]:
                continue
            # A call whose deltas were all that came has no name, and so could be any.
            found = candidates[type_of(entry), key_of(entry)] or candidates[type_of(entry), ""]
            if found:
                matches[position] = item = found.popleft()
                del spare[item]
    return matches


def _is_plainly(entry: Json, item: UpstreamItem) -> bool:
    return item.final is not None and entry.get("id") == item.id and entry.get("type") == item.type
