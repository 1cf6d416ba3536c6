"""The same request would go wrong in the same way, but one that tells the model what happened may not."""

from proxy.guard import failures
from proxy.guard.judge import unknown_calls
from proxy.guard.verdict import Verdict
from proxy.turn.recoveries.resume import generating_again
from proxy.turn.retry import FallsBackOn, Retry, note
from proxy.turn.turn import Turn
from proxy.wire.items import tool_name
from proxy.wire.reasons import NotRetried, Reason

_MOST_TOOLS_NAMED = 128
# Each is more insistent than the one before, so that a model at temperature 0 does not write the same again.
_ADVICE_ON_A_CUT = (
    "Make the call again, but write less in it, or split the work over several calls.",
    "This is the second time. Make the call again with half as much in it, and leave the rest for later calls.",
    "This is the last try. Make the shortest call that gets the work started, and write nothing before it.",
)


async def tell_of_cut(turn: Turn, verdict: Verdict) -> Retry | NotRetried | None:
    """The token limit has cut a call off, or has stopped the model before it could make that call again."""
    settings = turn.policy.settings
    if verdict.reason != Reason.MAX_OUTPUT_TOKENS or verdict.retryable or settings.on_cut_call != "retry":
        return None
    names = [tool_name(call.body) for call in verdict.unfinished_calls]
    if not (names or (turn.cut_calls and not turn.attempt.output.calls)):
        return None
    times_told = turn.count(verdict.reason)
    if times_told >= len(_ADVICE_ON_A_CUT):
        return NotRetried.LASTING
    turn.cut_calls = names or turn.cut_calls
    told = note(
        f"The output token limit cut off your call of {failures.listed(turn.cut_calls)}, "
        f"and no call of that response ran. {_ADVICE_ON_A_CUT[times_told]}"
    )
    has_whole_calls = any(call.whole and call not in verdict.unfinished_calls for call in turn.attempt.output.calls)
    # Whole calls let the agent go on, which is better than any failure.
    falls_back_on: FallsBackOn = "failure" if has_whole_calls else None if times_told else "refusal"
    retry = Retry("retry", verdict.reason, settings.max_retries > 0, told=[told], falls_back_on=falls_back_on)
    return generating_again(turn, verdict, retry)


async def tell_of_unknown_tool(turn: Turn, verdict: Verdict) -> Retry | NotRetried | None:
    """If the model insists, the call is delivered, as clients answer such a call themselves."""
    if verdict.reason != Reason.UNKNOWN_TOOL:
        return None
    if turn.count(verdict.reason):
        return NotRetried.LASTING
    unknown = failures.listed([tool_name(call.body) for call in unknown_calls(turn.attempt.output, turn.policy)])
    tools = sorted(turn.policy.tool_names)
    known = ", ".join(tools[:_MOST_TOOLS_NAMED]) + (", and others" if len(tools) > _MOST_TOOLS_NAMED else "")
    offer = f"Use one of these tools, as it is declared: {known}." if tools else "Answer without a tool."
    told = note(f"There is no tool {unknown}, so no call of your last response ran. {offer}")
    retry = Retry("retry", verdict.reason, is_free=False, told=[told], falls_back_on="failure")
    return generating_again(turn, verdict, retry)
