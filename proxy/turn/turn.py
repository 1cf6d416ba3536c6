"""What a turn keeps from one attempt to the next."""

import asyncio

from msgspec.structs import replace

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.endings import Ending
from proxy.guard.policy import Policy
from proxy.guard.verdict import Verdict
from proxy.guard.writer import ResponseWriter
from proxy.repair.pending import PendingRequest
from proxy.turn.attempt import Attempt
from proxy.turn.client import Transport
from proxy.turn.fallback import Fallback
from proxy.turn.heartbeat import Heartbeat
from proxy.turn.memory import BUSY
from proxy.turn.report import Report
from proxy.turn.retry import Retry
from proxy.turn.services import Services
from proxy.wire.codec import Json
from proxy.wire.reasons import Reason
from proxy.wire.request import with_items

_MEMORY_STEP_BYTES = 256 * 1024
_UNCOUNTED_CHARS = 4096
_OUT_OF_MEMORY = Verdict(Reason.REFUSED, "open turns fill MAX_BUFFERED_BYTES", error_code=BUSY.code)


class Turn:
    def __init__(
        self,
        services: Services,
        policy: Policy,
        pending: PendingRequest,
        report: Report,
        transport: Transport,
        account: bytes,
    ) -> None:
        self.services = services
        self.policy = policy
        self.pending = pending
        self.report = report
        self.client = transport.client
        self.account = account
        self.chain = transport.chain
        """None once the request carries the whole history."""
        self.now = asyncio.get_running_loop().time
        self.retries: list[Retry] = []
        self.was_accepted = False
        """Whether upstream has taken this history."""
        self.fallback: Fallback | None = None
        self.cut_calls: list[str] = []
        """The tools whose calls the token limit has cut, and which the model was told to make again."""
        self.writer = ResponseWriter(policy)
        self.heartbeat = Heartbeat(policy, self.writer)
        self.attempt = self._new_attempt(None)
        self._upstream = transport.upstream
        self._share = transport.share
        self._told: list[Json] = []
        self._shown: list[Json] = []
        self._counted_bytes = 0

    def close(self) -> None:
        """Closes upstream's reply. If the turn has had no ending, the record says what was left of it."""
        self.attempt.close()
        if self.report.record.finish_reason == Reason.PENDING:
            ending = Ending() if self.policy.is_observing else self.attempt.endings.abandoned()
            self.report.ended(self.attempt, Verdict(Reason.PENDING), ending, self.writer)

    @property
    def retries_left(self) -> int:
        return self.policy.settings.max_retries - sum(not retry.is_free for retry in self.retries)

    def count(self, cause: str) -> int:
        """How often the request has gone again for this cause."""
        return sum(retry.cause == cause for retry in self.retries)

    async def send(self) -> None:
        pending, body = self.pending, self.pending.replacement
        if added := [*self._told, *self._shown]:
            body = await self.services.work_on(len(pending.body), with_items, pending.body, added)
        self.report.sent(pending)
        await self.attempt.send(self._upstream, body)

    async def read(self) -> None:
        """Returns when the loop has something to decide. Until then, a read of only clean text is sent from here."""
        attempt = self.attempt
        await attempt.read()
        if not (flowing := attempt.flowing_text()):
            return
        message, place = flowing
        limit = message.text_end + _UNCOUNTED_CHARS
        while attempt.passes_clean_deltas(message, place) and not attempt.unread and message.text_end < limit:
            attempt.latest_read = []
            self.heartbeat.after_read([])
            await self.client.send(attempt.reply, self.writer.take(), self.report.record)
            await attempt.read()

    async def flush(self) -> None:
        """Sends the client what the guards have released or, when observing, all that has been read."""
        attempt = self.attempt
        heard, attempt.latest_read = attempt.latest_read, []
        if not self.was_accepted and attempt.output.items:
            self._note_acceptance()
        self.heartbeat.after_read(heard)
        frames = self.writer.take()
        if self.policy.is_observing:
            frames = self.report.passed(heard, self.policy)
        else:
            self.report.released(self.writer, is_holding=attempt.buffer.size > 0)
        if frames or (self.policy.is_observing and attempt.is_stream):
            await self.client.send(attempt.reply, frames, self.report.record)

    async def beat(self) -> None:
        self.heartbeat.beat(self.attempt)
        await self.flush()

    def count_memory(self) -> Verdict | None:
        """A verdict if what is kept of the response no longer fits. An observed turn is never failed for that."""
        size = self.attempt.memory + (self.fallback.attempt.memory if self.fallback else 0)
        size += self.pending.kept_bytes
        if abs(size - self._counted_bytes) < _MEMORY_STEP_BYTES:
            return None
        rest = self._share.size - self._counted_bytes
        fits = self.policy.is_observing or self._share.can_be(rest + size)
        # The room is given back at once, or every other turn that reads before this one has ended would fail too.
        self._counted_bytes = size if fits else 0
        self._share.resize(rest + self._counted_bytes)
        return None if fits else _OUT_OF_MEMORY

    async def begin_again(self, retry: Retry, verdict: Verdict) -> None:
        attempt, answer = self.attempt, retry.answer
        if retry.generates_again:
            self._told, self._shown = retry.told or self._told, retry.shown
        elif attempt.resumption:
            answer = attempt.resumption.answer
        self.note_outcome(verdict)
        self.report.retried(attempt, retry, verdict)
        self.retries.append(retry)
        attempt.endings.make_way_for_retry(left_open=answer)
        await self.flush()
        on_any_failure = retry.falls_back_on == "failure"
        if on_any_failure or (retry.falls_back_on and not (self.fallback and self.fallback.on_any_failure)):
            self.fallback = Fallback(attempt, verdict, on_any_failure, frozenset(self.writer.items))
        if self.writer.envelope is None and not self.policy.on_socket:
            self.heartbeat.is_owed = False
        if self.chain and (items := self.chain.items) is not None:
            # Upstream has evicted the parent, or is about to be reached on a new socket.
            root, self.chain, self.was_accepted = self.chain.root, None, False
            self._share.resize(self._share.size + len(items))
            await self.services.work_on(len(items) + len(self.pending.body), self.pending.prepend, items, root)
        self.attempt = self._new_attempt(answer)

    def note_outcome(self, verdict: Verdict) -> None:
        attempt, resumption = self.attempt, self.attempt.resumption
        if attempt.output.items or not verdict.has_failed:
            self._note_acceptance()
        if resumption and resumption.is_proved and (resumption.has_added_text or attempt.output.calls):
            self.fallback = None

    def _note_acceptance(self) -> None:
        """The model has begun. So the repairs that led here are worth remembering, and any outage is over."""
        self.was_accepted = True
        self.pending.accepted()
        self.services.outages.end(self.account, self.policy.request.model)
        if self.fallback and self.fallback.is_refusal:
            self.fallback = None

    def _new_attempt(self, answer: AssistantMessage | None) -> Attempt:
        policy = self.policy
        may_retry = self.retries_left > 0 and not policy.has_effects and not (self.chain and self.chain.is_lost)
        may_retry &= policy.settings.retry_after_text and not policy.request.asks_for_json
        return Attempt(replace(policy, may_retry_after_text=may_retry), self.writer, self.report.record.id, answer)
