"""The `call_id` that pairs a call with its output, and the tool's name."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from proxy.repair import pairs, text
from proxy.repair.history import Fingerprint, History
from proxy.repair.kinds import answered_key
from proxy.repair.match import Defect
from proxy.wire.codec import Json, as_text
from proxy.wire.items import CALL_TYPES, is_client_call, is_output, type_of

NAMED_TYPES = ("function_call", "custom_tool_call")

_NO_NAME = "unnamed"
_LONGEST = 64
_LONGEST_NAME = 1024
_SHORTEST_HASHED = 20
_NOT_ALLOWED = re.compile(r"[^a-zA-Z0-9_-]")


def hash_long(history: History, defect: Defect) -> int:
    limit = min(defect.limit or _LONGEST, _LONGEST)
    if limit < _SHORTEST_HASHED:  # such short hashes could collide
        return 0
    return _hash(history, lambda call_id: len(call_id) > limit, limit)


def hash_misspelt(history: History, _: Defect) -> int:
    return _hash(history, _NOT_ALLOWED.search, _LONGEST)


def _hash(history: History, is_faulty: Callable[[str], object], limit: int) -> int:
    hashed = set()
    for position, item in enumerate(history):
        if is_faulty(call_id := as_text(item.get("call_id"))):
            hashed.add(new := _hashed(call_id)[:limit])
            history.put(position, item | {"call_id": new})
    return len(hashed)


def _hashed(seed: str) -> str:
    return "call_" + hashlib.sha256(seed.encode()).hexdigest()[:32]


def fill_empty(history: History, _: Defect | None = None) -> int:
    return _pair_anew(history, "", list(history.where(lambda item: _is_half(item) and not _key(item))))


def separate_reused(history: History, _: Defect | None = None) -> int:
    reused = _reused_keys(history)
    halves = defaultdict(list)
    for position, item in enumerate(history):
        if _is_half(item) and _key(item) in reused:
            halves[_key(item)].append(position)
    return sum(_pair_anew(history, key, found) for key, found in halves.items())


def _reused_keys(history: History) -> set[str]:
    calls: set[str] = set()
    outputs: set[str] = set()
    reused = set()
    for item in filter(_is_half, history):
        seen = outputs if is_output(item) else calls
        if _key(item) in seen:
            reused.add(_key(item))
        seen.add(_key(item))
    return reused - {""}


def _is_half(item: Json) -> bool:
    """Whether this is a call or an output of a type that pairs by `call_id`."""
    if type_of(item).startswith("mcp_approval"):
        return False
    return is_client_call(item) or (is_output(item) and item.get("execution") != "server")


def _key(item: Json) -> str:
    return answered_key(item) if is_output(item) else as_text(item.get("call_id"))


def _pair_anew(history: History, key: str, halves: list[int]) -> int:
    """Give each clear pair an id of its own. The first keeps the key, so the prefix is as it was before the reuse."""
    changed = 0
    for ordinal, (calls, all_outputs) in enumerate(_exchanges(history, halves)):
        outputs = _without_copies(history, all_outputs) if key and len(calls) <= 1 else all_outputs
        changed += len(all_outputs) - len(outputs)
        if not _is_clear_pair(history, calls, outputs):
            may_answer_a_held_call = bool(key) and not calls
            changed += pairs.quote_calls(history, calls)
            changed += pairs.quote_outputs(history, outputs[1:] if may_answer_a_held_call else outputs)
            continue
        changed += pairs.quote_outputs(history, outputs[1:])
        if ordinal or not key:
            call_id = _hashed(f"{history.request.previous_response_id} {key} {ordinal}")
            for position in calls + outputs[:1]:
                history.put(position, history.at(position) | {"call_id": call_id})
            if not outputs:
                pairs.answer(history, calls)
            changed += 1
    return changed


def _without_copies(history: History, outputs: list[int]) -> list[int]:
    """Drop each output that only repeats an earlier one, and return the rest."""
    originals: dict[Fingerprint, int] = {}
    for position in outputs:
        if originals.setdefault(history.fingerprint(position), position) != position:
            history.drop(position)
    return list(originals.values())


def _exchanges(history: History, halves: list[int]) -> Iterator[tuple[list[int], list[int]]]:
    """Each run of calls, with the run of outputs that follows it."""
    calls: list[int] = []
    outputs: list[int] = []
    for position in halves:
        if is_output(history.at(position)):
            outputs.append(position)
        elif outputs:
            yield calls, outputs
            calls = [position]
            outputs = []
        else:
            calls.append(position)
    if calls or outputs:
        yield calls, outputs


def _is_clear_pair(history: History, calls: list[int], outputs: list[int]) -> bool:
    """Whether there is one call, with no output or with one of the type that answers it."""
    if len(calls) != 1:
        return False
    expected = CALL_TYPES[type_of(history.at(calls[0]))].output_type
    return not outputs or type_of(history.at(outputs[0])) == expected


def fill_names(history: History) -> int:
    def fill(item: Json) -> bool:
        name = item.get("name")
        has_a_name = text.is_text(name) and bool(name)
        if has_a_name or type_of(item) not in NAMED_TYPES:
            return False
        item["name"] = _NO_NAME
        return True

    return history.edit_each(fill)


def rewrite_names(history: History, defect: Defect) -> int:
    limit = min(defect.limit or _LONGEST_NAME, _LONGEST_NAME)

    def rewrite(item: Json) -> bool:
        given = item.get("name")
        names_a_tool = type_of(item) in NAMED_TYPES or ("call_id" in item and text.is_text(given))
        name = text.head(given, limit + 1) if text.is_text(given) else ""
        is_valid = 0 < len(name) <= limit and not _NOT_ALLOWED.search(name)
        if is_valid or not names_a_tool:
            return False
        item["name"] = (_NOT_ALLOWED.sub("_", name) or _NO_NAME)[: min(limit, _LONGEST)]
        return True

    return history.edit_each(rewrite)
