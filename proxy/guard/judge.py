"""The verdict on a response that has ended and has not failed."""

import re
from collections.abc import Container

from proxy.guard.items import NAMED_CALL_TYPES, NOT_WHOLE, Call, Fault, Item, Reasoning
from proxy.guard.output_items import OutputItems
from proxy.guard.policy import Policy
from proxy.guard.verdict import CallLost, Finished, Flawed, Truncated, Unrunnable, Verdict, of_fault
from proxy.wire.codec import as_object, as_text
from proxy.wire.events import Response
from proxy.wire.items import type_of
from proxy.wire.reasons import ASKED_FOR_BY_CLIENT, GOOD, Reason

_FIT_FOR_A_HEADER = re.compile(r"[\w.-]{1,64}", re.ASCII)
_MISLEADING = (GOOD - ASKED_FOR_BY_CLIENT) | {Reason.PENDING}


def truncation_of(response: Response, status: str, policy: Policy) -> str | None:
    """Why the response stopped early, if it did."""
    if status in ("incomplete", "cancelled"):
        reason = as_text(as_object(response.incomplete_details).get("reason"))
        is_usable = _FIT_FOR_A_HEADER.fullmatch(reason) and reason not in _MISLEADING
        return reason if is_usable else Reason.INCOMPLETE
    # Local servers call a truncated response completed. Only an exact count shows that, as xAI's may pass the limit.
    limit = policy.request.max_output_tokens
    if limit and as_object(response.usage).get("output_tokens") == limit:
        return Reason.MAX_OUTPUT_TOKENS
    return None


def judge(output: OutputItems, truncation: str | None, released: Container[Item], policy: Policy) -> Verdict:
    """An unfinished call is cut if the response is truncated, and otherwise malformed."""
    unfinished = tuple(call for call in output.calls if call not in released and _is_unfinished(call, truncation))
    whole = [call for call in output.calls if call.whole and call not in unfinished]
    malformed = set() if truncation else set(unfinished)
    faulty = [item for item in output.items if item.fault or item in malformed]

    if faulty and not _can_go_on_without(faulty, whole):
        return of_fault(_fault_of(faulty[0]))
    if truncation in ASKED_FOR_BY_CLIENT:
        return Finished(truncation, unfinished)
    if truncation and unfinished:
        return _of_cut_calls(truncation, unfinished, whole, policy)
    if faulty:
        return Flawed(_fault_of(faulty[0]).reason, unfinished)
    if any(message.has_passed_a_leak for message in output.messages):
        return Finished(Reason.LEAK)
    if truncation:
        return Truncated(truncation)
    if _calls_an_unknown_tool(output, policy):
        return Unrunnable(Reason.UNKNOWN_TOOL)
    if policy.request.generates and all(isinstance(item, Reasoning) for item in output.items):
        return Unrunnable(Reason.NO_ANSWER)
    return Finished(Reason.TOOL_CALLS if output.calls else Reason.STOP)


def is_declared(call: Call, policy: Policy) -> bool:
    """A name that the history has calls of counts too, since the client evidently lives with it."""
    if type_of(call.body) not in NAMED_CALL_TYPES:
        return True
    request = policy.request
    name = as_text(call.body.get("name"))
    namespace = as_text(call.body.get("namespace"))
    known = {*policy.tool_names, *(as_text(tool.get("type")) for tool in request.tools), "", "functions"}
    return known.issuperset((name, namespace)) or name in request.called_names


def _is_unfinished(call: Call, truncation: str | None) -> bool:
    if call.fault:
        return False
    if truncation and not call.survives_a_break:
        return True
    return call.retracted or not call.whole


def _fault_of(item: Item) -> Fault:
    return item.fault or NOT_WHOLE


def _can_go_on_without(faulty: list[Item], whole: list[Call]) -> bool:
    """A call that came before the first bad item gives the agent something to run."""
    if any(_fault_of(item).is_runaway for item in faulty):
        return False
    return any(call.position < faulty[0].position for call in whole)


def _of_cut_calls(truncation: str, cut: tuple[Call, ...], whole: list[Call], policy: Policy) -> Verdict:
    match policy.settings.on_cut_call:
        case "fail":
            must_fail = True
        case "retry":
            # With nothing to run, an agent would take the notice of the cut for the answer, and stop in silence.
            must_fail = not whole and truncation != Reason.CONTENT_FILTER
        case "notice":
            must_fail = False
    if must_fail:
        return CallLost(truncation, "the response was cut off in a tool call", cut)
    return Truncated(truncation, cut)


def _calls_an_unknown_tool(output: OutputItems, policy: Policy) -> bool:
    """A name is judged only if the proxy can see everything that might have declared it."""
    request = policy.request
    if not output.calls or not request.readable:
        return False
    has_loaded_tools = any("tools" in item.body for item in output.items)
    if request.has_unseen_history or has_loaded_tools:
        return False
    return not all(is_declared(call, policy) for call in output.calls)
