"""What a socket remembers of its responses: the real ids of retried ones, and each lane's unstored chain."""

import re
from collections.abc import Mapping

from cachetools import LRUCache

from proxy.turn.chain import Chain
from proxy.turn.ending import Conclusion
from proxy.turn.outgoing import Outgoing
from proxy.turn.services import Services
from proxy.wire import events
from proxy.wire.body import items_of
from proxy.wire.codec import encode, objects_in
from proxy.wire.events import Event, Response

_MOST_IDS = 4096
_RESPONSE_ID = re.compile(rb'("(?:previous_)?response_id"\s*:\s*")([^"\\]+)')


def response_ids_in(frame: bytes) -> set[str]:
    return {found.decode() for _, found in _RESPONSE_ID.findall(frame)}


def with_ids(frame: bytes, new_by_old: Mapping[str, str]) -> bytes:
    """Replaces response ids, and keeps every other byte."""

    def renamed(found: re.Match[bytes]) -> bytes:
        new = new_by_old.get(found[2].decode())
        return found[1] + encode(new)[1:-1] if new else found[0]

    return _RESPONSE_ID.sub(renamed, frame)


class Responses:
    def __init__(self, services: Services) -> None:
        self.real_ids: LRUCache[str, str] = LRUCache(_MOST_IDS)
        """By the id that the client was shown."""
        self._services = services
        self._chains: dict[str, Chain] = {}
        """By lane. Upstream too keeps only each lane's newest response."""

    def chain_of(self, response_id: str) -> Chain | None:
        return next((chain for chain in self._chains.values() if chain.response_id == response_id), None)

    async def remember(self, conclusion: Conclusion, ending: Event | None, *, can_be_replayed: bool) -> None:
        shown_id, real_id, outgoing = conclusion
        if shown_id and real_id not in ("", shown_id):
            self.real_ids[shown_id] = real_id
        if ending is None or ending.response is None:
            return
        if ending.type in events.FAILURES:  # only a response that has ended well can be continued
            return
        request = outgoing.pending.request
        pieces = None
        if can_be_replayed and not request.stored:
            pieces = await self._history_of(outgoing, ending.response)
        if earlier := self._chains.pop(request.stream_id, None):
            earlier.forget()
        if not request.stored:
            root = outgoing.chain.root if outgoing.chain else request.previous_response_id
            self._chains[request.stream_id] = Chain(self._services.memory, ending.named_response, root, pieces)

    def forget(self) -> None:
        for chain in self._chains.values():
            chain.forget()

    async def _history_of(self, outgoing: Outgoing, response: Response) -> tuple[bytes, ...] | None:
        """The chain's earlier items, this turn's input and its output. None if the earlier ones were lost."""
        earlier = outgoing.chain.pieces if outgoing.chain else ()
        body = outgoing.pending.body
        if earlier is None:
            return None
        sent = await self._services.read(len(body), lambda: b",".join(items_of(body)))
        output = encode(objects_in(response.output))[1:-1]  # without the list's brackets
        return (*earlier, sent, output)
