"""The whole of a guarded turn: send, heal or retry, keep the client awake, and end."""

from collections.abc import Callable
from functools import partial

from proxy.guard import failures
from proxy.guard.endings import Ending
from proxy.guard.flow import Flow
from proxy.guard.policy import Policy
from proxy.guard.verdict import Verdict
from proxy.guard.writer import ResponseWriter
from proxy.record.record import Record
from proxy.repair.pending import PendingRequest
from proxy.turn.attempt import Attempt
from proxy.turn.decision import Budget, Case, Decision, End, Heal, Resend, Retry, TellOfCut, decide
from proxy.turn.heartbeat import Heartbeat
from proxy.turn.report import Report
from proxy.turn.signals import (
    NEVER,
    Action,
    Amend,
    Done,
    Emit,
    Events,
    Finish,
    Happening,
    HungUp,
    Interrupted,
    SaveAlias,
    Send,
    Tick,
    WakeAt,
)
from proxy.wire.items import tool_name
from proxy.wire.reasons import NotRetried, Reason

_UNMAPPED = Verdict(Reason.STREAM_CUT, "the retry's response id could not be written to the ledger")
_NOT_A_STREAM = Verdict(Reason.UPSTREAM_ERROR, "upstream answered the retry of a stream in one piece")
_PARENT_LOST = "upstream has lost the response that this one continues. Send the whole history."


class Turn:
    def __init__(self, policy: Policy, pending: PendingRequest, record: Record, now: float) -> None:
        self._policy = policy
        self._pending = pending
        self._turn_id = record.id
        self._report = Report(record, now)
        self._budget = Budget(policy.settings.max_retries)
        self._writer = ResponseWriter()
        self._heartbeat = Heartbeat(policy, self._writer, now)
        self._attempt = Attempt(policy, self._writer, record.id, now)
        self._cut_by_limit: tuple[Attempt, Verdict] | None = None
        """The attempt that the model has been told of. It ends the turn if upstream will not hear of it."""
        self._wakes_at = NEVER
        self._is_ending = False
        self._on_done: Callable[[bool, float], list[Action]] | None = None

    @property
    def alias(self) -> tuple[str, str] | None:
        """The id that the client knows and upstream's own, once they differ."""
        shown_id, real_id = self._writer.response_id, self._attempt.response_id
        differ = self._writer.is_spliced and shown_id and real_id not in ("", shown_id)
        return (shown_id, real_id) if differ else None

    @property
    def flow(self) -> Flow | None:
        return self._attempt.flow

    @property
    def _must_stream(self) -> bool:
        """Whether it is too late for a reply in one piece."""
        return self._writer.has_begun or self._writer.event_count > 0 or self._policy.on_socket

    def start(self, now: float) -> list[Action]:
        self._report.sent(self._pending)
        return [Send(), *self._carry_on()]

    def handle(self, happening: Happening, now: float) -> list[Action]:
        if (passed_at := self._attempt.catch_up(now)) is not None:
            self._heartbeat.note_spoken(passed_at)
        if type(happening) is Tick:
            self._wakes_at = NEVER
        for verdict in self._attempt.take(happening, now):
            if (actions := self._act_on(verdict, None, now)) is not None:
                return actions
        if type(happening) is Events:
            self._heartbeat.after_read(happening.events, now)
            self._report.holding(self._attempt.buffer.size > 0, now)
            return [*self._carry_on(), *self._attempt.news_of_memory()]
        if isinstance(happening, Tick):
            self._heartbeat.on_tick(self._attempt, now)
        elif isinstance(happening, Interrupted):
            self._budget.was_interrupted = True
            return []
        elif isinstance(happening, Done):
            assert self._on_done
            resume, self._on_done = self._on_done, None
            return resume(happening.succeeded, now)
        elif isinstance(happening, HungUp):
            verdict = Verdict(Reason.PROXY_ERROR if happening.crashed else Reason.CLIENT_CLOSED)
            self._on_done = None
            if not self._is_ending:
                self._begin_ending(verdict)
            self._report.ended(self._attempt, verdict, self._attempt.endings.abandoned(), self._writer, now)
            return [Finish()]
        return self._carry_on()

    def _carry_on(self) -> list[Action]:
        released = self._writer.take()
        actions: list[Action] = []
        if released:
            self._report.released(self._writer)
            actions.append(Emit(released))
        # Deadlines move later with every event, so a timer is left to fire early rather than set anew each time.
        if (deadline := min(self._attempt.stalls_at, self._heartbeat.due_at)) < self._wakes_at:
            self._wakes_at = deadline
            actions.append(WakeAt(deadline))
        return actions

    def _act_on(self, verdict: Verdict, amended: bool | None, now: float) -> list[Action] | None:
        """None if the attempt is to go on."""
        decision = decide(Case(verdict, self._attempt, self._writer, self._budget, self._policy, amended))
        if isinstance(decision, End) and decision.not_retried:
            self._report.not_retried(decision.not_retried)
        if isinstance(decision, End) and verdict.provisional:
            return None
        return self._carry_out(decision, verdict, amended, now)

    def _carry_out(self, decision: Decision, verdict: Verdict, amended: bool | None, now: float) -> list[Action]:
        match decision:
            case Heal(refusal):
                return self._amend(partial(self._pending.heal, refusal), verdict)
            case TellOfCut(call):
                return self._amend(partial(self._pending.tell_of_cut, call.body), verdict)
            case Resend():
                self._budget.may_renew_socket &= bool(amended)
                healed = self._report.sent(self._pending)
                return self._send_again(Send(cause=("heal", healed) if healed else None), now)
            case Retry(delay, is_free):
                self._budget.retries -= not is_free
                self._budget.may_renew_socket &= not is_free
                if verdict.cut_a_call and amended:
                    self._budget.may_tell_of_cut, self._cut_by_limit = False, (self._attempt, verdict)
                self._report.retried(self._attempt, verdict)
                self._report.sent()
                return self._send_again(Send(delay, ("retry", verdict.reason)), now)
            case End(not_retried):
                return self._end(verdict, not_retried, now)

    def _amend(self, work: Callable[[], bool], verdict: Verdict) -> list[Action]:
        self._on_done = lambda changed, now: self._act_on(verdict, changed, now) or []
        return [Amend(work)]

    def _send_again(self, send: Send, now: float) -> list[Action]:
        self._attempt.endings.make_way_for_retry()
        self._heartbeat.before_next_attempt(self._attempt, now, send.delay)
        self._attempt = Attempt(self._policy, self._writer, self._turn_id, now + send.delay)
        return [*self._carry_on(), send]

    def _end(self, verdict: Verdict, not_retried: NotRetried | None, now: float) -> list[Action]:
        self._begin_ending(verdict)
        if self._cut_by_limit and verdict.reason == Reason.UPSTREAM_ERROR and not self._attempt.inspector.output.items:
            (self._attempt, verdict), self._cut_by_limit = self._cut_by_limit, None
            self._writer.begin_attempt()
        if self._must_stream and not self._attempt.is_stream and not verdict.failure:
            verdict = _NOT_A_STREAM
        if not (alias := self.alias) or verdict.failure or verdict.error:
            return self._finish(verdict, not_retried, now)
        self._on_done = lambda saved, now: self._finish(verdict if saved else _UNMAPPED, not_retried, now)
        return [SaveAlias(*alias)]

    def _begin_ending(self, verdict: Verdict) -> None:
        self._is_ending = True
        self._report.spent(self._attempt)
        if self._attempt.inspector.output.items or not (verdict.failure or verdict.error):
            self._pending.accepted()

    def _finish(self, verdict: Verdict, not_retried: NotRetried | None, now: float) -> list[Action]:
        attempt, writer = self._attempt, self._writer
        told_of = self._cut_by_limit[1].unfinished_calls if self._cut_by_limit else ()
        cut_earlier = [tool_name(call.body) for call in told_of]
        if not_retried == NotRetried.PARENT_LOST:
            ending = attempt.endings.of_failure(failures.inviting_a_retry(f"{verdict.reason}: {_PARENT_LOST}"))
        elif self._must_stream or (attempt.is_stream and attempt.inspector.response and not attempt.passes_untouched):
            ending = attempt.endings.of_stream(verdict, cut_earlier)
        elif attempt.passes_untouched:
            self._report.ended(attempt, verdict, Ending(), writer, now)
            return [Finish(body=attempt.whole_reply, untouched=True)]
        else:
            ending = attempt.endings.of_whole_reply(verdict, cut_earlier, attempt.whole_reply or b"")
        self._report.ended(attempt, verdict, ending, writer, now)
        return [Finish(writer.take(), ending.body, ending.problem, trailing=list(attempt.unread))]
