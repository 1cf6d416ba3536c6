"""The one way to undo a retry: the turn ends with the attempt before it."""

from typing import NamedTuple

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import Call, Hosted, Item
from proxy.guard.judge import is_declared
from proxy.guard.verdict import Ended, Flawed, Verdict
from proxy.guard.writer import ResponseWriter
from proxy.turn.attempt import Attempt
from proxy.turn.proofs import Evidence, Proof
from proxy.wire.items import type_of
from proxy.wire.reasons import ASKED_FOR_BY_CLIENT


class Result(NamedTuple):
    """An attempt that is over."""

    attempt: Attempt
    verdict: Verdict
    was_accepted: bool


class _Fallback(NamedTuple):
    result: Result
    evidence: Evidence
    proofs: tuple[Proof, ...]
    """The proofs that the retry which took its place has to meet."""
    released: frozenset[Item]
    """What the client had when it was given up."""


class Fallbacks:
    def __init__(self, writer: ResponseWriter) -> None:
        self._writer = writer
        self._kept: list[_Fallback] = []

    @property
    def memory(self) -> int:
        return sum(fallback.result.attempt.memory for fallback in self._kept)

    @property
    def hold_output(self) -> bool:
        return any(proof.holds_output for fallback in self._kept for proof in fallback.proofs)

    def keep(self, result: Result, proofs: tuple[Proof, ...]) -> None:
        """The result is given up for a retry that has to meet these proofs."""
        if not proofs:
            return
        evidence = _evidence_of(result)
        if evidence.fails:
            result.attempt.drop_held_items()
        self._kept.append(_Fallback(result, evidence, proofs, frozenset(self._writer.items)))

    def best_result(self, last: Result) -> Result:
        """From the last retry back to the first, each proves itself or gives way to the attempt before it."""
        if not self._kept or last.verdict.reason in ASKED_FOR_BY_CLIENT:
            return last
        best = last
        evidence = _evidence_of(last)
        for fallback in reversed(self._kept):
            is_proved = all(proof.is_met(evidence) for proof in fallback.proofs)
            if not is_proved and self._can_return_to(fallback):
                best = fallback.result
                evidence = fallback.evidence
        return best

    def _can_return_to(self, fallback: _Fallback) -> bool:
        """Once the client has a retry's call or answer, it must not get those of an earlier attempt as well."""
        released_since = self._writer.items.keys() - fallback.released
        return not any(map(_is_call_or_answer, released_since))


def _evidence_of(result: Result) -> Evidence:
    attempt, verdict, was_accepted = result
    fails = not (isinstance(verdict, Ended) or attempt.finisher.can_salvage(verdict))
    calls = [] if fails else attempt.finisher.calls_to_deliver(verdict)
    return Evidence(
        was_accepted=was_accepted,
        fails=fails,
        has_output=attempt.passes_untouched or bool(calls) or any(map(_is_output, attempt.output.items)),
        has_whole_call=bool(calls),
        has_only_declared_calls=all(is_declared(call, attempt.policy) for call in calls),
        is_intact=isinstance(verdict, Ended) and not (isinstance(verdict, Flawed) or verdict.unfinished_calls),
        owes_an_answer=attempt.is_resuming,
    )


def _is_output(item: Item) -> bool:
    """A search only leads up to an answer, but an image or a compaction can be all that the client asked for."""
    if isinstance(item, Hosted):
        return not (item.is_inert and type_of(item.body).endswith("_call"))
    return isinstance(item, AssistantMessage) and not item.blank


def _is_call_or_answer(item: Item) -> bool:
    return isinstance(item, Call) or (isinstance(item, AssistantMessage) and item.is_answer)
