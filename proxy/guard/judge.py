"""The verdict on a response that has ended and has not failed."""

import re
from collections.abc import Container

from proxy.guard.items import NOT_WHOLE, Item
from proxy.guard.output_items import OutputItems
from proxy.guard.policy import Policy
from proxy.guard.verdict import Verdict
from proxy.wire.codec import as_object, as_text
from proxy.wire.events import Response
from proxy.wire.items import is_surely_whole
from proxy.wire.reasons import ASKED_FOR_BY_CLIENT, GOOD, Reason

_FIT_FOR_A_HEADER = re.compile(r"[\w.-]{1,64}", re.ASCII)
_MISLEADING = (GOOD - ASKED_FOR_BY_CLIENT) | {Reason.PENDING}


def truncation_of(response: Response, status: str, policy: Policy) -> str | None:
    if status in ("incomplete", "cancelled"):
        reason = as_text(as_object(response.incomplete_details).get("reason"))
        return reason if _FIT_FOR_A_HEADER.fullmatch(reason) and reason not in _MISLEADING else Reason.INCOMPLETE
    # Local servers call a truncated response completed. xAI's count may pass the limit, which leaves reasoning out.
    limit = policy.request.max_output_tokens
    return Reason.MAX_OUTPUT_TOKENS if limit and as_object(response.usage).get("output_tokens") == limit else None


def judge(output: OutputItems, truncation: str | None, released: Container[Item], policy: Policy) -> Verdict:
    """A call that is unfinished is cut if the response is truncated, and else malformed."""
    unfinished = tuple(
        call
        for call in output.calls
        if not call.fault and call not in released
        if not call.whole or call.retracted or (truncation and call is output.last and not is_surely_whole(call.body))
    )
    malformed = set() if truncation else set(unfinished)
    faulty = [item for item in output.items if item.fault or item in malformed]
    fault = (faulty[0].fault or NOT_WHOLE) if faulty else None
    if fault:
        whole = set(output.calls).difference(unfinished)
        agent_can_go_on = any(call.whole and call.position < faulty[0].position for call in whole)
        if not agent_can_go_on or any(item.fault and item.fault.is_runaway for item in faulty):
            return Verdict.of_fault(fault)
    if truncation in ASKED_FOR_BY_CLIENT:
        return Verdict(truncation, unfinished_calls=unfinished)
    if truncation and unfinished:
        failure = "the response was cut off in a tool call" if policy.settings.on_cut_call == "fail" else None
        # A limit that is named would cut the same request again.
        retryable = truncation == Reason.INCOMPLETE or fault is not None
        return Verdict(truncation, failure, retryable=retryable, truncated=True, unfinished_calls=unfinished)
    if fault:
        return Verdict(fault.reason, retryable=True, unfinished_calls=unfinished)
    return Verdict(truncation or (Reason.TOOL_CALLS if output.calls else Reason.STOP), truncated=bool(truncation))
