"""Item ids, and the link that upstream checks between reasoning and the item that it led to.

Most of this damage cannot be seen in the request. So the item that upstream names is repaired first, and the rule
widens only when upstream goes on to name others.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, pairwise

from proxy.repair import hosted
from proxy.repair.history import History, positions
from proxy.repair.kinds import (
    answered_key,
    is_hosted_call,
    is_keyed_call,
    is_reasoning,
    is_reference,
    is_the_models,
    stands_without_id,
)
from proxy.repair.match import Defect, Match, Targets, kind_of
from proxy.wire.codec import Json, as_text
from proxy.wire.items import is_message, is_output, type_of

_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
_WELL_SPELT = re.compile(r"[a-zA-Z0-9_-]+")
# How often a rule fires before it widens to items that may well be good, and that are worth something.
_SEVERAL = 3
_MANY = 8


def map_ids(history: History, real_by_shown: Mapping[str, str]) -> bool:
    def rename(item: Json) -> bool:
        item["id"] = real_by_shown.get(as_text(item.get("id"))) if is_reference(item) else None
        return bool(item["id"])

    if parent := real_by_shown.get(as_text(history.get("previous_response_id"))):
        history.set(("previous_response_id",), parent)
    return bool(history.edit_each(rename) or parent)


def forget_ids(history: History, targets: Iterable[int]) -> int:
    """Stop sending these items' ids. Reasoning is nothing without its id, and a hosted call needs one."""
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
        elif stands_without_id(item) or not (is_reference(item) or is_output(item) or is_the_models(item)):
            forgotten += _drop_id(history, position, item)
    return forgotten + hosted.quote(history, hosted_calls)


def forget_all_ids(history: History) -> int:
    return forget_ids(history, history.where(lambda item: is_reasoning(item) or stands_without_id(item)))


def _drop_id(history: History, position: int, item: Json) -> bool:
    if had_one := "id" in item:
        del item["id"]
        history.put(position, item)
    return had_one


def _all(*found: Iterable[int]) -> Targets:
    return dict.fromkeys(position for each in found for position in each)


def _loose_ids(history: History, hosted_too: bool = False) -> Sequence[int]:
    """The items whose `id` can go without stranding the reasoning before them."""
    return positions(
        position
        for position, (before, item) in enumerate(pairwise(_after_nothing(history)))
        if "id" in item and not is_reasoning(before)
        if stands_without_id(item) or (hosted_too and is_hosted_call(item))
    )


def _after_nothing(history: History) -> Iterator[Json]:
    yield {}
    yield from history


def _superseded_reasoning(history: History) -> set[int]:
    """Reasoning after which the model began anew in the same response, as it does behind an attempt that died."""
    found = set()
    thoughts = messages = actions = 0
    for position, item in history.backwards():
        if not is_the_models(item):
            thoughts = messages = actions = 0
        elif is_reasoning(item):
            found.update([position] if (thoughts and actions) or messages > 1 else [])
            thoughts += 1
        else:
            messages += type_of(item) == "message" or as_text(item.get("id")).startswith("msg_")
            actions += 1
    return found


def _is_bare(item: Json) -> bool:
    """Whether this is reasoning that only upstream's stored copy can fill."""
    return is_reasoning(item) and not item.get("encrypted_content")


def contexts(history: History) -> list[int]:
    """For each item, a hash of the other end of its link: what follows reasoning, and the reasoning before the rest."""
    found = [0] * len(history)
    leaders: list[int] = []
    leader_id = ""
    for position, item in enumerate(history):
        if is_reasoning(item):
            leaders.append(position)
            leader_id = as_text(item.get("id"))
            continue
        for leader in leaders if is_the_models(item) else ():
            found[leader] = hash((type_of(item), as_text(item.get("id"))))
        leaders.clear()
        found[position] = hash(leader_id)
        leader_id = "" if is_message(item, "user") else leader_id
    return found


def pick_dead_reasoning(match: Match) -> Targets:
    """A history can hold many dead attempts, and they say nothing against the rest of it."""
    history = match.history
    superseded = _superseded_reasoning(history) if is_reasoning(match.item) else set()
    if superseded.isdisjoint(match.named):
        return {}
    if match.firings >= _MANY:
        return _all(sorted(superseded))
    stands_out = not history.request.stored or any(item.get("encrypted_content") for item in history)
    alike = history.where(_is_bare) if match.firings and stands_out and _is_bare(match.item) else ()
    return _all(match.named, filter(superseded.__contains__, alike))


def pick_stranded_reasoning(match: Match) -> Targets:
    if not is_reasoning(match.item) or not match.firings:
        return _all(match.named if is_reasoning(match.item) else ())
    plain = _plainly_stranded_reasoning(match.history)
    return _all(plain if match.named[0] in plain else match.history.where(is_reasoning))


def _plainly_stranded_reasoning(history: History) -> Sequence[int]:
    found = []
    follower: Json = {}
    for position, item in history.backwards():
        if not is_reasoning(item):
            follower = item
        # The AI SDK sends a reference to reasoning and then a call with no id, and upstream takes that.
        elif "id" in item and (not is_the_models(follower) or ("id" not in follower and not is_reference(item))):
            found.append(position)
    return found[::-1]


def pick_unknown_reasoning(match: Match) -> Targets:
    if not is_reasoning(match.item):
        return {}
    history = match.history
    # Reasoning that carries its own content needs no stored copy, unless upstream has just asked for one.
    alike = history.where(_is_bare if _is_bare(match.item) else is_reasoning)
    knows_earlier_ones = alike[0] < match.named[0] and history.request.stored
    if match.firings < (_SEVERAL if knows_earlier_ones else 1):
        return _all(match.named)
    is_all_lost = len(alike) == len(history.where(is_reasoning))
    return _all(alike, _loose_ids(history) if is_all_lost else ())


def pick_whole_item(match: Match) -> Targets:
    if not match.item or is_reasoning(match.item) or is_reference(match.item):
        return {}
    return _all(match.named, _loose_ids(match.history, is_hosted_call(match.item)) if match.firings else ())


def pick_reference(match: Match) -> Targets:
    """This never widens: a reference that upstream has not disowned stands for something that was said."""
    return _all(match.named if is_reference(match.item) else ())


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
    """An item that cannot do without its id, and the id of the reasoning that it lacks."""
    history, reasoning_id = match.history, match.groups.get("reasoning")
    if not match.item or stands_without_id(match.item) or not reasoning_id:
        return {}
    is_hopeless = match.is_repeated or history.where(lambda item: item.get("id") == reasoning_id)
    is_one_of_many = is_hosted_call(match.item) and match.firings >= _SEVERAL - 1
    return {} if is_hopeless or is_one_of_many else {match.named[0]: reasoning_id}


def refer_to_reasoning(history: History, targets: Targets) -> int:
    lacking = [position for position in targets if history.at(position - 1).get("id") != targets[position]]
    for position in lacking:
        history.insert(position, {"type": "item_reference", "id": targets[position]})
    return len(lacking)


def pick_undecryptable(match: Match) -> Targets:
    everything = match.history.where(lambda item: type_of(item) == "reasoning")
    if not match.named:
        return {} if "function output" in match.error.words else _all(everything)
    return _all(everything if match.firings else match.named) if type_of(match.item) == "reasoning" else {}


def pick_unfit_reasoning(match: Match) -> Targets:
    """Reasoning in which upstream finds any fault that no other rule repairs. Nobody said it, so it can go."""
    if not is_reasoning(match.item):
        return {}
    field = (match.error.path or (match.groups.get("field", ""),))[0]

    def is_alike(item: Json) -> bool:
        is_same_type = is_reasoning(item) and type_of(item) == type_of(match.item)
        return is_same_type and bool(item.get(field)) == bool(match.item.get(field))

    return _all(match.history.where(is_alike) if match.firings else match.named)


def forget_malformed_ids(history: History, defect: Defect) -> int:
    prefixes = _ID_PREFIXES | {defect.kind.partition(" ")[0]: defect.id_prefix} if defect.id_prefix else {}

    def is_malformed(item: Json) -> bool:
        item_id = as_text(item.get("id"))
        is_misspelt = not _WELL_SPELT.fullmatch(item_id) and (not item_id or not (defect.limit or prefixes))
        is_foreign = not item_id.startswith(prefixes.get(type_of(item), ""))
        return "id" in item and (is_misspelt or is_foreign or len(item_id) > (defect.limit or len(item_id)))

    return forget_ids(history, history.where(is_malformed))


def pick_same_kind(match: Match) -> Targets:
    sort = kind_of(match.item), "id" in match.item
    return _all(
        match.history.where(lambda item: (kind_of(item), "id" in item) == sort) if match.firings else match.named
    )


def separate_twins(history: History, _: Defect) -> int:
    originals: dict[str, int] = {}
    copies: list[int] = []
    namesakes: list[int] = []
    for position, item in enumerate(history):
        item_id = as_text(item.get("id"))
        if item_id and originals.setdefault(item_id, position) != position:
            original = history.at(originals[item_id])
            is_copy = item == original or is_reference(item) or is_reference(original)
            if is_reference(original) and not is_reference(item):
                history.put(originals[item_id], item)  # the stored copy may be gone
            (copies if is_copy else namesakes).append(position)
    _drop_copied_outputs(history, {as_text(history.at(position).get("call_id")) for position in copies} - {""})
    for position in copies:
        history.drop(position)
    return len(copies) + forget_ids(history, namesakes)


def _drop_copied_outputs(history: History, keys: set[str]) -> None:
    """A call that was sent twice usually has its output twice as well."""
    seen = set()
    for position in history.where(lambda item: is_output(item) and answered_key(item) in keys):
        if (fingerprint := history.fingerprint(position)) in seen:
            history.drop(position)
        seen.add(fingerprint)


def pick_held_twin(match: Match) -> Targets:
    """The detail says whether upstream is known to hold the item, which only then may be dropped."""
    if len(match.named) != 1:
        return {}
    others = match.history.where(lambda item: "id" in item) if match.firings >= _SEVERAL else ()
    return dict.fromkeys(others, False) | {match.named[0]: match.history.request.chained}


def drop_held_twins(history: History, targets: Targets) -> int:
    held = [position for position, is_held in targets.items() if is_held]
    for position in held:
        history.drop(position)
    return len(held) + forget_ids(history, targets)
