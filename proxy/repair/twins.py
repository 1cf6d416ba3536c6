"""Two items with one id. The second is in the request too, or in what upstream holds of a chain."""

from proxy.repair.history import History
from proxy.repair.kinds import (
    answered_key,
    is_reference,
)
from proxy.repair.links import forget_ids
from proxy.repair.match import SEVERAL_FIRINGS, Defect, Match, Targets
from proxy.wire.codec import as_text
from proxy.wire.items import is_output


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
        says_the_same = item == original or is_reference(item) or is_reference(original)
        if says_the_same:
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
    others = match.history.where(lambda item: "id" in item) if match.firings >= SEVERAL_FIRINGS else ()
    return dict.fromkeys(others, False) | {match.named[0]: match.history.request.chained}


def drop_held_twins(history: History, targets: Targets) -> int:
    held = [position for position, is_held in targets.items() if is_held]
    for position in held:
        history.drop(position)
    return len(held) + forget_ids(history, targets)
