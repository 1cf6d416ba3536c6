"""The steps of simplifying, and the order in which a search tries them.

A step changes nothing when it is applied a second time, and what it makes of an item does not depend on later items.
So a plan can be applied to a growing history again and again, and keeps its prefix.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import partial
from typing import NamedTuple

from proxy.repair import order, pairs
from proxy.repair.errors import IMAGES, ParsedError
from proxy.repair.history import History
from proxy.repair.kinds import call_type_of
from proxy.repair.simplify import images, quote, reasoning, respell

# A request of this size overflows no model's context.
_SMALL_BYTES = 8000
_MOST_TYPES_ONE_BY_ONE = 3

_REASONING = r"reasoning|thinking|signature|encrypted.content|\bblob\b|item.ids?\b"
_ROLES = r"\broles?\b|developer"
_ORDER = r"followed by|\bfollow|preced|immediately|\border\b|consecutive|parallel|(?:one|single) (?:tool|function)"
_FILE = r"(?<![a-z])(?:files?|pdfs?|documents?|audio|video)\b"
_UNSUPPORTED = r"(?:unsupported|not support|unknown|part type|content type)"
_NO_FILES = f"{_FILE}.{{0,40}}{_UNSUPPORTED}|{_UNSUPPORTED}.{{0,40}}{_FILE}"


class Clue(NamedTuple):
    error: ParsedError
    item_type: str
    """The type of the item that the error points at. An output counts as its call."""

    @classmethod
    def of(cls, error: ParsedError, refused: History) -> "Clue":
        item = {} if error.position is None else refused.at(error.position)
        return cls(error, call_type_of(item))


class Phase(IntEnum):
    """The order in which the steps of one plan are applied."""

    RESPELL = auto()
    DROP = auto()
    QUOTE = auto()
    MEDIA = auto()
    """Media come after quoting, which can turn a generated image into an ordinary one."""
    ROLES = auto()
    """This and the rest come last, so that they reach what the other steps write."""
    ORDER = auto()
    FIELDS = auto()


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    """For the record. It says what the step loses."""
    phase: Phase
    apply: Callable[[History], int]
    loses: bool = True
    """Whether the model reads less afterwards, or reads it with less authority."""
    hint: str = ""
    """The words of an error that this step may cure."""
    item_type: str = ""
    """An error that points at an item of this type is a hint too."""
    may_cause: str = ""
    """The words of an error that this step may bring about."""

    @property
    def deletes(self) -> bool:
        """Whether content goes, and not only its form."""
        return self.phase in (Phase.DROP, Phase.MEDIA)

    def is_hinted_by(self, clue: Clue) -> bool:
        is_at_its_item = bool(self.item_type) and self.item_type == clue.item_type
        return is_at_its_item or (bool(self.hint) and clue.error.mentions(self.hint))

    def may_have_caused(self, error: ParsedError) -> bool:
        return bool(self.may_cause) and error.mentions(self.may_cause)


Steps = tuple[Step, ...]


class Trial(NamedTuple):
    base: Steps
    point: Step | None = None
    """The one step that is put to the test, if there is one. If that changes nothing, the trial is skipped."""

    @property
    def steps(self) -> Steps:
        return (*self.base, self.point) if self.point else self.base


_other_role = partial(Step, "other_spelling", Phase.ROLES, loses=False)
_other_fields = partial(Step, "other_spelling", Phase.FIELDS, loses=False)
_rename = respell.rename_role

RESPELL = Step("respell", Phase.RESPELL, respell.respell, loses=False)
_PAIR_CALLS = Step("reorder", Phase.RESPELL, respell.pair_calls, loses=False, hint=_ORDER)
_ONE_AT_A_TIME = Step("reorder", Phase.ORDER, respell.one_call_at_a_time, loses=False, hint=_ORDER)
_USER_FIRST = Step("add_message", Phase.ORDER, respell.add_user_message, loses=False, hint=r"\buser\b")
_ALTERNATE = Step("add_message", Phase.ORDER, respell.alternate_roles, False, "alternat|consecutive|successive")

_AS_SYSTEM = _other_role(partial(_rename, old="developer", new="system"), hint=_ROLES, may_cause="system")
_AS_DEVELOPER = _other_role(partial(_rename, old="system", new="developer"), hint="system", may_cause="developer")
_BARE = _other_fields(respell.drop_optional_fields, hint=f"{_REASONING}|{IMAGES}", may_cause="missing|required")
_WITH_STATUS = _other_fields(respell.add_status, hint="status", may_cause="status")

_as_user = partial(Step, "instructions_as_user", Phase.ROLES)
_LATE_AS_USER = _as_user(partial(respell.instructions_as_user, keeps_first=True), hint=f"{_ROLES}|system")
_ALL_AS_USER = _as_user(partial(respell.instructions_as_user, keeps_first=False), hint=f"{_ROLES}|system")
_EMPTY_ARGUMENTS = Step("empty_arguments", Phase.DROP, pairs.empty_broken_arguments, hint="json|pars")
_DROP_SEALED = Step("drop_sealed", Phase.DROP, quote.drop_sealed_parts, hint="encrypted")
_DROP_REASONING = Step("drop_reasoning", Phase.DROP, reasoning.drop_all, hint=_REASONING, item_type="reasoning")
_QUOTE_PARTS = Step("quote_items", Phase.QUOTE, quote.quote_rare_parts, hint=r"\bparts?\b|content type|encrypted")
_QUOTE_ITEMS = Step("quote_items", Phase.QUOTE, quote.quote_rare_items)
_QUOTE_CALLS = Step("quote_calls", Phase.QUOTE, quote.quote_calls, hint="signature")
_DROP_FILES = Step("drop_files", Phase.MEDIA, images.drop_files, hint=_NO_FILES)
_drop_images = partial(Step, "drop_images", Phase.MEDIA, hint=IMAGES)


def apply(history: History, steps: Iterable[Step]) -> Steps:
    """Take these steps, and return those that changed something."""
    taken = []
    for step in sorted(steps, key=lambda step: step.phase):
        if step.apply(history):
            order.settle(history)
            taken.append(step)
    return tuple(taken)


def names_of(steps: Iterable[Step]) -> list[str]:
    return list(dict.fromkeys(step.name for step in steps))


def trials(clue: Clue, refused: History, tried: Collection[Step] = ()) -> list[Trial]:
    """What to try against an error, from the least loss to the most. The last trial has all the steps together.

    A step that the error hints at is tried by itself. Any other is tried on top of respelling, which loses nothing.
    """
    # An error that gives no reason may be an overflow, which a smaller history would hide.
    gives_a_reason = clue.error.is_about_input or clue.error.is_about_form
    may_shrink = gives_a_reason or refused.size() < _SMALL_BYTES
    shrinking = [_DROP_SEALED, _DROP_REASONING] if may_shrink else []

    harmless = [_PAIR_CALLS, _ONE_AT_A_TIME, _USER_FIRST]
    spellings = [_AS_SYSTEM, _AS_DEVELOPER, _BARE, _WITH_STATUS]
    quotes = [_QUOTE_PARTS, *_quotes_by_type(clue, refused), _QUOTE_ITEMS]
    lossy = [_EMPTY_ARGUMENTS, *quotes, _LATE_AS_USER, *shrinking, _QUOTE_CALLS]
    media = list(_media_steps(clue, refused))

    def hinted(steps: Iterable[Step], base: Steps = ()) -> list[Trial]:
        return [Trial(base, step) for step in steps if step.is_hinted_by(clue)]

    def respelt(steps: Iterable[Step]) -> list[Trial]:
        return [Trial((RESPELL,), step) for step in steps]

    plain: Steps = (RESPELL, _PAIR_CALLS, _BARE, _EMPTY_ARGUMENTS, _QUOTE_ITEMS)
    if _WITH_STATUS.is_hinted_by(clue):
        plain += (_WITH_STATUS,)
    return [
        *hinted([*harmless, _ALTERNATE]),
        Trial((), RESPELL),
        *respelt(harmless),
        *hinted([*spellings, *media]),
        *hinted([_AS_SYSTEM], base=(_LATE_AS_USER,)),
        *hinted([*_with_partial_drops(lossy, refused), _ALL_AS_USER]),
        # What has not helped against an earlier error of this search comes later.
        *respelt(sorted([*spellings, *lossy, _ALL_AS_USER], key=lambda step: step in tried)),
        Trial((*plain, _AS_SYSTEM)),
        Trial((*plain, _AS_SYSTEM, *shrinking)),
        Trial((*plain, *shrinking, *media[-1:], _QUOTE_CALLS, _ALL_AS_USER)),
    ]


def _quotes_by_type(clue: Clue, refused: History) -> Iterator[Step]:
    """A server that refuses one rare type may take the others."""
    kinds = quote.rare_types(refused)
    for kind in kinds:
        hint = rf"\b{re.escape(kind)}(?:_output)?\b" if "_" in kind else ""
        step = Step("quote_items", Phase.QUOTE, partial(quote.quote_type, kind=kind), hint=hint, item_type=kind)
        if len(kinds) <= _MOST_TYPES_ONE_BY_ONE or step.is_hinted_by(clue):
            yield step


def _media_steps(clue: Clue, refused: History) -> Iterator[Step]:
    """Media goes only if the error speaks of it."""
    if _DROP_FILES.is_hinted_by(clue):
        yield _DROP_FILES
    if clue.error.is_about_images:
        yield from map(_drop_images, images.drops_for(clue.error, refused))


def _with_partial_drops(steps: list[Step], refused: History) -> Iterator[Step]:
    for step in steps:
        if step is _DROP_REASONING:
            yield from (replace(step, apply=drop) for drop in reasoning.partial_drops(refused))
        yield step
