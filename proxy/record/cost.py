"""What recovering cost: the tokens and the time of the attempts that were given up."""

from collections.abc import Iterable
from typing import NamedTuple

from proxy.record.record import Record

# Upstream may report any number, and the ledger's sums must not overflow.
_LARGEST = 2**31 - 1


class Cost(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0
    unmetered_attempts: int = 0
    ms: int = 0

    @classmethod
    def of(cls, record: Record) -> "Cost":
        if not record.has_extra_cost:
            return _NOTHING
        tokens = record.extra_tokens()
        figures = (tokens.get("input", 0), tokens.get("output", 0), record.unmetered_attempts, record.extra_ms)
        return cls(*(min(figure, _LARGEST) for figure in figures))

    @classmethod
    def of_all(cls, records: Iterable[Record]) -> "Cost":
        return cls(*map(sum, zip(*map(cls.of, records), strict=True)))

    def in_words(self) -> str:
        """Such as `3.5 s, 1,200 input tokens and 80 output tokens`. It is empty if nothing was spent."""
        if not any(self):
            return ""
        text = f"{self.ms / 1000:,.1f} s"
        if self.input_tokens or self.output_tokens:
            text += f", {self.input_tokens:,} input tokens and {self.output_tokens:,} output tokens"
        if self.unmetered_attempts:
            noun = "attempt" if self.unmetered_attempts == 1 else "attempts"
            text += f"; {self.unmetered_attempts:,} {noun} reported no usage"
        return text


_NOTHING = Cost()
