"""Fills in a turn's record as the turn goes on, and hands it in exactly once."""

import asyncio
import math
from collections import defaultdict

from proxy.guard.endings import Ending
from proxy.guard.policy import Policy
from proxy.guard.verdict import Verdict
from proxy.guard.writer import ResponseWriter
from proxy.record.record import MOST_NAMES, Record, bounded
from proxy.record.recorder import Activity, Recorder
from proxy.repair.pending import PendingRequest
from proxy.turn.attempt import Attempt
from proxy.turn.client import Client, Finish
from proxy.turn.retry import Retry
from proxy.upstream.headers import header
from proxy.wire.events import Event
from proxy.wire.items import tool_name
from proxy.wire.reasons import NotRetried


class Report:
    def __init__(self, record: Record, recorder: Recorder | None, client: Client) -> None:
        self.record = record
        self.recorder = recorder
        """None for a request that leaves no record, such as a warm-up, and once the record has been handed in."""
        self._client = client
        self._now = asyncio.get_running_loop().time
        self.started_at = self._activity_since = self._now()
        self._activity: Activity | None = None
        self._seconds_by_activity: defaultdict[Activity | None, float] = defaultdict(float)
        self._is_spent = False

    def sent(self, pending: PendingRequest) -> None:
        record, self._is_spent = self.record, False
        record.attempts = record.attempts or 1
        record.upstream_requests += 1
        if pending.repairs and not pending.is_rehearsal:
            new = [name for name, count in pending.repairs.items() if count != record.repairs.get(name, 0)]
            record.repairs, record.simplified = dict(+pending.repairs), list(pending.simplified)
            record.repaired_calls = pending.answered_tools[:MOST_NAMES]
            if new and record.upstream_requests > 1 and self.recorder:
                self.recorder.note(record, "heal", ",".join(new))

    def released(self, writer: ResponseWriter, *, is_holding: bool) -> None:
        if not self.record.output_released:
            self.record.output_released, self.record.response_id = bool(writer.items), bounded(writer.response_id)
        activity: Activity = "held" if is_holding else "streaming"
        if self._activity not in (activity, "waiting") and (is_holding or writer.items):
            self._note_activity(activity)

    def passed(self, heard: list[Event], policy: Policy) -> list[bytes]:
        """The frames of events that an observed turn passes on."""
        self.record.output_released = self.record.output_released or any(event.item is not None for event in heard)
        if self._activity is None:
            self._note_activity("streaming")
        return [policy.to_frame(event) for event in heard]

    def waiting(self, cause: str) -> None:
        """For an outage, until the request goes again or the turn ends."""
        self.record.waited_for = bounded(cause)
        self._note_activity("waiting")
        if self.recorder:
            self.recorder.note(self.record, "wait", self.record.waited_for or "")

    def retried(self, attempt: Attempt, retry: Retry, verdict: Verdict) -> None:
        record = self.record
        self.not_retried(None)
        self.spent(attempt)
        if retry.kind == "wait":
            self._note_activity(None)
        elif retry.generates_again:
            record.attempts += 1
            record.retried.append(verdict.reason)
            names = [tool_name(call.body) for call in attempt.output.calls]
            record.retried_calls = [*record.retried_calls, *names][:MOST_NAMES]
            if self.recorder:
                self.recorder.note(record, retry.kind, verdict.reason)

    def not_retried(self, reason: NotRetried | None) -> None:
        self.record.not_retried = reason

    def not_simplified(self) -> None:
        """Every plainer request was refused too, so none counts as a repair."""
        self.record.repairs.pop("simplified", None)

    def spent(self, attempt: Attempt) -> None:
        """Counts what the latest request cost, once."""
        record, response = self.record, attempt.inspector.response
        if not self._is_spent:
            record.add_usage(response and response.usage)
        self._is_spent = True
        record.resumed |= attempt.has_resumed
        if leaked := attempt.output.leaked_tools:
            record.leaked_calls = list(dict.fromkeys([*record.leaked_calls, *leaked]))[:MOST_NAMES]

    def ended(self, attempt: Attempt, verdict: Verdict, ending: Ending, writer: ResponseWriter) -> None:
        self.spent(attempt)
        record, error, output = self.record, verdict.error or ending.problem, attempt.output
        record.finish_reason = verdict.reason
        record.error_code = bounded(verdict.error_code or (error and error.code))
        record.error_param = bounded(error and error.param)
        record.dropped_calls, record.suspect_calls = ending.dropped_calls, ending.suspect_calls
        record.salvaged = ending.salvaged
        record.empty = attempt.leaves_nothing and not attempt.resumption
        real_id = bounded(attempt.response_id)
        record.response_id = (writer.is_spliced and bounded(writer.response_id)) or real_id
        record.upstream_response_id = real_id if real_id != record.response_id else None
        record.upstream_request_id = bounded(attempt.reply and header(attempt.reply.headers, b"x-request-id"))
        if record.mode != "observe":  # else the client has had nothing from the writer
            record.output_released = bool(writer.items) or ending.body is not None
            made = {"empty_output": int(ending.filled_output), "repeated_call": output.repeated_calls}
            record.repairs |= {name: count for name, count in made.items() if count}

    async def finish(self, finish: Finish) -> None:
        """The record of a lost call is in the ledger before the client can act on the ending."""
        record, recorder = self.record, self.recorder
        record.status = self._client.status_of(finish)
        self.hand_in()
        if recorder and record.lost_a_call:
            await recorder.flush()
        await self._client.end(finish, record if recorder else None)

    def hand_in(self) -> None:
        if self.recorder:
            self._note_activity(None)
            self.record.duration_ms = round((self._now() - self.started_at) * 1000)
            recorder, self.recorder = self.recorder, None
            recorder.add(self.record)

    def _note_activity(self, activity: Activity | None) -> None:
        record, seconds, now = self.record, self._seconds_by_activity, self._now()
        seconds[self._activity] += now - self._activity_since
        self._activity, self._activity_since = activity, now
        record.held_ms, record.waited_ms = round(seconds["held"] * 1000), math.ceil(seconds["waiting"] * 1000)
        if self.recorder:
            self.recorder.note_activity(record, activity)
