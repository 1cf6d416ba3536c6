"""The steps that the loop can take, and what a turn keeps from one attempt to the next."""

from msgspec.structs import replace

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.inspector import OTHER_FAMILY
from proxy.guard.policy import Policy
from proxy.guard.verdict import Ended, Suspicion, Unusable, Verdict, error_of, of_fault
from proxy.turn.attempt import Attempt
from proxy.turn.bookkeeper import Bookkeeper
from proxy.turn.delivery import Delivery
from proxy.turn.fallback import Fallbacks, Result
from proxy.turn.memory import BUSY, ResponseMeter
from proxy.turn.outgoing import Outgoing
from proxy.turn.patience import Patience
from proxy.turn.peers import Peers
from proxy.turn.retry import Kind, Retry, retries_left
from proxy.turn.situation import ChainState, Situation
from proxy.turn.survey import survey_attempt, survey_client
from proxy.turn.timers import Timers
from proxy.upstream.errors import TooLarge, UpstreamError
from proxy.wire.reasons import NotRetried, Reason

# Clean text may flow for this long before the memory that it takes is counted again.
_UNCOUNTED_CHARS = 4096
_OUT_OF_MEMORY = Unusable(Reason.REFUSED, "open turns fill MAX_BUFFERED_BYTES", code=BUSY.code)


class Turn:
    def __init__(
        self,
        peers: Peers,
        policy: Policy,
        books: Bookkeeper,
        *,
        outgoing: Outgoing,
        delivery: Delivery,
        patience: Patience,
        meter: ResponseMeter,
    ) -> None:
        self.books = books
        self.outgoing = outgoing
        self.delivery = delivery
        self.fallbacks = Fallbacks(delivery.writer)
        self.obstacle: NotRetried | None = None
        """Why the latest fault was not retried."""
        self._peers = peers
        self._policy = policy
        self._patience = patience
        self._meter = meter
        self._retries: list[Retry] = []
        self._accepted_attempt = 0
        """The number of the latest attempt in which upstream took the present history, or 0 if it has not yet."""
        self.attempt = self._new_attempt(None)

    async def next_verdict(self) -> Verdict:
        """Sends the request if it has not gone yet, and passes on what the guards release until they have a verdict."""
        attempt = self.attempt
        try:
            async with Timers(attempt, self.delivery):
                if attempt.reply is None:
                    await self._send()
                verdict = await self._read_to_a_verdict()
        except (UpstreamError, TooLarge, TimeoutError) as error:
            verdict = attempt.broke(error)
        if attempt.output.items or isinstance(verdict, Ended):
            self._note_acceptance()
        attempt.note_verdict()
        self.books.judged(verdict)
        return verdict

    async def situation(self, verdict: Verdict) -> Situation:
        attempt = self.attempt
        outgoing = self.outgoing
        error = error_of(verdict)
        diagnosis = await outgoing.diagnose(error) if error else None
        cause = diagnosis.cause if diagnosis else None
        if diagnosis and diagnosis.may_drop:
            self.books.refused_for(tuple(dict.fromkeys((*self._policy.settings.may_drop, *diagnosis.may_drop))))
        # Over HTTP a client's timeout is for silence, which heartbeats end. On a socket a caller is listening.
        is_kept_alive = self.delivery.has_opened and self._peers.transport.has_status
        if not attempt.output.items:
            self._patience.note_error(verdict, diagnosis, await outgoing.digest())
        return Situation(
            verdict=verdict,
            cause=cause,
            names_what_was_just_stored=self._patience.was_just_stored(verdict, outgoing.pending.request),
            tried=survey_attempt(attempt, verdict, cause),
            received=survey_client(self.delivery.writer, attempt, verdict),
            leeway=self._patience.leeway(verdict, is_kept_alive=is_kept_alive),
            retries=tuple(self._retries),
            settings=self._policy.settings,
            chain=outgoing.chain_state,
            is_warm_up=not attempt.policy.request.generates,
            is_interrupted=self._peers.client.interrupted.is_set(),
            was_accepted=self._accepted_attempt > 0,
            route_has_answered=self._patience.route_has_answered,
        )

    def note_obstacle(self, obstacle: NotRetried) -> None:
        self.obstacle = obstacle
        self.books.not_retried(obstacle)

    async def pause(self, retry: Retry, verdict: Verdict) -> bool:
        """Closes the attempt, and waits for the retry's delay. False if an interrupt or a shutdown ends the wait."""
        delivery = self.delivery
        self.attempt.close()
        await delivery.flush(self.attempt)
        has_begun = delivery.writer.has_begun
        if retry.kind is Kind.WAIT:
            self._patience.begin_wait(verdict)
            self.books.waiting(retry.cause)
        if not (has_begun or retry.generates_again):
            delivery.heartbeat.forgive()  # the headers stay held, so that the last error keeps its status

        interrupted = self._peers.client.interrupted
        has_waited = True
        if retry.delay:
            async with Timers(self.attempt, delivery, keeps_beating=has_begun):
                has_waited = await self._patience.sleep(retry.delay, interrupted)
        if interrupted.is_set():
            self.note_obstacle(NotRetried.INTERRUPTED)
            return False
        if not has_waited:
            self.note_obstacle(NotRetried.OUTAGE)
        return has_waited

    async def begin_again(self, retry: Retry, verdict: Verdict) -> None:
        attempt = self.attempt
        answer = retry.answer
        if attempt.resumption and not retry.generates_again:
            answer = attempt.resumption.answer  # the same resume goes again
        self.obstacle = None
        self._retries.append(retry)
        self.books.retried(attempt, retry, verdict)
        if retry.repair:
            self._patience.note_repair()
        await self.delivery.make_way_for_retry(attempt, left_open=answer)
        self.fallbacks.keep(self.result(verdict), retry.proofs)
        self.outgoing.follow(retry)
        if await self.outgoing.unchain(self._peers.share):
            self._accepted_attempt = 0
        self.attempt = self._new_attempt(answer)

    def result(self, verdict: Verdict) -> Result:
        """What the present attempt comes to if no more of it is read."""
        if isinstance(verdict, Suspicion):
            verdict = of_fault(verdict.fault)
        return Result(self.attempt, verdict, was_accepted=self._accepted_attempt > 0)

    def close(self) -> None:
        """However the turn has ended, upstream's reply is closed, and the record says what was left of it."""
        self.attempt.close()
        self._patience.close()
        if not self.books.has_ending:
            self.books.ended(self.attempt, Verdict(Reason.PENDING), self.delivery.abandon(self.attempt))

    async def _send(self) -> None:
        body = await self.outgoing.body()
        self.books.sent(self.outgoing.pending)
        await self.attempt.send(self._peers.upstream, body, self.outgoing.generation)

    async def _read_to_a_verdict(self) -> Verdict:
        attempt = self.attempt
        delivery = self.delivery
        while True:
            verdict = attempt.inspect()
            if verdict == OTHER_FAMILY and await self._excuse_other_family():
                continue
            if verdict:
                return verdict
            if not self._meter.fits(attempt.memory + self.fallbacks.memory + self.outgoing.pending.kept_bytes):
                return _OUT_OF_MEMORY
            if attempt.output.items:
                self._note_acceptance()
            await delivery.flush(attempt)
            if delivery.heartbeat.is_due:
                await delivery.beat(attempt)
            await self._read()

    async def _read(self) -> None:
        """Returns when the guards have something to look at. Until then, reads of clean text are sent from here."""
        attempt = self.attempt
        await attempt.read()
        if not (flowing := attempt.flowing_text()):
            return
        message, place = flowing
        limit = message.text_end + _UNCOUNTED_CHARS
        while attempt.passes_clean_deltas(message, place):
            if attempt.unread or message.text_end >= limit:
                return
            await self.delivery.flush_clean_text(attempt)
            await attempt.read()

    async def _excuse_other_family(self) -> bool:
        """A client that keeps such calls in its history parses them itself, so to it they are no fault."""
        leaking = self.attempt.output.with_foreign_leaks
        if not await self.outgoing.has_syntax_of(leaking[0].leaked_text):
            return False
        for message in leaking:
            message.excuse_leak()
        self.attempt.go_on()
        return True

    def _note_acceptance(self) -> None:
        """The model has begun. So the repairs that led here are worth remembering, and any outage is over."""
        if self._accepted_attempt == self.attempt.number:
            return
        self._accepted_attempt = self.attempt.number
        self.outgoing.pending.accepted()
        self._patience.note_acceptance()

    def _new_attempt(self, answer: AssistantMessage | None) -> Attempt:
        outgoing = self.outgoing
        policy = replace(
            self._policy,
            request=outgoing.pending.request,
            own_syntax=outgoing.own_syntax,
            holds_for_proof=self.fallbacks.hold_output,
            may_retry_after_text=self._may_retry_after_text(),
        )
        number = len(self._retries) + 1
        return Attempt(policy, self.delivery.writer, self.books.turn_id, number, answer, outgoing.cut_calls)

    def _may_retry_after_text(self) -> bool:
        settings = self._policy.settings
        request = self.outgoing.pending.request
        cannot_go_again = self._policy.has_effects or self.outgoing.chain_state is ChainState.LOST
        if cannot_go_again or request.asks_for_json:
            return False
        return settings.retry_after_text and retries_left(self._retries, settings) > 0
