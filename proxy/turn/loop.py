"""The one loop: repair, send, heal or retry, record."""

import asyncio
from collections.abc import AsyncIterable
from contextlib import suppress

from msgspec.structs import replace

from proxy.guard import endings
from proxy.guard import verdict as verdicts
from proxy.guard.endings import Ending
from proxy.guard.guard import Guard
from proxy.guard.outlet import Outlet
from proxy.guard.policy import Policy
from proxy.guard.verdict import Verdict, retry_delay
from proxy.turn.attempt import Attempt
from proxy.turn.exchange import Exchange
from proxy.turn.intake import Intake, Refused
from proxy.turn.messages import DropConnection, Head, Incoming, Reply
from proxy.turn.pace import Pace
from proxy.turn.relay import relay_body
from proxy.turn.scribe import Scribe
from proxy.turn.services import Services
from proxy.upstream import Headers, header, with_retry_advice, without
from proxy.wire.errors import Problem, delay_in_headers

_LEAST_SILENCE_SECONDS = 0.05


class Turn:
    def __init__(self, services: Services, incoming: Incoming) -> None:
        self._services = services
        self._incoming = incoming
        self._outlet = Outlet()
        self._pace = Pace(self._max_silence(), asyncio.get_running_loop().time())
        self._scribe = Scribe(services.recorder, incoming, self._outlet, self._pace)
        self._head_has_left = False

    async def reply(self, body: AsyncIterable[bytes]) -> Reply:
        services, outlet, scribe = self._services, self._outlet, self._scribe
        with scribe:  # however this generator is left, the turn gets its record
            try:
                hold = self._requested_hold()
                intake = await Intake.read(services, self._incoming, body)
            except Refused as refused:
                await scribe.finish(Verdict(verdicts.REFUSED), Ending(problem=refused.problem), refused.problem.status)
                yield Head.of(refused.problem, scribe.headers())
                return
            request = intake.draft.request
            policy = Policy.of(services.settings, request, hold)
            scribe.begin(intake.draft)

            delay = 0.0
            while True:
                guard = Guard(policy, outlet, retries_left=scribe.retries < services.settings.max_retries)
                with Exchange(services, *intake.outgoing(), delay) as exchange:
                    attempt = scribe.attempt = Attempt(services, request, exchange, guard, self._pace)
                    while not guard.verdict:
                        await attempt.advance()
                        if outlet.frames and not guard.verdict:
                            for piece in self._released(attempt):
                                yield piece
                    another = await self._delay_before_another(intake, attempt, guard.verdict)
                    if another is None:
                        async for piece in self._end(attempt, exchange, guard.verdict):
                            yield piece
                        return
                delay = another
                self._pace.on_another_attempt(guard, asyncio.get_running_loop().time(), delay)
                for piece in self._released(attempt):
                    yield piece

    async def _delay_before_another(self, intake: Intake, attempt: Attempt, verdict: Verdict) -> float | None:
        """Heal the request or spend a retry. None if the turn is to end."""
        guard = attempt.guard
        if self._services.stopping:
            return None
        if verdict.error and not guard.output.items and await intake.heal(verdict.error):
            return 0
        if not verdict.retryable or not guard.may_retry:
            return None
        stated = {name.decode("latin-1"): value.decode("latin-1") for name, value in _headers_of(attempt)}
        delay = retry_delay(verdict, delay_in_headers(stated))
        if delay is not None:
            self._scribe.discard_attempt(verdict)
        return delay

    async def _end(self, attempt: Attempt, exchange: Exchange, verdict: Verdict) -> Reply:
        head, guard, outlet, scribe = attempt.head, attempt.guard, self._outlet, self._scribe
        committed = self._head_has_left or bool(outlet.frames)
        if head and attempt.is_opaque and not committed:
            await scribe.finish(verdict, Ending(), head.status)
            yield replace(head, headers=scribe.headers(head.headers))
            async for piece in relay_body(exchange):
                yield piece
        elif committed or (head and head.is_sse and guard.response):
            if not (head and head.is_sse) and verdict.failure is None:
                verdict = Verdict(verdicts.UPSTREAM_ERROR, "upstream answered the retry of a stream in one piece")
            ending = endings.end_stream(guard, verdict, scribe.record.id)
            await scribe.finish(verdict, ending, 200)
            outlet.comment(b"turnguard " + scribe.record.json())
            outlet.frames.append(ending.terminal)
            for released in self._released(attempt):
                yield released
            if ending.problem:
                raise DropConnection
            async for piece in attempt.trailing_bytes():
                yield piece
        else:
            yield await self._end_in_one_piece(attempt, verdict)

    async def _end_in_one_piece(self, attempt: Attempt, verdict: Verdict) -> Head:
        head, scribe, headers = attempt.head, self._scribe, _headers_of(attempt)
        if attempt.passes_as_it_is:
            ending = Ending(body=attempt.body)
        else:
            ending = endings.end_whole(attempt.guard, verdict, scribe.record.id, attempt.body)
        if ending.problem:
            await scribe.finish(verdict, ending, ending.problem.status)
            return Head.of(ending.problem, scribe.headers(without(headers, (b"content-type",))))
        assert head
        await scribe.finish(verdict, ending, head.status)
        return Head(head.status, scribe.headers(with_retry_advice(headers, verdict.error)), ending.body)

    def _released(self, attempt: Attempt) -> list[Head | bytes]:
        """What is in the outlet, behind the headers if they have not left yet."""
        if not self._outlet.frames:
            return []
        if self._head_has_left:
            return [self._outlet.take()]
        assert attempt.head
        self._head_has_left, self._scribe.record.status = True, attempt.head.status
        return [replace(attempt.head, headers=self._scribe.headers(attempt.head.headers)), self._outlet.take()]

    def _requested_hold(self) -> str:
        hold = header(self._incoming.headers, b"x-turnguard-hold").lower()
        if hold not in ("", "head", "all"):
            raise Refused(Problem(400, "invalid_header", "Turnguard: x-turnguard-hold must be 'all' or 'head'."))
        return hold

    def _max_silence(self) -> float:
        silence = self._services.settings.max_silence_seconds
        with suppress(ValueError):
            if (timeout := float(header(self._incoming.headers, b"x-stainless-read-timeout") or 0)) > 0:
                return min(silence, max(timeout / 2, _LEAST_SILENCE_SECONDS))
        return silence


def _headers_of(attempt: Attempt) -> Headers:
    return attempt.head.headers if attempt.head else []
