"""Calls that upstream ran itself, and no longer takes back."""

import re
from collections.abc import Collection

from proxy.repair import pairs, wording
from proxy.repair.history import History
from proxy.repair.kinds import answered_key, is_hosted_call, is_reference, needs_stored_copy
from proxy.repair.match import Defect, Match, Targets, objects_at
from proxy.wire.codec import Json, as_object, as_text
from proxy.wire.items import is_output, type_of

_CONTAINER_ID = re.compile(r"cntr_[\w-]+")


def quote(history: History, calls: Collection[int]) -> int:
    keys = set()
    for position in calls:
        call = history.at(position)
        keys.add(as_text(call.get("call_id")))
        pairs.drop_reasoning_before(history, position, needs_stored_copy)
        history.put(position, wording.quoted_hosted_call(call))
        history.has_new_quotes = True
    if keys := keys - {""}:  # a hosted shell has its output in an item of its own
        pairs.quote_outputs(history, history.where(lambda item: is_output(item) and answered_key(item) in keys))
    return len(calls)


def pick_unfit_call(match: Match) -> Targets:
    """A call in which upstream finds any fault that no other rule repairs."""
    if not is_hosted_call(match.item):
        return {}
    kind = type_of(match.item)
    alike = match.history.where(lambda item: type_of(item) == kind and is_hosted_call(item))
    return dict.fromkeys(alike if match.firings else match.named)


def pick_expired_calls(match: Match) -> Targets:
    """The calls of the container that is named, or else of the oldest. If that was not enough, those of all."""
    containers = {position: name for position, item in enumerate(match.history) if (name := _container_of(item))}
    if not containers or match.firings:
        return dict.fromkeys(containers)
    named = set(_CONTAINER_ID.findall(match.error.text)) & set(containers.values())
    expired = named or {containers[min(containers)]}
    return dict.fromkeys(position for position, name in containers.items() if name in expired)


def _container_of(item: Json) -> str:
    if is_reference(item):
        return "unknown" if as_text(item.get("id")).startswith("ci_") else ""
    holder = as_object(item.get("environment")) or item
    return as_text(holder.get("container_id")) if is_hosted_call(item) else ""


def drop_container_citations(history: History, _: Defect) -> int:
    def drop(item: Json) -> bool:
        citing = [part for part in objects_at(item, "content") if any(map(_cites, objects_at(part, "annotations")))]
        for part in citing:
            part["annotations"] = [note for note in objects_at(part, "annotations") if not _cites(note)]
        return bool(citing)

    return history.edit_each(drop)


def _cites(annotation: Json) -> bool:
    return "container_id" in annotation
