"""Fills in a turn's record as the turn goes on, and hands it in exactly once."""

import asyncio
from typing import Self

from proxy.guard import endings
from proxy.guard import verdict as verdicts
from proxy.guard.endings import Ending
from proxy.guard.outlet import Outlet
from proxy.guard.verdict import Verdict
from proxy.record.record import MOST_NAMES, PENDING, Record, bounded
from proxy.record.recorder import Recorder
from proxy.repair.draft import Draft
from proxy.turn.attempt import Attempt
from proxy.turn.messages import Incoming
from proxy.turn.pace import Pace
from proxy.upstream import Headers, header, without_own
from proxy.wire.items import tool_name


class Scribe:
    def __init__(self, recorder: Recorder, incoming: Incoming, outlet: Outlet, pace: Pace) -> None:
        self.record = Record(client=bounded(header(incoming.headers, b"user-agent")))
        self.attempt: Attempt | None = None
        self._recorder = recorder
        self._outlet = outlet
        self._pace = pace
        self._draft: Draft | None = None
        self._now = asyncio.get_running_loop().time
        self._started_at = self._now()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.record.finish_reason == PENDING:
            crashed = kind is not None and issubclass(kind, Exception)
            verdict = Verdict(verdicts.PROXY_ERROR if crashed else verdicts.CLIENT_CLOSED)
            lost = endings.abandon(self.attempt.guard, verdict).dropped_calls if self.attempt else []
            self._hand_in(verdict, Ending(dropped_calls=lost))
        if self.record.stream:
            self._recorder.metrics.streams.dec()

    @property
    def retries(self) -> int:
        return len(self.record.retried)

    def begin(self, draft: Draft) -> None:
        self._draft = draft
        self.record.model, self.record.stream = bounded(draft.request.model), draft.request.stream
        self.record.attempts = 1
        if self.record.stream:
            self._recorder.metrics.streams.inc()

    def discard_attempt(self, verdict: Verdict) -> None:
        assert self.attempt
        record, guard = self.record, self.attempt.guard
        record.attempts += 1
        record.retried.append(verdict.reason)
        record.retried_calls = [*record.retried_calls, *(tool_name(call.body) for call in guard.output.calls)][
            :MOST_NAMES
        ]
        record.add_usage(guard.response and guard.response.usage)
        self.attempt = None

    def headers(self, upstreams: Headers | None = None) -> Headers:
        """Upstream's headers, with this proxy's in place of any from another one further on."""
        if self.record.finish_reason == PENDING:
            self._note_repairs()
        return without_own(upstreams or []) + self.record.headers()

    async def finish(self, verdict: Verdict, ending: Ending, status: int) -> None:
        self.record.status = status
        self._hand_in(verdict, ending)
        if self.record.lost_a_call:
            await self._recorder.flush()

    def _note_repairs(self) -> None:
        if self._draft:
            self.record.repairs = dict(self._draft.repairs)
            self.record.repaired_calls = self._draft.answered_tools[:MOST_NAMES]

    def _hand_in(self, verdict: Verdict, ending: Ending) -> None:
        record, now = self.record, self._now()
        self._note_repairs()
        if ending.filled_output:
            record.repairs["empty_output"] = 1
        if self.attempt:
            self._note_upstream(self.attempt)
        error = verdict.error or ending.problem
        record.finish_reason, record.error_code = verdict.reason, bounded(error and error.code)
        record.dropped_calls, record.suspect_calls = ending.dropped_calls, ending.suspect_calls
        record.duration_ms = round((now - self._started_at) * 1000)
        record.held_ms = round(self._pace.held_seconds(now) * 1000)
        self._recorder.add(record)

    def _note_upstream(self, attempt: Attempt) -> None:
        record, response = self.record, attempt.guard.response
        real_id = bounded(response and response.id)
        record.response_id = bounded(self._outlet.response_id) if self._outlet.spliced else real_id
        record.upstream_response_id = real_id if real_id != record.response_id else None
        record.add_usage(response and response.usage)
        if attempt.head:
            record.upstream_request_id = bounded(header(attempt.head.headers, b"x-request-id"))
