"""The request that a turn sends next: the client's, with its repairs, its chain and the proxy's notes."""

import hashlib
from collections.abc import Collection

from proxy.guard.leaks.scanner import find_leak
from proxy.guard.resumption import NOTE
from proxy.repair.diagnosis import Diagnosis
from proxy.repair.pending import PendingRequest
from proxy.turn.chain import Chain
from proxy.turn.memory import MemoryShare
from proxy.turn.retry import Kind, Retry
from proxy.turn.services import Services
from proxy.turn.situation import ChainState
from proxy.wire.body import with_items
from proxy.wire.codec import Bytes, Json
from proxy.wire.errors import ApiError
from proxy.wire.items import TAG

_OPENING_CHARS = 5


class Outgoing:
    """A large body is worked on in a thread, which is why so much here is awaited."""

    def __init__(self, services: Services, pending: PendingRequest, account: bytes, chain: Chain | None) -> None:
        self.pending = pending
        self.account = account
        self.chain = chain
        """None once the request carries the whole history."""
        self.generation = 0
        """It rises with each request that must not get an earlier one's reply from a cache."""
        self.cut_calls: tuple[str, ...] = ()
        """The tools whose calls the model is told to shorten."""
        self._read = services.read
        self._work_on = services.work_on
        self._note: Json | None = None
        self._shown: tuple[Json, ...] = ()
        self._digest = b""

    @property
    def chain_state(self) -> ChainState:
        if self.chain is None:
            return ChainState.NONE
        return ChainState.LOST if self.chain.is_lost else ChainState.KEPT

    @property
    def own_syntax(self) -> tuple[str, ...]:
        """How those of the proxy's words begin that the model is shown, and so might imitate."""
        quotes = self.pending.shown_syntax
        if self._shown:
            return (*quotes, TAG, NOTE.partition(".")[0])  # weak models copy this note without its tag too
        return (*quotes, TAG) if self._note else quotes

    async def body(self) -> Bytes | None:
        """The body to send, or None for the request as the client sent it."""
        added = [self._note, *self._shown] if self._note else list(self._shown)
        if not added:
            return self.pending.replacement
        return await self._work_on(len(self.pending.body), with_items, self.pending.body, added)

    async def digest(self) -> bytes:
        """A hash of the request. It is taken before any heal, so each of a client's tries has the same one."""
        if not self._digest:
            body = self.pending.body
            self._digest = self.account + (await self._read(len(body), hashlib.sha256, body)).digest()
        return self._digest

    async def diagnose(self, error: ApiError) -> Diagnosis:
        return await self._work_on(len(self.pending.body), self.pending.diagnose, error)

    async def repair(self, retry: Retry, error: ApiError | None) -> bool:
        """Makes the repair that the retry asks for, if it asks for one. False if there is none to make."""
        if retry.repair is None or error is None:
            return True
        repair = self.pending.heal if retry.repair == "heal" else self.pending.simplify
        return await self._work_on(len(self.pending.body), repair, error)

    async def give_up_search(self) -> None:
        await self._work_on(len(self.pending.body), self.pending.give_up)

    def follow(self, retry: Retry) -> None:
        if retry.kind not in (Kind.WAIT, Kind.RESEND):
            self.generation += 1
        if retry.generates_again:
            self._shown = retry.shown
        if retry.note:
            self._note = retry.note
            self.cut_calls = retry.cut_calls

    async def unchain(self, share: MemoryShare) -> bool:
        """Puts the chain's history before the request's own, as any fault makes upstream evict the parent."""
        items = self.chain.items if self.chain else None
        if self.chain is None or items is None:
            return False
        root = self.chain.root
        self.chain = None
        share.resize(share.size + len(items))
        await self._work_on(len(items) + len(self.pending.body), self.pending.prepend, items, root)
        return True

    async def has_syntax_of(self, leak: str) -> bool:
        """Whether the history has an assistant message with a call in the same syntax, which the client has kept."""
        return await self._work_on(len(self.pending.body), self._has_syntax_of, leak)

    def _has_syntax_of(self, leak: str) -> bool:
        tools = self.pending.request.tool_names
        return any(_opening_of_leak(text, tools) == _opening(leak) for text in self.pending.assistant_texts())


def _opening_of_leak(text: str, tool_names: Collection[str]) -> str | None:
    start = find_leak(text, tool_names, harmony=False, families=True)
    return None if start is None else _opening(text[start:])


def _opening(leak: str) -> str:
    """A family is known by its first tag. One that starts with a brace or with the tool's name has none."""
    return leak[:_OPENING_CHARS] if leak.startswith(("<", "[T")) else ""
