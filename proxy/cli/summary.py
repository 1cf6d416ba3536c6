"""What `turnguard run` says when its command has ended."""

import logging
from collections import Counter
from collections.abc import Iterator

from proxy.record.record import Record
from proxy.record.story import printable, tally

_MOST_LISTED = 10


class Summary(logging.Handler):
    """It is the log's handler too: until the command ends, the terminal is the command's."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.last_lost_a_call = False
        self._turns = 0
        self._problems: list[Record] = []
        self._logged: dict[str, None] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if len(self._logged) < _MOST_LISTED:
            self._logged[printable(record.getMessage())] = None

    def add(self, record: Record) -> None:
        self._turns += 1
        self.last_lost_a_call = record.lost_a_call
        if record.outcome != "ok":
            self._problems.append(record)

    def lines(self, requests: int) -> Iterator[str]:
        turns = "1 turn" if self._turns == 1 else f"{self._turns} turns"
        if not requests:
            yield "no request came through: the command bypassed the proxy, or made none"
        elif not self._turns:
            yield "requests came through, but none to the Responses API, so none was guarded"
        elif not self._problems:
            yield f"{turns}; nothing was repaired, retried or lost"
        else:
            yield turns
            yield from (f"{label}: {fact}" for label, fact in self._totals().items() if fact)
            yield from self._losses()
        yield from self._logged

    def _totals(self) -> dict[str, str]:
        problems = self._problems
        repairs = sum((Counter(record.repairs) for record in problems), Counter[str]())
        retries = Counter(reason for record in problems for reason in record.retried)
        return {
            "repaired": _of_tools(repairs, [name for record in problems for name in record.repaired_calls]),
            "retried": _of_tools(retries, [name for record in problems for name in record.retried_calls]),
            "suspect": tally(name for record in problems for name in record.suspect_calls),
            "failed": tally(record.finish_reason for record in problems if record.outcome == "failed"),
            "cut off": tally(record.finish_reason for record in problems if record.outcome == "truncated"),
        }

    def _losses(self) -> Iterator[str]:
        lost = [record for record in self._problems if record.lost_a_call]
        if earlier := lost[:-_MOST_LISTED]:
            yield f"lost earlier: {_lost_in(*earlier)}; see turnguard log --problems"
        for record in lost[-_MOST_LISTED:]:
            yield f"lost: {_lost_in(record)} ({record.finish_reason}); see turnguard show {record.id}"


def _of_tools(counts: Counter[str], tools: list[str]) -> str:
    return f"{tally(counts)} ({tally(tools)})" if tools else tally(counts)


def _lost_in(*records: Record) -> str:
    return tally(name for record in records for name in record.dropped_calls or ["a call written as text"])
