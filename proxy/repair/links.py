"""Item ids, and the link that upstream checks between reasoning and the item that it led to.

Most of this damage cannot be seen in the request. So the item that upstream names is repaired first, and the rule
widens only when upstream goes on to name others.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from proxy.repair import hosted
from proxy.repair.history import History, positions
from proxy.repair.kinds import (
    is_hosted_call,
    is_keyed_call,
    is_reasoning,
    is_reference,
    is_the_models,
    stands_without_id,
)
from proxy.repair.match import SEVERAL_FIRINGS, Defect, Match, Targets, kind_of, targets_at
from proxy.wire.codec import Json, as_text
from proxy.wire.items import is_message, is_output, type_of

_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
_WELL_SPELT = re.compile(r"[a-zA-Z0-9_-]+")


def map_ids(history: History, real_by_shown: Mapping[str, str]) -> bool:
    def rename(item: Json) -> bool:
        real = real_by_shown.get(as_text(item.get("id")))
        if not real or not is_reference(item):
            return False
        item["id"] = real
        return True

    if parent := real_by_shown.get(as_text(history.get("previous_response_id"))):
        history.set(("previous_response_id",), parent)
    return bool(history.edit_each(rename) or parent)


def contexts(history: History) -> list[int]:
    """For each item, a hash of the other end of its link.

    For reasoning, that is the item that it led to. For any other item, it is the latest reasoning of its turn.
    """
    found = [0] * len(history)
    leaders: list[int] = []
    leader_id = ""
    for position, item in enumerate(history):
        if is_reasoning(item):
            leaders.append(position)
            leader_id = as_text(item.get("id"))
            continue
        if is_the_models(item):
            for leader in leaders:
                found[leader] = hash((type_of(item), as_text(item.get("id"))))
        leaders.clear()
        found[position] = hash(leader_id)
        if is_message(item, "user"):
            leader_id = ""
    return found


# Forgetting ids.


def forget_ids(history: History, targets: Iterable[int]) -> int:
    """Stop sending these items' ids. Reasoning is nothing without its id, and a hosted call has to be quoted."""
    forgotten = 0
    hosted_calls = []
    for position in targets:
        item = history.at(position)
        if is_reasoning(item):
            history.drop(position)
            forgotten += 1
            follower = history.at(position + 1)
            if is_message(follower, "assistant") or is_keyed_call(follower):
                _drop_id(history, position + 1, follower)  # upstream checks the link from both ends
        elif is_hosted_call(item):
            hosted_calls.append(position)
        elif not _needs_its_id(item):
            forgotten += _drop_id(history, position, item)
    return forgotten + hosted.quote(history, hosted_calls)


def forget_all_ids(history: History) -> int:
    return forget_ids(history, history.where(lambda item: is_reasoning(item) or stands_without_id(item)))


def _needs_its_id(item: Json) -> bool:
    is_linked = is_output(item) or is_the_models(item)
    return is_linked and not stands_without_id(item)


def _drop_id(history: History, position: int, item: Json) -> bool:
    if "id" not in item:
        return False
    del item["id"]
    history.put(position, item)
    return True


def loose_ids(history: History, *, hosted_too: bool = False) -> Sequence[int]:
    """The items whose `id` can go without stranding the reasoning before them."""

    def can_lose_id(item: Json) -> bool:
        return stands_without_id(item) or (hosted_too and is_hosted_call(item))

    having_ids = history.where(lambda item: "id" in item and can_lose_id(item))
    return positions(position for position in having_ids if not is_reasoning(history.at(position - 1)))


# Other items that upstream does not know, or that lack their reasoning.


def pick_whole_item(match: Match) -> Targets:
    has_a_rule_of_its_own = is_reasoning(match.item) or is_reference(match.item)
    if not match.item or has_a_rule_of_its_own:
        return {}
    if not match.firings:
        return targets_at(match.named)
    return targets_at(match.named, loose_ids(match.history, hosted_too=is_hosted_call(match.item)))


def pick_reference(match: Match) -> Targets:
    """This never widens: a reference that upstream has not disowned stands for something that was said."""
    return targets_at(match.named) if is_reference(match.item) else {}


def drop_followed_up(history: History, references: Iterable[int]) -> int:
    """Drop those after which the model went on. They were preambles or searches, and not its answer."""
    dropped = 0
    for position in references:
        following = next(item for item in map(history.at, count(position + 1)) if not is_reasoning(item))
        if is_the_models(following):
            history.drop(position)
            dropped += 1
    return dropped


def pick_item_to_lead(match: Match) -> Targets:
    """An item that cannot do without its id. The detail is the id of the reasoning that it lacks."""
    reasoning_id = match.groups.get("reasoning")
    needs_its_id = match.item and not stands_without_id(match.item)
    if not (needs_its_id and reasoning_id):
        return {}
    has_not_helped = match.is_repeated or match.history.where(lambda item: item.get("id") == reasoning_id)
    is_one_of_many = is_hosted_call(match.item) and match.firings >= SEVERAL_FIRINGS - 1
    return {} if has_not_helped or is_one_of_many else {match.named[0]: reasoning_id}


def refer_to_reasoning(history: History, targets: Targets) -> int:
    lacking = [position for position in targets if history.at(position - 1).get("id") != targets[position]]
    for position in lacking:
        history.insert(position, {"type": "item_reference", "id": targets[position]})
    return len(lacking)


# Malformed ids.


def forget_malformed_ids(history: History, defect: Defect) -> int:
    """Only for the fault that the error states: a server that minds the length may take any spelling."""
    named_type = defect.kind.partition(" ")[0]
    prefixes = _ID_PREFIXES | {named_type: defect.id_prefix} if defect.id_prefix else {}

    def is_malformed(item: Json) -> bool:
        item_id = as_text(item.get("id"))
        if not item_id:
            return "id" in item
        if not prefixes and not defect.limit:
            return not _WELL_SPELT.fullmatch(item_id)
        is_too_long = len(item_id) > defect.limit if defect.limit else False
        return is_too_long or not item_id.startswith(prefixes.get(type_of(item), ""))

    return forget_ids(history, history.where(is_malformed))


def pick_same_kind(match: Match) -> Targets:
    def is_alike(item: Json) -> bool:
        return kind_of(item) == kind_of(match.item) and ("id" in item) == ("id" in match.item)

    return targets_at(match.history.where(is_alike) if match.firings else match.named)
