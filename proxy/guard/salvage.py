"""Whether a response that broke off can be ended as completed, with the parts of it that are whole.

Upstream never finished such a response, so no later turn can chain to it.
"""

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.output_items import OutputItems
from proxy.guard.policy import Policy
from proxy.guard.verdict import Verdict, broke_off, closes_cut_text
from proxy.guard.writer import ResponseWriter


def can_salvage(verdict: Verdict, output: OutputItems, writer: ResponseWriter, policy: Policy) -> bool:
    if not broke_off(verdict) or not _can_close_all(writer):
        return False
    if output.calls:
        return _can_salvage_calls(output, policy)
    return not closes_cut_text(verdict) and _lacks_only_its_ending(output, policy)


def _can_close_all(writer: ResponseWriter) -> bool:
    """Whether every item that the client has is closed, or can be with the events that are held."""
    still_open = (item for item, sent in writer.items.items() if not sent.done)
    return all(item.done and not item.fault for item in still_open)


def _can_salvage_calls(output: OutputItems, policy: Policy) -> bool:
    # Clients on a socket nearly always chain.
    will_chain = (policy.request.stored and policy.request.chained) or not policy.transport.has_status
    if will_chain or policy.settings.on_cut_call == "fail":
        return False
    return any(call.was_streamed and call.survives_a_break for call in output.calls)


def _lacks_only_its_ending(output: OutputItems, policy: Policy) -> bool:
    """A stored answer is resumed instead, since that gives the client a response which upstream has."""
    if policy.request.stored or policy.request.in_conversation:
        return False
    if any(item.fault for item in output.items):
        return False
    meaningful = [item for item in output.items if not (item.only_leads and item.done)]
    last = meaningful[-1] if meaningful else None
    if not isinstance(last, AssistantMessage) or not last.was_streamed:
        return False
    return last.body.get("phase") == "final_answer" and last.body.get("status") == "completed"
