"""Fills in a turn's record as the turn goes on, and hands it in exactly once. Nothing else writes to the record."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable
from types import TracebackType
from typing import Literal, Self

from proxy.capture.recording import Capture
from proxy.guard.finisher import Ending
from proxy.guard.items import Call
from proxy.guard.resumption import DIFFERENT
from proxy.guard.verdict import BrokeOff, Unreached, Unusable, UpstreamFailure, Verdict, error_of
from proxy.guard.writer import ResponseWriter
from proxy.record.attribution import attribute
from proxy.record.open_turns import Activity
from proxy.record.record import MOST_NAMES, Record, bounded
from proxy.repair.pending import PendingRequest
from proxy.turn.attempt import Attempt
from proxy.turn.peers import Client, LastPart
from proxy.turn.retry import Kind, Retry
from proxy.turn.services import Services
from proxy.upstream.headers import Headers, header
from proxy.upstream.interface import Reply
from proxy.wire.errors import Refused
from proxy.wire.events import Event
from proxy.wire.items import tool_name
from proxy.wire.reasons import UNREACHABLE, NotRetried, Reason
from proxy.wire.request import Request


class Bookkeeper:
    """However its `async with` block is left, the turn gets its record. On `Refused`, the client is told why."""

    def __init__(self, services: Services, headers: Headers, client: Client, transport: str, *, is_kept: bool) -> None:
        self.record = Record(mode=services.settings.mode, transport=transport, upstream=services.upstream_name)
        self.turn_id = self.record.id
        self.has_ending = False
        self._recorder = services.recorder if is_kept else None
        """None for a request that leaves no record, such as a warm-up, and once the record has been handed in."""
        self._capture: Capture | None = None
        self._client = client
        self._headers = headers
        self._default_label = services.settings.label
        self._is_open = False
        self._now = asyncio.get_running_loop().time
        self._started_at = self._activity_since = self._now()
        self._first_sent_at: float | None = None
        self._activity: Activity | None = None
        self._seconds_by_activity: dict[Activity | None, float] = {}
        self._usage_given_up: dict[int, object] = {}
        """The usage of each discarded attempt that the model may have worked on, by the attempt's number."""
        self._last_counted = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        record = self.record
        try:
            if error and not self._is_open:
                attribute(record, self._headers, None, self._default_label)
            if isinstance(error, Refused):
                record.finish_reason = Reason.REFUSED
                record.error_code = error.problem.code
                await self.finish(LastPart(problem=error.problem))
            elif error and record.finish_reason == Reason.PENDING:
                record.finish_reason = Reason.PROXY_ERROR if isinstance(error, Exception) else Reason.CLIENT_CLOSED
        finally:
            self._hand_in(None)
        return isinstance(error, Refused)

    @property
    def is_kept(self) -> bool:
        return self._recorder is not None

    def open(self, request: Request, mode: str, *, is_streamed: bool, capture: Capture | None) -> None:
        record = self.record
        record.mode = mode
        record.model = bounded(request.model)
        record.stream = is_streamed
        attribute(record, self._headers, request, self._default_label)
        self._capture = capture
        self._is_open = True
        if self._recorder:
            self._recorder.open(record, header(self._headers, b"traceparent") if record.trace_id else "")

    def injected(self, fault: str) -> None:
        self.record.injected = fault

    def sent(self, pending: PendingRequest) -> None:
        record = self.record
        record.attempts = record.attempts or 1
        record.upstream_requests += 1
        if self._first_sent_at is None:
            self._first_sent_at = self._now()
        has_repairs = pending.repairs or record.repairs
        if pending.is_rehearsal or not has_repairs:
            return
        new = [name for name, count in pending.repairs.items() if count != record.repairs.get(name, 0)]
        self._note_repairs(pending)
        if new and record.upstream_requests > 1:
            self._announce("heal", ",".join(new))

    def search_failed(self, pending: PendingRequest) -> None:
        """The turn ends with a refusal, so no step of a search counts as a repair."""
        if "simplified" in self.record.repairs or self.record.simplified:
            self._note_repairs(pending)
            self.record.simplified_in_vain = list(pending.tried_steps)

    def send(self, reply: Reply | None, frames: list[bytes]) -> Awaitable[None]:
        """The record so far goes in the headers of a stream."""
        return self._client.send(reply, frames, self.record)

    def released(self, writer: ResponseWriter, *, is_holding: bool) -> None:
        if not self.record.output_released:
            self.record.output_released = bool(writer.items)
            self.record.response_id = bounded(writer.response_id)
        activity: Activity = "held" if is_holding else "streaming"
        has_begun = is_holding or writer.items
        if has_begun and self._activity not in (activity, "waiting"):
            self._note_activity(activity)

    def passed(self, heard: list[Event]) -> None:
        """An observed turn has passed these events on."""
        if any(event.item is not None for event in heard):
            self.record.output_released = True
        if self._activity is None:
            self._note_activity("streaming")

    def judged(self, verdict: Verdict) -> None:
        if self._recorder and (status := _status_of_error(verdict)):
            self._recorder.count_upstream_error(self.record, status)

    def refused_for(self, names: tuple[str, ...]) -> None:
        """What MAY_DROP would have to be for the request to be mended. It is empty if that would not help."""
        self.record.may_drop = [bounded(name) or "" for name in names[:MOST_NAMES]]

    def waiting(self, cause: str) -> None:
        """The turn waits for an outage from now until the request goes again or the turn ends."""
        record = self.record
        record.waited_for = bounded(cause)
        if record.waited_for not in record.wait_causes:
            _append(record.wait_causes, record.waited_for)
        self._note_activity("waiting")
        self._announce("wait", record.waited_for or "")

    def retried(self, attempt: Attempt, retry: Retry, verdict: Verdict) -> None:
        record = self.record
        record.not_retried = None
        record.may_drop = []
        self.gave_up(attempt, was_billed=retry.uses_budget or retry.follows_a_generation)
        if retry.generates_again or retry.uses_budget:
            record.attempts += 1
            record.retried.append(verdict.reason)
        for call in attempt.output.calls:
            _append(record.retried_calls, tool_name(call.body))
        match retry.kind:
            case Kind.WAIT:
                self._note_activity(None)
            case Kind.RESEND:
                _append(record.resent, bounded(retry.cause))
                self._announce("resend", retry.cause)
            case Kind.RETRY:
                self._announce("retry", verdict.reason)
            case Kind.RESUME:
                record.failed_resumes += 1  # until it has proved itself
                self._announce("resume", verdict.reason)

    def gave_up(self, attempt: Attempt, *, was_billed: bool = False) -> None:
        self._count(attempt)
        has_generated = attempt.output.items or attempt.usage
        if was_billed or has_generated:
            self._usage_given_up[attempt.number] = attempt.usage
        _append(self.record.earlier_request_ids, bounded(attempt.request_id))
        _append(self.record.earlier_response_ids, bounded(attempt.response_id))

    def not_retried(self, reason: NotRetried) -> None:
        self.record.not_retried = reason

    def observed(self, pending: PendingRequest, would: list[str]) -> None:
        self.record.would = [*(+pending.repairs), *would]
        self.record.simplified = list(pending.simplified)

    def ended(self, attempt: Attempt, verdict: Verdict, ending: Ending) -> None:
        """The turn ends with this attempt, which need not be its last."""
        record = self.record
        self.has_ending = True
        self._count(attempt)
        error = error_of(verdict) or ending.problem
        record.finish_reason = verdict.reason
        record.error_code = bounded(_own_code_of(verdict) or (error and error.code))
        record.error_param = bounded(error and error.param)
        record.dropped_calls = ending.dropped_calls
        record.suspect_calls = [tool_name(call.body) for call in ending.delivered_calls if call.suspect]
        record.salvaged = ending.salvaged
        record.filled_in = attempt.filled_in
        record.empty = attempt.output.says_nothing and not attempt.resumption
        shown_id = attempt.shown_id
        real_id = attempt.response_id
        record.response_id = bounded(shown_id)
        record.upstream_response_id = bounded(real_id) if real_id != shown_id else None
        record.upstream_request_id = bounded(attempt.request_id)
        if record.upstream_requests > 1 or record.waited_for:
            self._note_extra_cost(attempt)

    def guarded(self, attempt: Attempt, ending: Ending, shortened: list[Call], *, has_output: bool) -> None:
        """What the guards have made of the response, which holds only if the turn was not merely observed."""
        record = self.record
        record.output_released = has_output or (ending.body is not None and not attempt.passes_untouched)
        if shortened:
            record.shortened_calls = [tool_name(call.body) for call in shortened]
            record.suspect_calls += [tool_name(call.body) for call in shortened if not call.suspect]
        if attempt.filled_in:
            record.repairs["stream_shape"] = 1
        if ending.filled_output:
            record.repairs["empty_output"] = 1
        if repeated := attempt.output.repeated_calls:
            record.repairs["repeated_call"] = repeated

    async def finish(self, last_part: LastPart) -> None:
        """The record of a lost call is in the ledger before the client can act on the ending."""
        recorder = self._recorder
        self._hand_in(last_part)
        if recorder and self.record.lost_a_call:
            await recorder.flush()
        await self._client.end(last_part, self.record if recorder else None)

    def _hand_in(self, last_part: LastPart | None) -> None:
        recorder = self._recorder
        if recorder is None:
            return
        record = self.record
        self._note_activity(None)
        self._recorder = None
        record.status = self._client.status_after(last_part)
        record.duration_ms = round((self._now() - self._started_at) * 1000)
        recorder.add(record)
        if self._capture:
            self._capture.finish(record)

    def _count(self, attempt: Attempt) -> None:
        """Adds what an attempt has used and shown, unless that has been done."""
        if attempt.number <= self._last_counted:
            return
        self._last_counted = attempt.number
        record = self.record
        record.add_usage(attempt.usage)
        if attempt.has_resumed:
            record.resumed = True
            record.failed_resumes -= 1
        # A leak that comes again in a retry is the same lost call.
        if leaked := attempt.output.leaked_tools:
            record.leaked_calls = list((Counter(record.leaked_calls) | Counter(leaked)).elements())[:MOST_NAMES]

    def _note_extra_cost(self, standing: Attempt) -> None:
        record = self.record
        for number, usage in self._usage_given_up.items():
            if number != standing.number:
                record.add_extra_usage(usage)
        seconds = self._now() - (self._first_sent_at or self._started_at) - standing.duration
        record.extra_ms = max(round(seconds * 1000), 0)
        record.earlier_request_ids = [each for each in record.earlier_request_ids if each != record.upstream_request_id]
        standing_id = bounded(standing.response_id)
        record.earlier_response_ids = [each for each in record.earlier_response_ids if each != standing_id]

    def _note_repairs(self, pending: PendingRequest) -> None:
        self.record.repairs = dict(+pending.repairs)
        self.record.simplified = list(pending.simplified)
        self.record.repaired_calls = pending.answered_tools[:MOST_NAMES]

    def _announce(self, kind: Literal["heal", "wait", "resend", "retry", "resume"], cause: str) -> None:
        if self._recorder:
            self._recorder.note(self.record, kind, cause)

    def _note_activity(self, activity: Activity | None) -> None:
        if activity is None and self._activity is None:
            return
        record = self.record
        seconds = self._seconds_by_activity
        moment = self._now()
        seconds[self._activity] = seconds.get(self._activity, 0) + moment - self._activity_since
        self._activity = activity
        self._activity_since = moment
        record.held_ms = round(seconds.get("held", 0) * 1000)
        record.waited_ms = math.ceil(seconds.get("waiting", 0) * 1000)
        if self._recorder:
            self._recorder.note_activity(record, activity)


def _append(names: list[str], name: str | None) -> None:
    if name and len(names) < MOST_NAMES:
        names.append(name)


def _own_code_of(verdict: Verdict) -> str | None:
    """The proxy's error code for a failure that upstream gave no error for."""
    if isinstance(verdict, Unreached):
        return UNREACHABLE
    return verdict.code if isinstance(verdict, Unusable) else None


def _status_of_error(verdict: Verdict) -> int | str | None:
    """For the metric of upstream's errors, which has a series for each value."""
    match verdict:
        case UpstreamFailure(error=error):
            return error.stated_status or "in_stream"
        case Unreached():
            return "unreachable"
        case BrokeOff(reason=reason) if verdict is not DIFFERENT:
            return reason
        case _:
            return None
