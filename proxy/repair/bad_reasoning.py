"""Which reasoning is to go, once upstream has refused some of it. `links.forget_ids` then drops it.

Reasoning helps the model, so a rule picks what upstream has named, and widens only when upstream goes on to name more.
"""

import re
from collections.abc import Sequence
from itertools import takewhile

from proxy.repair import text
from proxy.repair.history import History
from proxy.repair.kinds import (
    is_reasoning,
    is_reference,
    is_the_models,
    needs_stored_copy,
)
from proxy.repair.links import loose_ids
from proxy.repair.match import MANY_FIRINGS, SEVERAL_FIRINGS, Match, Targets, targets_at
from proxy.wire.codec import Json, as_text
from proxy.wire.items import type_of

# How OpenAI names encrypted content that has no id: `gAAA...Zg==`.
_ABBREVIATED = re.compile(r"([\w+/=-]{3,32})\.\.\.([\w+/=-]{3,32})")
_COMPARED_CHARACTERS = 32


# Reasoning that upstream does not know, or that lacks the item that it led to.


def pick_dead_reasoning(match: Match) -> Targets:
    """Reasoning of an attempt that died, and that upstream never stored. It says nothing against the rest."""
    history = match.history
    if not is_reasoning(match.item):
        return {}
    superseded = _superseded_reasoning(history)
    if superseded.isdisjoint(match.named):
        return {}
    if match.firings >= MANY_FIRINGS:
        return targets_at(sorted(superseded))
    # A dead attempt never sent its encrypted content. That is a sign only where good reasoning would have some.
    good_reasoning_has_content = not history.request.stored or any(item.get("encrypted_content") for item in history)
    looks_dead = good_reasoning_has_content and needs_stored_copy(match.item)
    if match.firings and looks_dead:
        return targets_at(match.named, filter(superseded.__contains__, history.where(needs_stored_copy)))
    return targets_at(match.named)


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
        return targets_at(match.named)
    plain = _plainly_stranded_reasoning(match.history)
    return targets_at(plain if match.named[0] in plain else match.history.where(is_reasoning))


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
    if match.firings < (SEVERAL_FIRINGS if knows_earlier_ones else 1):
        return targets_at(match.named)
    is_all_lost = len(alike) == len(history.where(is_reasoning))
    return targets_at(alike, loose_ids(history) if is_all_lost else ())


# Reasoning that upstream cannot read.


def pick_undecryptable(match: Match) -> Targets:
    history = match.history
    everything = history.where(lambda item: type_of(item) == "reasoning")
    if match.named and type_of(match.item) != "reasoning":
        return {}
    if not match.named:
        return targets_at(_unnamed_suspects(match, everything))
    if not match.firings:
        return targets_at(match.named)
    # Encrypted content begins with its format and its time, so what two refused pieces share marks their like.
    pairs = zip(_opening(match.first_named), _opening(match.item), strict=False)
    shared = "".join(one for one, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return targets_at(position for position in everything if _opening(history.at(position)).startswith(shared))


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
    if not ends or match.firings >= SEVERAL_FIRINGS:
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

    return targets_at(match.history.where(is_alike) if match.firings else match.named)
