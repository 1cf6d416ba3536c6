"""A turn in observe mode: every event passes at once, and the record says what a `Turn` would have done.

What a guard would have released so far decides whether it could retry, so the attempt keeps that account as usual.
Nothing is ever sent from it.
"""

from functools import partial

from proxy.guard.endings import Ending
from proxy.guard.failures import problem_of
from proxy.guard.flow import Flow
from proxy.guard.policy import Policy, read_limit
from proxy.guard.verdict import Verdict
from proxy.guard.writer import ResponseWriter
from proxy.record.record import Record
from proxy.repair.pending import PendingRequest
from proxy.turn.attempt import Attempt
from proxy.turn.decision import Budget, Case, End, Heal, Retry, TellOfCut, decide
from proxy.turn.report import Report
from proxy.turn.signals import (
    Action,
    Amend,
    Broke,
    Done,
    Emit,
    Events,
    Finish,
    Happening,
    HungUp,
    Interrupted,
    Opened,
    Send,
    Tick,
    WakeAt,
    WholeReply,
)
from proxy.wire import events
from proxy.wire.reasons import Reason


class Observer:
    alias = None

    def __init__(self, policy: Policy, pending: PendingRequest, record: Record, now: float) -> None:
        self._policy = policy
        self._pending = pending
        self._record = record
        self._report = Report(record, now)
        self._budget = Budget(policy.settings.max_retries)
        self._writer = ResponseWriter()
        self._attempt = Attempt(policy, self._writer, record.id, now)
        self._verdict: Verdict | None = None
        """The first that a guard would have acted on."""
        self._would: list[str] = []
        self._ending = Ending()
        self._has_passed_output = False
        self._last_events: list[events.Event] = []

    @property
    def flow(self) -> Flow | None:
        return self._attempt.flow

    def start(self, now: float) -> list[Action]:
        self._report.sent()
        return [Send(), WakeAt(self._attempt.stalls_at)]

    def handle(self, happening: Happening, now: float) -> list[Action]:
        self._attempt.catch_up(now)
        if isinstance(happening, Done):
            return self._finish(now)
        self._budget.was_interrupted |= isinstance(happening, Interrupted)
        heal = self._judge(happening, now) if self._verdict is None else None
        heard = happening.events if isinstance(happening, Events) else []
        for event in heard:
            self._has_passed_output |= event.item is not None
            if event.response is not None:
                self._attempt.inspector.note(event.response)
        if isinstance(happening, HungUp):
            self._verdict = self._verdict or Verdict(Reason.PROXY_ERROR if happening.crashed else Reason.CLIENT_CLOSED)
        if self._verdict and self._is_last(happening):
            self._last_events = heard
            return [Amend(partial(self._pending.heal, heal.refusal))] if heal else self._finish(now)
        if isinstance(happening, Tick | Opened) and not self._verdict:
            return [*([Emit([])] if self._attempt.is_stream else []), WakeAt(self._attempt.stalls_at)]
        return [*([Emit(heard)] if heard else []), *self._attempt.news_of_memory()]

    def _judge(self, happening: Happening, now: float) -> Heal | None:
        for verdict in self._attempt.take(happening, now):
            decision = decide(Case(verdict, self._attempt, self._writer, self._budget, self._policy))
            if isinstance(decision, End) and verdict.provisional:
                continue
            self._verdict = verdict
            heal = decision if isinstance(decision, Heal) else None
            if heal:  # whether it mends anything is known later; this is what would follow if not
                decision = decide(Case(verdict, self._attempt, self._writer, self._budget, self._policy, False))
            if isinstance(decision, End):
                self._note_ending(verdict, decision)
            elif isinstance(decision, Retry | TellOfCut):
                self._would.append("retry")
            return heal
        self._writer.take()
        return None

    def _note_ending(self, verdict: Verdict, decision: End) -> None:
        attempt = self._attempt
        self._report.not_retried(decision.not_retried)
        if attempt.passes_untouched:
            return
        if attempt.whole_reply:
            ending = attempt.endings.of_whole_reply(verdict, [], attempt.whole_reply)
        else:
            ending = attempt.endings.of_stream(verdict, [])
        self._ending.suspect_calls = ending.suspect_calls
        if ending.dropped_calls or verdict.reason == Reason.LEAK:
            self._would.append("drop")
        if ending.filled_output:
            self._would.append("empty_output")

    def _is_last(self, happening: Happening) -> bool:
        """Whether there is nothing more to learn, now that there is a verdict."""
        if isinstance(happening, Events):
            has_ended = any(event.type in events.ENDINGS for event in happening.events)
            return has_ended or happening.unfinished_bytes > read_limit(self._policy.settings)
        return isinstance(happening, WholeReply | Broke | HungUp) or self._attempt.passes_untouched

    def _finish(self, now: float) -> list[Action]:
        assert self._verdict
        attempt, record = self._attempt, self._record
        self._report.spent(attempt)
        self._report.ended(attempt, self._verdict, self._ending, self._writer, now)
        record.would, record.output_released = [*(+self._pending.repairs), *self._would], self._has_passed_output
        if attempt.opened is None:
            return [Finish(problem=problem_of(self._verdict, [], has_effects=False))]
        return [Finish(self._last_events, attempt.whole_reply, untouched=True)]
