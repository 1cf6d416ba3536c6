"""The ids that the client is shown, and upstream's own for those that differ."""

from proxy.wire.codec import as_text


class Ids:
    def __init__(self, seed: str) -> None:
        self.real: dict[str, str] = {}
        """For an item's id that was minted or steadied, the last one that upstream gave."""
        self._seed = seed
        self._taken: set[str] = set()

    def claim(self, wanted: str, prefix: str) -> str:
        """The wanted id, or a minted one if that is empty or has been shown for something else."""
        if not wanted or wanted in self._taken:
            wanted = f"{prefix}_{self._seed}_{len(self._taken)}"
        self._taken.add(wanted)
        return wanted

    def note_real(self, shown: str, given: object) -> None:
        if given == shown:
            self.real.pop(shown, None)
        elif real := as_text(given):
            self.real[shown] = real
