"""The verdict on a response that has ended and has not failed."""

import re
from collections.abc import Container

from proxy.guard.items import NAMED_CALL_TYPES, NOT_WHOLE, Call, Item, Reasoning
from proxy.guard.output_items import OutputItems
from proxy.guard.policy import Policy
from proxy.guard.verdict import Verdict
from proxy.wire.codec import as_object, as_text
from proxy.wire.events import Response
from proxy.wire.items import type_of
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
        if not call.whole or call.retracted or (truncation and not call.survives_a_break)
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
        agent_can_go_on = any(call.whole for call in output.calls if call not in unfinished)
        failure = failure_of_cut(truncation, policy, agent_can_go_on=agent_can_go_on)
        # A limit that is named would cut the same request again.
        retryable = truncation == Reason.INCOMPLETE or fault is not None
        return Verdict(truncation, failure, retryable=retryable, truncated=True, unfinished_calls=unfinished)
    if fault:
        return Verdict(fault.reason, retryable=True, unfinished_calls=unfinished)
    if any(message.has_passed_a_leak for message in output.messages):
        return Verdict(Reason.LEAK)
    if truncation:
        return Verdict(truncation, truncated=True)
    if unknown_calls(output, policy):
        return Verdict(Reason.UNKNOWN_TOOL, is_tolerable=True)
    if policy.request.generates and all(isinstance(item, Reasoning) for item in output.items):
        return Verdict(Reason.NO_ANSWER, retryable=True, is_tolerable=True)
    return Verdict(Reason.TOOL_CALLS if output.calls else Reason.STOP)


def failure_of_cut(truncation: str, policy: Policy, *, agent_can_go_on: bool) -> str | None:
    """With nothing to run, an agent would take the notice of a cut call for the answer, and stop in silence."""
    on_cut_call = policy.settings.on_cut_call
    is_quiet_loss = on_cut_call == "retry" and truncation != Reason.CONTENT_FILTER and not agent_can_go_on
    return "the response was cut off in a tool call" if on_cut_call == "fail" or is_quiet_loss else None


def unknown_calls(output: OutputItems, policy: Policy) -> list[Call]:
    """The calls of tools that are declared nowhere. There are none if tools may be declared out of sight."""
    request = policy.request
    kinds = {as_text(tool.get("type")) for tool in request.tools}
    has_unseen_items = request.chained or request.has_references
    may_have_loaded_tools = has_unseen_items and ("tool_search" in kinds or not kinds)
    if request.prompt_id or may_have_loaded_tools or any("tools" in item.body for item in output.items):
        return []
    known = {*policy.tool_names, *kinds, "", "functions"}
    return [
        call
        for call in output.calls
        if request.readable and type_of(call.body) in NAMED_CALL_TYPES
        if not known.issuperset(as_text(call.body.get(field)) for field in ("name", "namespace"))
    ]
