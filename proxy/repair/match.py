"""An error that a rule matches, together with the history that it is about."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from proxy.repair import text
from proxy.repair.errors import ParsedError
from proxy.repair.history import History
from proxy.wire.codec import Json, as_text, objects_in
from proxy.wire.items import type_of

Targets = dict[int, Any]
"""The positions of items to repair, each with any detail that the rule needs. Details are cached, so never content."""

# How often a rule fires before it widens to items that may well be good, and that are worth something.
SEVERAL_FIRINGS = 3
MANY_FIRINGS = 8

_LONGEST_NAME = 64
_TEXT_TYPES = ("input_text", "output_text", "text")


class Place(NamedTuple):
    """Where in an item the error points. For `input[3].content[0].text`, the holder is that part."""

    path: tuple[str, ...]
    """The fields that lead from the item to the holder."""
    holder: Json
    field: str


@dataclass(frozen=True)
class Defect:
    """What is wrong, in terms that fit every item that has it. It is cached, so it holds no content."""

    kind: str
    """The kind of the item that upstream named, or empty if it named none."""
    path: tuple[str, ...]
    """The fields that lead from the item to the object that is at fault. Each may hold a list of such objects."""
    part_type: str
    """The `type` of that object."""
    field: str
    limit: int | None
    id_prefix: str
    refused_value: str
    supported_text_type: str

    def places_in(self, item: Json) -> Iterator[Json]:
        """The objects in this item that are like the one that upstream named."""
        if self.kind and self.kind != kind_of(item):
            return
        for holder in self.holders_in(item):
            if not self.path or _part_type(holder) == self.part_type:
                yield holder

    def holders_in(self, item: Json) -> list[Json]:
        holders = [item]
        for name in self.path:
            holders = [inner for holder in holders for inner in objects_at(holder, name)]
        return holders


@dataclass(frozen=True)
class Match:
    history: History
    error: ParsedError
    groups: dict[str, str]
    """What the rule's pattern picked out of the error."""
    firings: int
    """How often this rule has already fired in this turn."""
    is_repeated: bool
    """Whether upstream has already sent this very error in this turn."""
    first_named: Json
    """The reasoning that upstream named when this rule first fired in this turn."""
    may_drop: tuple[str, ...]

    def is_allowed(self, *names: str) -> bool:
        """Whether MAY_DROP has any of these names."""
        allowed = {name.lower() for name in self.may_drop}
        return any(name.lower() in allowed for name in names)

    @cached_property
    def named(self) -> Sequence[int]:
        """The items that the error points at, by id or by position. They are all of one type."""
        if item_id := self.groups.get("id"):
            namesakes = self.history.where(lambda item: item.get("id") == item_id)
            kind = type_of(self.history.at(namesakes[0])) if namesakes else ""
            return [position for position in namesakes if type_of(self.history.at(position)) == kind]
        position = self.error.position
        if position is None or position >= len(self.history):
            return []
        return [position]

    @cached_property
    def item(self) -> Json:
        """The first of them, or an empty one."""
        return self.history.at(self.named[0]) if self.named else {}

    @cached_property
    def place(self) -> Place:
        """It follows the error's path as far as the item really has it, past any names of the server's own types."""
        path: list[str] = []
        holder = self.item
        steps = list(self.error.path) if holder else []
        while steps:
            step = steps.pop(0)
            inner = holder.get(step)
            is_indexed = isinstance(inner, list) and bool(steps) and steps[0].isdecimal()
            if isinstance(inner, list) and is_indexed:
                index = int(steps.pop(0))
                inner = inner[index] if index < len(inner) else None
            leads_inside = steps or is_indexed
            if isinstance(inner, dict) and leads_inside:
                path.append(step)
                holder = inner
            elif step in holder or not steps:
                return Place(tuple(path), holder, step)
        return Place(tuple(path), holder, self.groups.get("field", ""))

    def defect(self) -> Defect:
        path, holder, field = self.place
        value = holder.get(field)
        refused = self.groups.get("value", "")
        is_this_value = field in ("", "type") or refused == value
        offered = [name for name in _TEXT_TYPES if name in self.error.supported and name != refused]
        return Defect(
            kind=kind_of(self.item),
            path=path,
            part_type=_part_type(holder),
            field=field,
            limit=self._limit_for(value),
            id_prefix=self.error.id_prefix,
            refused_value=refused if is_this_value else "",
            supported_text_type=offered[0] if offered else "",
        )

    def _limit_for(self, value: object) -> int | None:
        """If upstream states no limit, or does not count in characters, each round guesses half as much."""
        stated = self.error.limit
        length = text.length(value) if text.is_text(value) else 0
        explains_the_refusal = stated is not None and stated < length
        if explains_the_refusal or length <= _LONGEST_NAME:
            return stated
        return (length - 1) // (1 << self.firings)


def kind_of(item: Json) -> str:
    """An item's type, and for a message its role: each has fields of its own."""
    return f"{type_of(item)} {as_text(item.get('role'))}".strip()[:_LONGEST_NAME]


def objects_at(holder: Json, name: str) -> list[Json]:
    """The field's object, or those in its list."""
    value = holder.get(name)
    return objects_in(value if isinstance(value, list) else [value])


def _part_type(part: Json) -> str:
    return as_text(part.get("type"))[:_LONGEST_NAME]


def targets_at(*found: Iterable[int]) -> Targets:
    """Makes targets, with no details, of these positions."""
    return dict.fromkeys(position for each in found for position in each)
