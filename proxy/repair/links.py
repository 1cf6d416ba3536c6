"""Item ids, and the link that upstream checks between reasoning and the item that it led to.

Most of this damage cannot be seen in the request. So the item that upstream names is repaired first, and the rule
widens only when upstream goes on to name others.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import count, takewhile

from proxy.repair import hosted, text
from proxy.repair.history import History, positions
from proxy.repair.kinds import (
    answered_key,
    is_hosted_call,
    is_keyed_call,
    is_reasoning,
    is_reference,
    is_the_models,
    needs_stored_copy,
    stands_without_id,
)
from proxy.repair.match import Defect, Match, Targets, kind_of
from proxy.wire.codec import Json, as_text
from proxy.wire.items import is_message, is_output, type_of

_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
_WELL_SPELT = re.compile(r"[a-zA-Z0-9_-]+")
# How OpenAI names encrypted content that has no id: `gAAA...Zg==`.
_ABBREVIATED = re.compile(r"([\w+/=-]{3,32})\.\.\.([\w+/=-]{3,32})")
_COMPARED_CHARACTERS = 32
# How often a rule fires before it widens to items that may well be good, and that are worth something.
_SEVERAL = 3
_MANY = 8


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


def _targets(*found: Iterable[int]) -> Targets:
    return dict.fromkeys(position for each in found for position in each)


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


def _loose_ids(history: History, *, hosted_too: bool = False) -> Sequence[int]:
    """The items whose `id` can go without stranding the reasoning before them."""

    def can_lose_id(item: Json) -> bool:
        return stands_without_id(item) or (hosted_too and is_hosted_call(item))

    having_ids = history.where(lambda item: "id" in item and can_lose_id(item))
    return positions(position for position in having_ids if not is_reasoning(history.at(position - 1)))


# Reasoning that upstream does not know, or that lacks the item that it led to.


def pick_dead_reasoning(match: Match) -> Targets:
    """Reasoning of an attempt that died, and that upstream never stored. It says nothing against the rest."""
    history = match.history
    if not is_reasoning(match.item):
        return {}
    superseded = _superseded_reasoning(history)
    if superseded.isdisjoint(match.named):
        return {}
    if match.firings >= _MANY:
        return _targets(sorted(superseded))
    # A dead attempt never sent its encrypted content. That is a sign only where good reasoning would have some.
    good_reasoning_has_content = not history.request.stored or any(item.get("encrypted_content") for item in history)
    if match.firings and good_reasoning_has_content and needs_stored_copy(match.item):
        return _targets(match.named, filter(superseded.__contains__, history.where(needs_stored_copy)))
    return _targets(match.named)


def _superseded_reasoning(history: History) -> set[int]:
    """Reasoning after which the model began anew in the same response, as it does behind an attempt that died."""
    found = set()
    # What follows the item within its response.
    thoughts = messages = actions = 0
    for position, item in history.backwards():
        if not is_the_models(item):
            thoughts = messages = actions = 0
        elif is_reasoning(item):
            began_anew = (thoughts and actions) or messages > 1
            if began_anew:
                found.add(position)
            thoughts += 1
        else:
            messages += type_of(item) == "message" or as_text(item.get("id")).startswith("msg_")
            actions += 1
    return found


def pick_stranded_reasoning(match: Match) -> Targets:
    if not is_reasoning(match.item):
        return {}
    if not match.firings:
        return _targets(match.named)
    plain = _plainly_stranded_reasoning(match.history)
    return _targets(plain if match.named[0] in plain else match.history.where(is_reasoning))


def _plainly_stranded_reasoning(history: History) -> Sequence[int]:
    found = []
    follower: Json = {}
    for position, item in history.backwards():
        if not is_reasoning(item):
            follower = item
            continue
        # The AI SDK sends a reference to reasoning and then a call with no id, and upstream takes that.
        is_led_to = is_the_models(follower) and ("id" in follower or is_reference(item))
        if "id" in item and not is_led_to:
            found.append(position)
    return found[::-1]


def pick_unknown_reasoning(match: Match) -> Targets:
    if not is_reasoning(match.item):
        return {}
    history = match.history
    # Reasoning that carries its own content needs no stored copy, unless upstream has just asked for one.
    alike = history.where(needs_stored_copy if needs_stored_copy(match.item) else is_reasoning)
    knows_earlier_ones = alike[0] < match.named[0] and history.request.stored
    if match.firings < (_SEVERAL if knows_earlier_ones else 1):
        return _targets(match.named)
    is_all_lost = len(alike) == len(history.where(is_reasoning))
    return _targets(alike, _loose_ids(history) if is_all_lost else ())


# Reasoning that upstream cannot read.


def pick_undecryptable(match: Match) -> Targets:
    history = match.history
    everything = history.where(lambda item: type_of(item) == "reasoning")
    if match.named and type_of(match.item) != "reasoning":
        return {}
    if not match.named:
        return _targets(_unnamed_suspects(match, everything))
    if not match.firings:
        return _targets(match.named)
    # Encrypted content begins with its format and its time, so what two refused pieces share marks their like.
    pairs = zip(_opening(match.first_named), _opening(match.item), strict=False)
    shared = "".join(one for one, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return _targets(position for position in everything if _opening(history.at(position)).startswith(shared))


def _opening(reasoning: Json) -> str:
    content = reasoning.get("encrypted_content")
    return text.head(content, _COMPARED_CHARACTERS) if text.is_text(content) else ""


def _unnamed_suspects(match: Match, reasoning: Sequence[int]) -> Sequence[int]:
    item_id = match.groups.get("id", "")
    if "function output" in match.error.words or item_id.startswith("cmp_"):
        return []
    if item_id.startswith("rs_"):  # it may have read the id out of a piece that was sent without
        return [position for position in reasoning if not match.history.at(position).get("id")]
    return _abbreviated(match, reasoning) or reasoning


def _abbreviated(match: Match, reasoning: Sequence[int]) -> list[int]:
    """The pieces whose first and last characters the error quotes. After several errors, all are suspects."""
    ends = _ABBREVIATED.search(match.error.text)
    if not ends or match.firings >= _SEVERAL:
        return []
    contents = ((position, as_text(match.history.at(position).get("encrypted_content"))) for position in reasoning)
    return [position for position, content in contents if content.startswith(ends[1]) and content.endswith(ends[2])]


def pick_unfit_reasoning(match: Match) -> Targets:
    """Reasoning in which upstream finds any fault that no other rule repairs. Nobody said it, so it can go."""
    if not is_reasoning(match.item):
        return {}
    field = match.error.path[0] if match.error.path else match.groups.get("field", "")

    def is_alike(item: Json) -> bool:
        is_same_type = is_reasoning(item) and type_of(item) == type_of(match.item)
        return is_same_type and bool(item.get(field)) == bool(match.item.get(field))

    return _targets(match.history.where(is_alike) if match.firings else match.named)


# Other items that upstream does not know, or that lack their reasoning.


def pick_whole_item(match: Match) -> Targets:
    if not match.item or is_reasoning(match.item) or is_reference(match.item):
        return {}
    if not match.firings:
        return _targets(match.named)
    return _targets(match.named, _loose_ids(match.history, hosted_too=is_hosted_call(match.item)))


def pick_reference(match: Match) -> Targets:
    """This never widens: a reference that upstream has not disowned stands for something that was said."""
    return _targets(match.named) if is_reference(match.item) else {}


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
    if not match.item or stands_without_id(match.item) or not reasoning_id:
        return {}
    has_not_helped = match.is_repeated or match.history.where(lambda item: item.get("id") == reasoning_id)
    is_one_of_many = is_hosted_call(match.item) and match.firings >= _SEVERAL - 1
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

    return _targets(match.history.where(is_alike) if match.firings else match.named)


# Two items with one id.


def separate_twins(history: History, _: Defect) -> int:
    """A mere copy is dropped. A namesake, which says something else, only loses its id."""
    originals: dict[str, int] = {}
    copies: list[int] = []
    namesakes: list[int] = []
    for position, item in enumerate(history):
        item_id = as_text(item.get("id"))
        if not item_id or originals.setdefault(item_id, position) == position:
            continue
        original = history.at(originals[item_id])
        if is_reference(original) and not is_reference(item):
            history.put(originals[item_id], item)  # the stored copy may be gone
        if item == original or is_reference(item) or is_reference(original):
            copies.append(position)
        else:
            namesakes.append(position)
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
    """The twin is not in the request. The detail says whether upstream is known to hold it: only then can it go."""
    if len(match.named) != 1:
        return {}
    others = match.history.where(lambda item: "id" in item) if match.firings >= _SEVERAL else ()
    return dict.fromkeys(others, False) | {match.named[0]: match.history.request.chained}


def drop_held_twins(history: History, targets: Targets) -> int:
    held = [position for position, is_held in targets.items() if is_held]
    for position in held:
        history.drop(position)
    return len(held) + forget_ids(history, targets)
