"""Fills in a turn's record as the turn goes on."""

from proxy.guard.endings import Ending
from proxy.guard.verdict import Verdict
from proxy.guard.writer import ResponseWriter
from proxy.record.record import MOST_NAMES, Record, bounded
from proxy.repair.pending import PendingRequest
from proxy.turn.attempt import Attempt
from proxy.turn.signals import NEVER
from proxy.wire.items import tool_name
from proxy.wire.reasons import NotRetried


class Report:
    def __init__(self, record: Record, started_at: float) -> None:
        self._record = record
        self._started_at = started_at
        self._held_seconds = 0.0
        self._holding_since = NEVER
        record.attempts = 1

    def sent(self, pending: PendingRequest | None = None) -> str:
        """Another request has gone upstream. Returns the repairs that are new in it."""
        record = self._record
        record.upstream_requests += 1
        if not pending or not pending.repairs:
            return ""
        new = [name for name, count in pending.repairs.items() if count != record.repairs.get(name, 0)]
        record.repairs = dict(+pending.repairs)
        record.repaired_calls = pending.answered_tools[:MOST_NAMES]
        return ",".join(new)

    def released(self, writer: ResponseWriter) -> None:
        if not self._record.output_released:
            self._record.output_released, self._record.response_id = (
                bool(writer.items),
                bounded(writer.response_id),
            )

    def holding(self, anything: bool, now: float) -> None:
        if anything:
            self._holding_since = min(self._holding_since, now)
        elif self._holding_since < NEVER:
            self._held_seconds += now - self._holding_since
            self._holding_since = NEVER

    def retried(self, attempt: Attempt, verdict: Verdict) -> None:
        record = self._record
        record.attempts += 1
        record.retried.append(verdict.reason)
        names = [tool_name(call.body) for call in attempt.inspector.output.calls]
        record.retried_calls = [*record.retried_calls, *names][:MOST_NAMES]
        self.not_retried(None)
        self.spent(attempt)

    def not_retried(self, reason: NotRetried | None) -> None:
        self._record.not_retried = reason

    def spent(self, attempt: Attempt) -> None:
        record, inspector = self._record, attempt.inspector
        record.add_usage(inspector.response and inspector.response.usage)
        if leaked := inspector.output.leaked_tools:
            record.leaked_calls = list(dict.fromkeys([*record.leaked_calls, *leaked]))[:MOST_NAMES]

    def ended(self, attempt: Attempt, verdict: Verdict, ending: Ending, writer: ResponseWriter, now: float) -> None:
        record, error = self._record, verdict.error or ending.problem
        record.finish_reason = verdict.reason
        record.error_code = bounded(verdict.error_code or (error and error.code))
        record.error_param = bounded(error and error.param)
        record.dropped_calls, record.suspect_calls = ending.dropped_calls, ending.suspect_calls
        record.salvaged = ending.salvaged
        record.output_released = bool(writer.items) or ending.body is not None
        if ending.filled_output:
            record.repairs["empty_output"] = 1
        real_id = bounded(attempt.response_id)
        record.response_id = (writer.is_spliced and bounded(writer.response_id)) or real_id
        record.upstream_response_id = real_id if real_id != record.response_id else None
        record.upstream_request_id = bounded(attempt.opened and attempt.opened.request_id)
        self.holding(False, now)
        record.held_ms = round(self._held_seconds * 1000)
        record.duration_ms = round((now - self._started_at) * 1000)
