"""The verdict on a response that has ended."""

import re

from proxy.guard.items import Call
from proxy.guard.output import Output
from proxy.guard.policy import Policy
from proxy.guard.verdict import NOT_WHOLE, STOP, SUSPECT, TOOL_CALLS, TRUNCATED_WITHOUT_REASON, Verdict
from proxy.wire.codec import as_object, as_text
from proxy.wire.events import Response
from proxy.wire.items import is_surely_whole

# Upstream's reason goes into a header, and must not pass for a good ending.
_USABLE_REASON = re.compile(r"(?!(?:stop|tool_calls|pending)\Z)[\w.-]{1,64}", re.ASCII)


def truncation_of(response: Response, status: str, policy: Policy) -> str | None:
    if status == "incomplete":
        reason = as_text(as_object(response.incomplete_details).get("reason"))
        return reason if _USABLE_REASON.fullmatch(reason) else TRUNCATED_WITHOUT_REASON
    # Local servers call a truncated response completed.
    used, limit = as_object(response.usage).get("output_tokens"), policy.max_output_tokens
    return "max_output_tokens" if limit and isinstance(used, int) and used >= limit else None


def judge(output: Output, truncation: str | None, policy: Policy, *, may_retry: bool) -> Verdict:
    """A call that is not whole is cut if the response is truncated, and else malformed."""
    if not truncation:
        for call in output.cut_calls:
            call.fault = NOT_WHOLE
    elif isinstance(last := output.last, Call) and not last.released and not is_surely_whole(last.body):
        last.whole = False

    faulty = [item for item in output.items if item.fault]
    fault = faulty[0].fault if faulty else None
    if fault:
        agent_can_go_on = any(call.whole and call.position < faulty[0].position for call in output.calls)
        if not agent_can_go_on or any(item.runaway for item in faulty):
            return fault
    if may_retry and any(call.suspect for call in output.calls):
        return SUSPECT
    if truncation and output.cut_calls:
        failure = "the response was cut off in a tool call" if policy.fail_on_cut_call else None
        # A limit that is named would cut the call again.
        retryable = truncation == TRUNCATED_WITHOUT_REASON or fault is not None
        return Verdict(truncation, failure, truncated=True, retryable=retryable)
    if fault:
        return Verdict(fault.reason, retryable=True)
    return Verdict(truncation or (TOOL_CALLS if output.calls else STOP), truncated=truncation is not None)
