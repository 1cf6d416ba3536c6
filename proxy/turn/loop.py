"""The whole of a turn: send, read until there is a verdict, and then recover or end."""

import asyncio
from contextlib import closing

from proxy.guard.verdict import Verdict
from proxy.turn.ending import end_turn
from proxy.turn.observing import watch_to_the_end
from proxy.turn.recoveries import first_that_applies
from proxy.turn.retry import Retry
from proxy.turn.timers import timers
from proxy.turn.turn import Turn
from proxy.upstream.errors import TooLarge, UpstreamError
from proxy.wire.reasons import NotRetried


async def run_turn(turn: Turn) -> None:
    with closing(turn):
        while True:
            verdict = await next_verdict(turn)
            retry = await first_that_applies(turn, verdict)
            if retry is None and verdict.provisional:
                turn.attempt.go_on()
            elif turn.policy.is_observing:
                return await watch_to_the_end(turn, verdict, retry)
            elif retry and await pause(turn, retry):
                await turn.begin_again(retry, verdict)
            else:
                return await end_turn(turn, verdict)


async def next_verdict(turn: Turn) -> Verdict:
    """Sends the request if it has not gone yet, and passes on what the guards release until they have a verdict."""
    attempt = turn.attempt
    try:
        async with timers(turn):
            if attempt.reply is None:
                await turn.send()
            while not (verdict := attempt.inspect() or turn.count_memory()):
                await turn.flush()
                if turn.heartbeat.is_due:
                    await turn.beat()
                await turn.read()
        return verdict
    except (UpstreamError, TooLarge, TimeoutError) as error:
        return attempt.broke(error)


async def pause(turn: Turn, retry: Retry) -> bool:
    """Gives up the attempt, and waits for the retry's delay. False if an interrupt or a shutdown ends the wait."""
    turn.attempt.close()
    await turn.flush()
    interrupted, draining, has_begun = turn.client.interrupted, turn.services.draining, turn.writer.has_begun
    if retry.kind == "wait":
        turn.report.waiting(retry.cause)
        turn.heartbeat.is_owed &= has_begun  # else the headers stay held, so that the last error keeps its status
    if retry.delay:
        async with timers(turn, keeps_beating=has_begun):
            await _until_any((interrupted, draining), retry.delay)
    if interrupted.is_set() or (retry.delay and draining.is_set()):
        turn.report.not_retried(NotRetried.INTERRUPTED if interrupted.is_set() else NotRetried.OUTAGE)
        return False
    return True


async def _until_any(events: tuple[asyncio.Event, ...], seconds: float) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
