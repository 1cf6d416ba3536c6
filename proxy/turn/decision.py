"""The one rule for what follows a verdict: heal, retry or end."""

from collections.abc import Callable

from msgspec import Struct

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import Call, Item
from proxy.guard.policy import Policy
from proxy.guard.verdict import Verdict
from proxy.guard.writer import ResponseWriter
from proxy.turn.attempt import Attempt
from proxy.wire.errors import ApiError
from proxy.wire.reasons import NotRetried, Reason

DEFAULT_DELAY_SECONDS = 0.5
MAX_DELAY_SECONDS = 10


class Budget(Struct):
    """What the turn may still do."""

    retries: int
    may_tell_of_cut: bool = True
    may_renew_socket: bool = True
    was_interrupted: bool = False


class Heal(Struct):
    """Mend what upstream refused, and decide again."""

    refusal: ApiError


class TellOfCut(Struct):
    """Add to the request that the token limit cut this call, and decide again."""

    call: Call


class Resend(Struct):
    """Nothing was generated, so this costs no retry."""


class Retry(Struct):
    delay: float
    is_free: bool = False


class End(Struct):
    not_retried: NotRetried | None = None


Decision = Heal | TellOfCut | Resend | Retry | End


class Case(Struct, frozen=True):
    verdict: Verdict
    attempt: Attempt
    writer: ResponseWriter
    budget: Budget
    policy: Policy
    amended: bool | None = None
    """Whether the `Heal` or `TellOfCut` that was decided for this verdict changed the request."""

    @property
    def hit_token_limit(self) -> bool:
        """The same request would be cut again, but one that tells the model so may not be."""
        verdict = self.verdict
        is_cut = verdict.cut_a_call and verdict.reason == Reason.MAX_OUTPUT_TOKENS and not verdict.retryable
        return is_cut and self.policy.settings.on_cut_call == "retry"

    @property
    def socket_expired(self) -> bool:
        error = self.verdict.error
        return self.budget.may_renew_socket and error is not None and error.is_socket_expiry

    @property
    def delay(self) -> float:
        if self.verdict.error is None or self.socket_expired:
            return 0
        opened = self.attempt.opened
        stated = (self.verdict.error.delay, opened.retry_after if opened else None)
        return next((seconds for seconds in stated if seconds is not None), DEFAULT_DELAY_SECONDS)


def _is_lasting(case: Case) -> bool:
    if case.hit_token_limit:
        return case.amended is False
    return not (case.verdict.retryable or case.socket_expired) or case.delay > MAX_DELAY_SECONDS


def _would_splice_an_answer(case: Case) -> bool:
    def is_released_answer(item: Item | None) -> bool:
        return isinstance(item, AssistantMessage) and item.is_answer and item in released

    released = case.writer.items
    if not case.policy.settings.retry_after_text:
        return bool(released)
    if case.policy.request.asks_for_json:
        return any(map(is_released_answer, released))
    inspector = case.attempt.inspector
    # Some servers put a search in the middle of an answer, and some leave a preamble open behind its calls.
    open_items = [] if inspector.output.calls else [item for item in inspector.output.items if not item.done]
    return case.verdict.reason != Reason.LEAK and any(map(is_released_answer, [inspector.latest_item, *open_items]))


# The first row that applies is why a turn is not retried.
_OBSTACLES: tuple[tuple[NotRetried, Callable[[Case], bool]], ...] = (
    (NotRetried.LASTING, _is_lasting),
    (NotRetried.INTERRUPTED, lambda case: case.budget.was_interrupted),
    (NotRetried.BUDGET, lambda case: case.budget.retries <= 0 and not case.socket_expired),
    (NotRetried.LASTING, lambda case: case.hit_token_limit and not case.budget.may_tell_of_cut),
    (NotRetried.EFFECTS, lambda case: case.attempt.inspector.output.has_effects),
    (NotRetried.CALL_RELEASED, lambda case: any(isinstance(item, Call) for item in case.writer.items)),
    (NotRetried.ANSWER_RELEASED, _would_splice_an_answer),
    (NotRetried.PARENT_LOST, lambda case: case.policy.parent_is_unstored),
)


def decide(case: Case) -> Decision:
    verdict = case.verdict
    if not (verdict.failure or verdict.error or verdict.retryable or verdict.cut_a_call):
        return End()
    if verdict.error and not case.attempt.inspector.output.items and not case.budget.was_interrupted:
        if case.socket_expired or case.amended:
            return End(NotRetried.PARENT_LOST) if case.policy.parent_is_unstored else Resend()
        # What was added to tell of a cut is the likeliest cause of a refusal, and no heal takes it out.
        if case.amended is None and case.budget.may_tell_of_cut:
            return Heal(verdict.error)
    if obstacle := next((reason for reason, applies in _OBSTACLES if applies(case)), None):
        return End(obstacle)
    if case.hit_token_limit and not case.amended:
        return TellOfCut(verdict.unfinished_calls[-1])
    return Retry(case.delay, is_free=case.socket_expired)
