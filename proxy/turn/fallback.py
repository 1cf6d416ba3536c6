"""A recovery must not make things worse. If it does, the turn ends with the attempt before it, while it still can."""

from typing import NamedTuple

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import Call, Item
from proxy.guard.verdict import Verdict
from proxy.guard.writer import ResponseWriter
from proxy.turn.attempt import Attempt
from proxy.turn.outages import is_outage


class Fallback(NamedTuple):
    attempt: Attempt
    verdict: Verdict
    on_any_failure: bool
    """Otherwise it is used only if upstream refuses what is tried next."""
    released: frozenset[Item]

    @property
    def is_refusal(self) -> bool:
        """Whether it is the first error of a request that is being simplified."""
        return self.verdict.error is not None and not self.on_any_failure

    def is_better_than(self, later: Attempt, verdict: Verdict, writer: ResponseWriter) -> bool:
        loses_calls = later.leaves_nothing and bool(self.attempt.output.calls)
        if not (verdict.has_failed or loses_calls) or later.endings.can_salvage_calls(verdict):
            return False
        was_refused = verdict.error is not None and not later.output.items and not is_outage(verdict)
        has_gone_on = any(map(_is_call_or_answer, writer.items.keys() - self.released))
        return (was_refused or self.on_any_failure) and not has_gone_on


def _is_call_or_answer(item: Item) -> bool:
    return isinstance(item, Call) or (isinstance(item, AssistantMessage) and item.is_answer)
