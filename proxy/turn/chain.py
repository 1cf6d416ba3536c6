"""The history behind a `store: false` response, which upstream keeps only in its socket and evicts on any fault."""

from proxy.turn.memory import MemoryBudget


class Chain:
    """Its items are in the memory that turns have to spare, so they are the first to give way."""

    def __init__(self, memory: MemoryBudget, response_id: str, root: str, pieces: tuple[bytes, ...] | None) -> None:
        self.response_id = response_id
        """The id by which the client knows the response."""
        self.root = root
        """The stored response that the first item follows, if there is one."""
        self._memory = memory
        if pieces is not None:
            memory.keep_spare(self, pieces)

    @property
    def pieces(self) -> tuple[bytes, ...] | None:
        """Each is the JSON of some items, with commas between them."""
        return self._memory.spare.get(self)

    @property
    def is_lost(self) -> bool:
        return self.pieces is None

    @property
    def items(self) -> bytes | None:
        return None if (pieces := self.pieces) is None else b",".join(filter(None, pieces))

    def forget(self) -> None:
        self._memory.spare.pop(self, None)
