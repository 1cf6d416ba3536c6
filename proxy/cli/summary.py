"""What `turnguard run` says when its command has ended."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from proxy.record.advice import may_drop_setting
from proxy.record.cost import Cost
from proxy.record.record import ROUTINE_REPAIRS, Record
from proxy.record.story import UNGUARDED, tally
from proxy.wire.reasons import DOUBTFUL, NotRetried, Reason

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
            totals = self._help_given() | self._troubles()
            yield from (f"{label}: {fact}" for label, fact in totals.items() if fact)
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
            return f"{turns} observed; guarding would have changed nothing" if all_clear else f"{turns} observed"
        if self._observed_turns:
            turns += f", {self._observed_turns} of them only observed"
        return f"{turns}; nothing was repaired, retried or lost" if all_clear else turns

    def _help_given(self) -> dict[str, str]:
        problems = self._problems
        guarded = [record for record in problems if record.mode != "observe"]
        repairs = (kind for record in problems for kind in Counter(record.repairs).elements())
        would = (change for record in problems for change in record.would)
        retries = (reason for record in problems for reason in record.retried)
        waited_seconds = sum(record.waited_ms for record in problems) / 1000
        waited_for = tally(error for record in problems for error in record.waited_for_each)
        return {
            "guarding would have made these changes": tally(_not_routine(would)),
            "repaired": _of_tools(_not_routine(repairs), [name for each in problems for name in each.repaired_calls]),
            "resent unchanged after": tally(error for record in problems for error in record.resent),
            "simplified": tally(step for record in guarded for step in record.simplified),
            "simplified in vain": _turns(sum(bool(record.simplified_in_vain) for record in problems)),
            "waited": waited_for and f"{waited_seconds:.1f} s in all, for {waited_for}",
            "gave up waiting": _turns(sum(record.not_retried == NotRetried.OUTAGE for record in guarded)),
            "resumed": _turns(sum(record.resumed for record in problems)),
            "failed to resume": _turns(sum(record.failed_resumes > 0 and not record.resumed for record in problems)),
            "retried": _of_tools(retries, [name for record in problems for name in record.retried_calls]),
            "salvaged": tally(record.finish_reason for record in problems if record.salvaged),
            "saved": _turns(sum(record.outcome == "saved" for record in problems)),
            "extra cost": Cost.of_all(problems).in_words(),
        }

    def _troubles(self) -> dict[str, str]:
        problems = self._problems
        failed = [record for record in problems if record.outcome == "failed"]
        shortened = tally(name for record in problems for name in record.shortened_calls)
        return {
            "written as text": tally(name for record in problems for name in record.leaked_calls),
            "suspect": tally(name for record in problems for name in record.calls_with_leaked_syntax),
            "shortened to fit the token limit": shortened and f"{shortened}; check that the work was finished",
            "delivered as it came": tally(each.finish_reason for each in problems if each.finish_reason in DOUBTFUL),
            "failed": tally(record.finish_reason for record in failed if not self._ended_well_after(record)),
            "failed, before a turn that ended well": tally(
                record.finish_reason for record in failed if self._ended_well_after(record)
            ),
            "cut off": tally(record.finish_reason for record in problems if record.outcome == "truncated"),
            "abandoned": tally(record.finish_reason for record in problems if record.outcome == "abandoned"),
            "to let the proxy leave out what upstream refused": may_drop_setting(
                name for record in problems for name in record.may_drop
            ),
        }

    def _losses(self) -> Iterator[str]:
        """No record shows whether a lost call was made later, so this never says that the client recovered."""
        lost = [record for record in self._problems if record.lost_a_call]
        if earlier := lost[:-_MOST_LISTED]:
            yield f"lost earlier: {_lost_in(*earlier)}; see turnguard log --problems"
        for record in lost[-_MOST_LISTED:]:
            parts = [f"lost: {_lost_in(record)} ({record.finish_reason})"]
            if self._ended_well_after(record):
                parts.append("a later turn ended well, but may not have made the call")
            yield "; ".join([*parts, f"see turnguard show {record.id}"])

    def _ended_well_after(self, bad: Record) -> bool:
        """Whether a turn of the same session began once this one was over, and ended well."""
        began = datetime.fromisoformat(bad.time)
        ended = max(began, bad.ended_at - _OVERLAP)
        latest = self._last_good_start.get(bad.session)
        return latest is not None and datetime.fromisoformat(latest) > ended


def _turns(count: int) -> str:
    return {0: "", 1: "1 turn"}.get(count, f"{count} turns")


def _not_routine(repairs: Iterable[str]) -> list[str]:
    return [kind for kind in repairs if kind not in ROUTINE_REPAIRS]


def _of_tools(names: Iterable[str], tools: list[str]) -> str:
    return f"{tally(names)} ({tally(tools)})" if tools else tally(names)


def _lost_in(*records: Record) -> str:
    return tally(name or "a call written as text" for record in records for name in record.lost_calls)
