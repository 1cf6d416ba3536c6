"""The whole of a guarded turn: send, read until there is a verdict, and then recover or end."""

from contextlib import closing

from proxy.guard.verdict import Finished, Suspicion, Verdict
from proxy.turn.ending import Conclusion, end_turn
from proxy.turn.gate import obstacle_to
from proxy.turn.recoveries import proposals
from proxy.turn.retry import Retry
from proxy.turn.services import Services
from proxy.turn.turn import Turn
from proxy.wire.reasons import NotRetried


async def run_turn(services: Services, turn: Turn) -> Conclusion:
    with closing(turn):
        while True:
            verdict = await turn.next_verdict()
            decision = await decide(turn, verdict)
            if isinstance(decision, NotRetried):
                turn.note_obstacle(decision)

            if isinstance(decision, Retry) and await turn.pause(decision, verdict):
                await turn.begin_again(decision, verdict)
            elif isinstance(decision, NotRetried) and isinstance(verdict, Suspicion):
                turn.attempt.go_on()
            else:
                result = turn.fallbacks.best_result(turn.result(verdict))  # the proof
                return await end_turn(services, turn, result)


async def decide(turn: Turn, verdict: Verdict) -> Retry | NotRetried | None:
    """The retry to make, or why there is none. None if nothing is wrong that a retry could mend."""
    if isinstance(verdict, Finished):
        return None
    situation = await turn.situation(verdict)
    for proposal in proposals(situation):
        if isinstance(proposal, NotRetried):
            return proposal
        if await turn.outgoing.repair(proposal, situation.refusal):
            return obstacle_to(proposal, situation) or proposal  # the gate
    return None
