"""The steps, from the least loss to the most, and the choice of the next one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from proxy.repair import links, media, order
from proxy.repair.errors import ParsedError
from proxy.repair.history import Fingerprint, History
from proxy.repair.simplify import quote, respell
from proxy.repair.simplify.causes import IMAGES, gives_no_reason
from proxy.wire.codec import Bytes
from proxy.wire.request import read_body

# A request of this size overflows no model's context.
_SMALL_BYTES = 8000
_MOST_HALVINGS = 5
_REASONING = r"reasoning|thinking|signature|encrypted.content|\bblob\b|item.ids?\b"
_ROLES = r"\broles?\b|developer"
_FILE = r"(?<![a-z])(?:files?|pdf|audio|video)\b"
_UNSUPPORTED = r"(?:unsupported|not support|unknown|part type|content type)"
_NO_FILES = f"{_FILE}.{{0,40}}{_UNSUPPORTED}|{_UNSUPPORTED}.{{0,40}}{_FILE}"


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    apply: Callable[[History], int]
    hint: str = ""
    """An error with these words has the step tried first, and alone."""
    needs_hint: bool = False
    stays: bool = False
    """Whether later steps build on it even if it did not help."""

    def is_hinted_by(self, error: ParsedError) -> bool:
        return bool(self.hint) and error.mentions(self.hint)


Plan = tuple[Step, ...]

_spelling = partial(Step, "other_spelling")
_RESPELL = Step("respell", respell.respell, stays=True)
_DROP_REASONING = Step("drop_reasoning", links.forget_all_ids, _REASONING, stays=True)
STEPS = (
    _RESPELL,
    _spelling(partial(respell.rename_role, old="developer", new="system"), _ROLES),
    _spelling(partial(respell.rename_role, old="system", new="developer"), "system"),
    _spelling(partial(respell.instructions_as_user, keeps_first=True), f"{_ROLES}|system"),
    _spelling(respell.alternate_roles, "alternat|consecutive|successive|(?:start|begin) with a user", needs_hint=True),
    _spelling(respell.drop_optional_fields, f"{_REASONING}|{IMAGES}", stays=True),
    _spelling(respell.add_status, "status"),
    Step("quote_items", quote.quote_items, stays=True),
    Step("quote_items", media.drop_files, _NO_FILES, needs_hint=True),
    _DROP_REASONING,
    Step("quote_calls", quote.quote_calls, stays=True),
    _spelling(partial(respell.instructions_as_user, keeps_first=False), _ROLES),
)


def apply(history: History, plan: Iterable[Step]) -> Plan:
    """Take these steps, and return those that changed something."""
    taken = []
    for step in plan:
        if step.apply(history):
            order.settle(history)
            taken.append(step)
    return tuple(taken)


def _image_steps(images: int) -> Iterator[Step]:
    """Keep the newer half, again and again. The newest image goes last, and in a step of its own."""
    counts = [*(images >> halvings for halvings in range(1, _MOST_HALVINGS + 1)), 1, 0]
    for kept in sorted({count for count in counts if count < images}, reverse=True):
        yield Step("drop_images", partial(media.drop_oldest_images, count=images - kept), IMAGES, needs_hint=True)


class Simplifier:
    """Chooses one plan after another for a refused history. Each is applied to that history as it first was."""

    def __init__(self, history: History, error: ParsedError, in_effect: Plan) -> None:
        self._request = history.request
        self._steps = (*STEPS, *_image_steps(media.count_older_images(history)))
        self._is_small = history.size() < _SMALL_BYTES
        # The spellings of earlier turns are repeated, for the items that new steps write.
        self._kept = {step for step in in_effect if step.name == "other_spelling"}
        self._error = error
        """What upstream says of the steps that are kept."""
        self._trial: Step | None = None
        self._tried: set[tuple[Step, bool]] = set()
        self._sent: set[Fingerprint] = set()

    def blames_trial(self, error: ParsedError) -> bool:
        """Whether the step on trial has failed to cure this error, or has caused it."""
        return self._trial is not None and self._trial.is_hinted_by(error)

    def next(self, error: ParsedError, first_body: Bytes) -> tuple[History, Plan] | None:
        """The history to send now that upstream has said this of the last one, and the steps that made it."""
        if self._trial and self._trial.is_hinted_by(self._error) and not self.blames_trial(error):
            self._kept.add(self._trial)
            self._trial = None
        self._error = self._error if self._trial else error
        for step, is_hinted in self._candidates():
            self._tried.add((step, is_hinted))
            chosen = [each for each in self._steps if each is step or each in self._kept]
            history = History(self._request, read_body(first_body) or {})
            # Spellings come last, so that they reach what the other steps write.
            plan = apply(history, sorted(chosen, key=lambda each: each.name == "other_spelling"))
            if step not in plan:
                continue
            self._trial = step if is_hinted or not step.stays else None
            if not self._trial:
                self._kept.add(step)
            if (digest := history.digest()) not in self._sent:
                self._sent.add(digest)
                return history, plan
        return None

    def _candidates(self) -> Iterator[tuple[Step, bool]]:
        hinted = [(step, True) for step in self._steps if step.is_hinted_by(self._error)]
        rest = [(step, False) for step in self._steps if not step.needs_hint]
        # An error that gives no reason may be an overflow, which dropping reasoning would hide.
        may_overflow = gives_no_reason(self._error) and not self._is_small
        for step, is_hinted in ((_RESPELL, False), *hinted, *rest):
            is_new = step not in self._kept and (step, is_hinted) not in self._tried
            if is_new and not (may_overflow and step is _DROP_REASONING):
                yield step, is_hinted
