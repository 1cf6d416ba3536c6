"""A request under repair, and the edits that the rules share."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import dropwhile, pairwise, takewhile

from proxy.wire.codec import Json, as_text
from proxy.wire.items import is_client_call, is_message, is_output, message, type_of


@dataclass
class History:
    fields: Json
    chained: bool
    declares_tools: bool
    repairs: Counter[str] = field(default_factory=Counter)
    answered_tools: list[str] = field(default_factory=list)
    """The tools whose calls were given an output."""

    @property
    def items(self) -> list[Json]:
        """`input` as a list. A string stays a string until a rule assigns the items."""
        given = self.fields.get("input") or []
        return [message("user", {"type": "input_text", "text": given})] if isinstance(given, str) else given

    @items.setter
    def items(self, items: list[Json]) -> None:
        self.fields["input"] = items

    def where(self, test: Callable[[Json], object]) -> list[Json]:
        return [item for item in self.items if test(item)]

    def replace(self, targets: Iterable[Json], replacement: Callable[[Json], list[Json]]) -> int:
        """Put items in the place of each target. Like every edit, it returns how many it changed."""
        chosen = set(map(id, targets))
        if chosen:
            self.items = [new for item in self.items for new in (replacement(item) if id(item) in chosen else [item])]
        return len(chosen)

    def drop(self, targets: Iterable[Json]) -> int:
        return self.replace(targets, lambda item: [])

    def drop_reasoning(self, targets: list[Json]) -> int:
        """Upstream checks the link from both ends, so the item that reasoning led to loses its `id`."""
        chosen = set(map(id, targets))
        followers = [after for item, after in pairwise(self.items) if id(item) in chosen]
        drop_ids(item for item in followers if is_message(item, "assistant") or _is_keyed_call(item))
        return self.drop(targets)

    def forget_ids(self, targets: list[Json]) -> int:
        """Stop sending these items' ids. Reasoning is nothing without its id, and other references stay."""
        whole = [item for item in targets if not is_reasoning(item) and type_of(item) != "item_reference"]
        return drop_ids(whole) + self.drop_reasoning([item for item in targets if is_reasoning(item)])

    def is_followed_up(self, target: Json) -> bool:
        """Whether the model went on after this item, which was then a preamble or a search, and not its answer."""
        return not all(map(is_reasoning, self._rest_of_response(target)))

    def is_superseded(self, target: Json) -> bool:
        """Whether the model began anew after this item, as it does behind an attempt that died."""
        rest = self._rest_of_response(target)
        return any(map(is_reasoning, rest)) and not all(map(is_reasoning, rest))

    def _rest_of_response(self, target: Json) -> list[Json]:
        return list(takewhile(_is_the_models, list(dropwhile(lambda item: item is not target, self.items))[1:]))

    def loose_ids(self) -> list[Json]:
        """The items whose `id` can go without stranding the reasoning before them."""
        items = self.items
        return [
            item
            for before, item in zip([{}, *items], items, strict=False)
            if "id" in item and stands_without_id(item) and not is_reasoning(before)
        ]


def drop_ids(items: Iterable[Json]) -> int:
    return sum(item.pop("id", None) is not None for item in items)


def is_reasoning(item: Json) -> bool:
    """Whether the item is reasoning, or a reference to some."""
    kind = type_of(item)
    return kind == "reasoning" or (kind == "item_reference" and as_text(item.get("id")).startswith("rs_"))


def stands_without_id(item: Json) -> bool:
    return type_of(item) == "message" or _is_keyed_call(item) or (is_output(item) and "call_id" in item)


def _is_the_models(item: Json) -> bool:
    kind = type_of(item)
    return is_message(item, "assistant") or is_reasoning(item) or kind == "item_reference" or kind.endswith("_call")


def _is_keyed_call(item: Json) -> bool:
    return is_client_call(item) and "call_id" in item
