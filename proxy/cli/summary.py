"""What `turnguard run` says when its command has ended."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from proxy.record.record import Record
from proxy.record.story import UNGUARDED, tally
from proxy.wire.reasons import FAULTS, Reason

_MOST_LISTED = 10
# A client can have a turn's ending, and begin the next, just before that turn's record is closed.
_OVERLAP = timedelta(milliseconds=250)
_GOOD_ENDINGS = (Reason.STOP, Reason.TOOL_CALLS)


class Summary:
    def __init__(self) -> None:
        self._last: Record | None = None
        self._lock = threading.Lock()  # each proxy has a thread of its own
        self._turns = 0
        self._background_turns = 0
        self._observed_turns = 0
        self._problems: list[Record] = []
        self._last_good_start: dict[str | None, str] = {}
        """For each session, when the latest turn began that ended well."""

    def add(self, record: Record) -> None:
        with self._lock:
            self._turns += 1
            self._background_turns += record.finish_reason == Reason.BACKGROUND
            self._observed_turns += record.mode == "observe"
            self._last = record
            if record.is_problem or record.injected:
                self._problems.append(record)
            if record.finish_reason in _GOOD_ENDINGS and not record.lost_a_call:
                self._last_good_start[record.session] = max(record.time, self._last_good_start.get(record.session, ""))

    def silent_failure(self) -> str | None:
        """Why a command that exits 0 has not finished its work, if its last turn shows that."""
        last = self._last
        if last is None or last.mode == "observe":
            return None
        if last.lost_a_call:
            return "the last turn lost a call"
        if last.outcome == "truncated" and last.empty:
            return "the last turn was cut off before it said or called anything"
        return None

    def covers_all(self, unguarded: Counter[str]) -> bool:
        """Whether there was a turn, and no generation escaped the guard."""
        return bool(self._turns) and not self._background_turns and not unguarded

    def lines(self, requests: int, unguarded: Counter[str]) -> Iterator[str]:
        if not requests:
            yield "no request came through: the command bypassed the proxy, or made none"
        elif not self._turns:
            yield "requests came through, but none to the Responses API, so none was guarded"
        else:
            yield self._headline(all_clear=not self._problems and self.covers_all(unguarded))
            yield from (f"{label}: {fact}" for label, fact in self._totals().items() if fact)
            yield from self._losses()
        escaped = Counter({UNGUARDED[kind]: count for kind, count in unguarded.items()})
        if escaped := escaped + Counter({"background turns": self._background_turns}):
            yield f"unguarded: {', '.join(f'{kind} ×{count}' for kind, count in escaped.items())}"

    def drill(self, faults: Sequence[str]) -> Iterator[str]:
        """What became of each injected fault."""
        struck = sorted((record for record in self._problems if record.injected), key=lambda record: record.time)
        for record in struck:
            yield f"injected {record.injected}: the turn's outcome is {record.outcome}; see turnguard show {record.id}"
        for fault in (Counter(faults) - Counter(str(record.injected) for record in struck)).elements():
            yield f"injected {fault}: it never struck"

    def _headline(self, all_clear: bool) -> str:
        turns = _turns(self._turns)
        if self._observed_turns == self._turns:
            return f"{turns} observed" + "; guarding would have changed nothing" * all_clear
        if self._observed_turns:
            turns += f", {self._observed_turns} of them only observed"
        return turns + "; nothing was repaired, retried or lost" * all_clear

    def _totals(self) -> dict[str, str]:
        problems = self._problems
        repairs = sum((Counter(record.repairs) for record in problems), Counter[str]())
        would = Counter(change for record in problems for change in record.would)
        del repairs["notice"], would["notice"]  # the proxy's own words coming back are no sign of trouble
        retries = Counter(reason for record in problems for reason in record.retried)
        failed = [record for record in problems if record.outcome == "failed"]
        waits = [record for record in problems if record.waited_ms]
        seconds = sum(record.waited_ms for record in waits) / 1000
        causes = tally(record.waited_for or "an outage" for record in waits)
        return {
            "guarding would have made these changes": tally(would),
            "repaired": _of_tools(repairs, [name for record in problems for name in record.repaired_calls]),
            "simplified": tally(step for record in problems for step in record.simplified),
            "waited": causes and f"{seconds:.1f} s in all, for {causes}",
            "gave up waiting": _turns(sum(record.not_retried == "outage" for record in problems)),
            "resumed": _turns(sum(record.resumed for record in problems)),
            "retried": _of_tools(retries, [name for record in problems for name in record.retried_calls]),
            "salvaged": tally(record.finish_reason for record in problems if record.salvaged),
            "written as text": tally(name for record in problems for name in record.leaked_calls),
            "suspect": tally(name for record in problems for name in record.suspect_calls),
            "failed": tally(record.finish_reason for record in failed if not self._went_on_after(record)),
            "failed, but the client recovered": tally(
                record.finish_reason for record in failed if self._went_on_after(record)
            ),
            "cut off": tally(record.finish_reason for record in problems if record.outcome == "truncated"),
            "abandoned": tally(record.finish_reason for record in problems if record.outcome == "abandoned"),
        }

    def _losses(self) -> Iterator[str]:
        lost = [record for record in self._problems if record.lost_a_call]
        if earlier := lost[:-_MOST_LISTED]:
            went_on = sum(map(self._went_on_after, earlier))
            remark = f"; the client went on after {went_on} of these {len(earlier)} turns" if went_on else ""
            yield f"lost earlier: {_lost_in(*earlier)}{remark}; see turnguard log --problems"
        for record in lost[-_MOST_LISTED:]:
            loss = f"{_lost_in(record)} ({record.finish_reason})"
            yield f"lost: {loss}{self._sequel(record)}; see turnguard show {record.id}"

    def _sequel(self, lost: Record) -> str:
        """A client asks again after a fault. After a limit, nothing shows whether the call was ever made."""
        if not self._went_on_after(lost):
            return ""
        return f", but the client {'recovered' if lost.finish_reason in FAULTS else 'went on'}: a later turn ended well"

    def _went_on_after(self, bad: Record) -> bool:
        """Whether a turn of the same session began once this one was over, and ended well."""
        began = datetime.fromisoformat(bad.time)
        ended = max(began, began + timedelta(milliseconds=bad.duration_ms) - _OVERLAP)
        latest = self._last_good_start.get(bad.session)
        return latest is not None and datetime.fromisoformat(latest) > ended


def _turns(count: int) -> str:
    return "" if count == 0 else "1 turn" if count == 1 else f"{count} turns"


def _of_tools(counts: Counter[str], tools: list[str]) -> str:
    return f"{tally(counts)} ({tally(tools)})" if tools else tally(counts)


def _lost_in(*records: Record) -> str:
    return tally(
        name for record in records for name in record.dropped_calls or record.leaked_calls or ["a call written as text"]
    )
