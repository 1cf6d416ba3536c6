"""The `call_id` that pairs a call with its output, and the tool's name."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator

from proxy.repair import pairs, text
from proxy.repair.history import History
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
    return _hash(history, re.compile(rf"(?s)\A.{{{limit + 1}}}"), limit) if limit >= _SHORTEST_HASHED else 0


def hash_misspelt(history: History, _: Defect) -> int:
    return _hash(history, _NOT_ALLOWED, _LONGEST)


def _hash(history: History, fault: re.Pattern[str], limit: int) -> int:
    hashed = set()
    for position, item in enumerate(history):
        if fault.search(call_id := as_text(item.get("call_id"))):
            hashed.add(new := _hashed(call_id)[:limit])
            history.put(position, item | {"call_id": new})
    return len(hashed)


def _hashed(seed: str) -> str:
    return "call_" + hashlib.sha256(seed.encode()).hexdigest()[:32]


def fill_empty(history: History, _: Defect | None = None) -> int:
    return _pair_anew(history, "", list(history.where(lambda item: _is_half(item) and not _key(item))))


def separate_reused(history: History, _: Defect | None = None) -> int:
    calls: set[str] = set()
    outputs: set[str] = set()
    reused = set()
    for item in filter(_is_half, history):
        seen, key = outputs if is_output(item) else calls, _key(item)
        reused.update([key] if key and key in seen else [])
        seen.add(key)
    del calls, outputs
    halves = defaultdict(list)
    for position, item in enumerate(history):
        if _is_half(item) and _key(item) in reused:
            halves[_key(item)].append(position)
    return sum(_pair_anew(history, key, found) for key, found in halves.items())


def _is_half(item: Json) -> bool:
    """Whether this is a call or an output of a type that pairs by `call_id`."""
    is_clients = is_client_call(item) or (is_output(item) and item.get("execution") != "server")
    return is_clients and not type_of(item).startswith("mcp_approval")


def _key(item: Json) -> str:
    return answered_key(item) if is_output(item) else as_text(item.get("call_id"))


def _pair_anew(history: History, key: str, halves: list[int]) -> int:
    """Give each clear pair an id of its own. The first keeps the key, so the prefix is as it was before the reuse."""
    changed = 0
    request = history.request
    for ordinal, (calls, outputs) in enumerate(_exchanges(history, halves)):
        if len(calls) <= 1 and key:
            distinct = {history.fingerprint(position): position for position in reversed(outputs)}
            for position in set(outputs) - set(distinct.values()):
                history.drop(position)
                changed += 1
            outputs = sorted(distinct.values())
        if len(calls) > 1 or not _fit(history, calls, outputs):
            kept = 1 if key and not calls else 0  # its call may be out of sight
            changed += pairs.quote_calls(history, calls) + pairs.quote_outputs(history, outputs[kept:])
            continue
        changed += pairs.quote_outputs(history, outputs[1:])
        if ordinal or not key:
            call_id = _hashed(f"{request.previous_response_id} {key} {ordinal}")
            for position in calls + outputs[:1]:
                history.put(position, history.at(position) | {"call_id": call_id})
            pairs.answer(history, [] if outputs else calls)
            changed += 1
    return changed


def _exchanges(history: History, halves: list[int]) -> Iterator[tuple[list[int], list[int]]]:
    """Each run of calls, with the run of outputs that follows it."""
    calls: list[int] = []
    outputs: list[int] = []
    for position in halves:
        if is_output(history.at(position)):
            outputs.append(position)
        elif outputs:
            yield calls, outputs
            calls, outputs = [position], []
        else:
            calls.append(position)
    if calls or outputs:
        yield calls, outputs


def _fit(history: History, calls: list[int], outputs: list[int]) -> bool:
    expected = [CALL_TYPES[type_of(history.at(position))].output_type for position in calls]
    return bool(calls) and all([type_of(history.at(position))] == expected for position in outputs[:1])


def fill_names(history: History) -> int:
    def fill(item: Json) -> bool:
        name, item["name"] = item.get("name"), _NO_NAME
        return type_of(item) in NAMED_TYPES and not (text.is_text(name) and name)

    return history.edit_each(fill)


def rewrite_names(history: History, defect: Defect) -> int:
    limit = min(defect.limit or _LONGEST_NAME, _LONGEST_NAME)

    def rewrite(item: Json) -> bool:
        given = item.get("name")
        name = text.head(given, limit + 1) if text.is_text(given) else ""
        has_one = type_of(item) in NAMED_TYPES or ("call_id" in item and text.is_text(given))
        item["name"] = (_NOT_ALLOWED.sub("_", name) or _NO_NAME)[: min(limit, _LONGEST)]
        return has_one and (not name or len(name) > limit or _NOT_ALLOWED.search(name) is not None)

    return history.edit_each(rewrite)
