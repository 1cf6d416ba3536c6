"""Calls and their outputs: finding the unpaired ones, and repairing them."""

import re
from collections.abc import Callable, Sequence

from proxy.repair import text, wording
from proxy.repair.history import History, positions
from proxy.repair.kinds import answered_key, is_reasoning, is_reference, key_of, needs_stored_copy
from proxy.repair.match import Defect, Match, Targets
from proxy.wire.codec import Json, as_text
from proxy.wire.items import CALL_TYPES, is_client_call, is_message, is_output, is_whole, tool_name, type_of

HIDES_CALLS = frozenset({"item_reference", "compaction", "compaction_summary"})
"""The types of item behind which upstream may hold a call that is not in `input`."""

_HELD_UPSTREAM = -1
"""Stands in place of a position, for calls that are in the chain and not in this request."""
# Quoting a good output makes the model think that its call never ran, so a chained request is widened last of all.
_FIRINGS_BEFORE_DOUBTING_A_CHAIN = 8


# Calls without an output.


def orphan_calls(history: History) -> Sequence[int]:
    """The unanswered calls that upstream is sure to refuse."""
    unanswered = _unanswered_calls(history)
    if not any(type_of(history.at(position)) == "custom_tool_call" for position in unanswered):
        return unanswered
    hosted = _calls_that_xai_ran(history)
    return positions(position for position in unanswered if position not in hosted)


def _unanswered_calls(history: History) -> Sequence[int]:
    answered = {"", *map(answered_key, history)}
    return history.where(lambda item: _needs_output(item) and key_of(item) not in answered)


def _needs_output(item: Json) -> bool:
    return is_client_call(item) and not item.get("async")


def _calls_that_xai_ran(history: History) -> set[int]:
    """xAI shows a hosted call as a custom call with no output, after which the assistant speaks."""
    found = set()
    next_speaker = ""
    for position, item in history.backwards():
        if is_message(item, "user") or is_message(item, "assistant"):
            next_speaker = item["role"]
        elif next_speaker == "assistant" and type_of(item) == "custom_tool_call":
            found.add(position)
    return found


def answer(history: History, calls: Sequence[int]) -> int:
    for position in calls:
        call = history.at(position)
        history.answered_tools.append(tool_name(call))
        is_cut = not is_whole(call) or _has_broken_arguments(call)
        if is_cut and type_of(call) == "function_call":
            history.put(position, call | {"arguments": "{}"})
            history.repairs["cut_arguments"] += 1
        history.insert(position + 1, wording.failed_output(call, wording.CUT_OFF if is_cut else wording.INTERRUPTED))
    return len(calls)


def pick_unanswered_call(match: Match) -> Targets:
    stated_type = match.groups["kind"].lower().replace(" ", "_") + "_call"
    call_type = stated_type if stated_type in CALL_TYPES else "function_call"
    named = _pick_unanswered(match.history, call_type, [match.groups["id"]])
    if named and match.firings:
        return named | dict.fromkeys(_unanswered_calls(match.history))
    return named


def pick_unanswered_approvals(match: Match) -> Targets:
    return _pick_unanswered(match.history, "mcp_approval_request", re.findall(r"[\w-]+", match.groups["ids"]))


def _pick_unanswered(history: History, stated_type: str, keys: list[str]) -> Targets:
    """The detail at `_HELD_UPSTREAM` is a stand-in for each call that is not in the request."""
    wanted = set(keys)
    in_sight = {key_of(item): position for position, item in history.backwards() if key_of(item) in wanted}
    answered = _answered(history)
    targets: Targets = {}
    for key in dict.fromkeys(keys):
        stand_in = {"type": stated_type, CALL_TYPES[stated_type].call_key: key}
        call = history.at(in_sight[key]) if key in in_sight else stand_in
        if _awaited_output(call) in answered:
            continue
        if key in in_sight:
            targets[in_sight[key]] = None
        elif history.request.has_unseen_history or not HIDES_CALLS.isdisjoint(map(type_of, history)):
            targets.setdefault(_HELD_UPSTREAM, []).append(stand_in)
    return targets


def answer_picked(history: History, targets: Targets) -> int:
    held = targets.get(_HELD_UPSTREAM, [])
    for call in held:
        history.make_list()
        history.insert(0, wording.failed_output(call, wording.INTERRUPTED))
    # A call that was cached in an earlier turn may have got its output since.
    answered = _answered(history)
    in_sight = [position for position in targets if position != _HELD_UPSTREAM]
    unanswered = [position for position in in_sight if _awaited_output(history.at(position)) not in answered]
    return len(held) + answer(history, unanswered)


def _answered(history: History) -> set[tuple[str, str]]:
    """The key and the type of each output."""
    return {(answered_key(item), type_of(item)) for item in history if is_output(item)}


def _awaited_output(call: Json) -> tuple[str, str]:
    return key_of(call), CALL_TYPES[type_of(call)].output_type


# Outputs without a call.


def orphan_outputs(history: History) -> Sequence[int]:
    """The outputs whose call is surely gone, and not merely out of sight."""
    if history.request.chained:
        return []
    orphans = _outputs_without_call(history)
    return orphans if orphans and HIDES_CALLS.isdisjoint(map(type_of, history)) else []


def _outputs_without_call(history: History) -> Sequence[int]:
    calls = {"", *(as_text(item.get("call_id")) for item in history if not is_output(item))}
    return history.where(lambda item: is_output(item) and as_text(item.get("call_id")) not in calls)


def pick_stray_outputs(match: Match) -> Targets:
    history = match.history
    key = match.groups.get("id")
    if not key:
        return {}
    named = dict.fromkeys(history.where(lambda item: is_output(item) and answered_key(item) == key))
    firings_before_widening = _FIRINGS_BEFORE_DOUBTING_A_CHAIN if history.request.chained else 1
    if not named or match.firings < firings_before_widening:
        return named
    spared = _outputs_behind_references(history)
    return named | dict.fromkeys(position for position in _outputs_without_call(history) if position not in spared)


def _outputs_behind_references(history: History) -> set[int]:
    """The outputs whose call may be one of the references since the user last spoke."""
    found = set()
    may_follow_its_call = False
    for position, item in enumerate(history):
        if is_reference(item) and not as_text(item.get("id")).startswith(("rs_", "msg_")):
            may_follow_its_call = True
        elif is_message(item, "user"):
            may_follow_its_call = False
        elif may_follow_its_call and is_output(item):
            found.add(position)
    return found


def quote_picked(history: History, targets: Targets) -> int:
    """An output that follows its call is left alone: its repair may be cached from a turn that lacked the call."""
    keys = {answered_key(history.at(position)) for position in targets}
    awaited = set()
    strays = []
    for position, item in enumerate(history):
        if type_of(item) in CALL_TYPES and key_of(item) in keys:
            awaited.add(_awaited_output(item))
        elif position in targets and (answered_key(item), type_of(item)) not in awaited:
            strays.append(position)
    return quote_orphans(history, strays)


def quote_orphans(history: History, outputs: Sequence[int]) -> int:
    """An output that the proxy itself added says nothing once its call is gone, so it is only taken out."""
    for position in outputs:
        if wording.is_failed_output(history.at(position)):
            history.drop(position)
        else:
            quote_outputs(history, [position])
    return len(outputs)


# Pairs as text.


def quote_outputs(history: History, outputs: Sequence[int]) -> int:
    for position in outputs:
        history.put(position, wording.quoted_output(history.at(position)))
        history.has_new_quotes = True
    return len(outputs)


def quote_calls(history: History, calls: Sequence[int]) -> int:
    for position in calls:
        drop_reasoning_before(history, position, needs_stored_copy)
        history.put(position, wording.quoted_call(history.at(position)))
        history.has_new_quotes = True
    return len(calls)


def drop_reasoning_before(history: History, position: int, is_chosen: Callable[[Json], bool]) -> None:
    """Drops the reasoning that led to an item which is about to become text.

    A server that stores reasoning refuses it without the item that it led to. Others take it, so reasoning that
    carries its own content can stay until upstream objects.
    """
    for before in reversed(range(position)):
        item = history.at(before)
        if not is_reasoning(item):
            return
        if is_chosen(item):
            history.drop(before)


def tools_as_text(history: History, _: Defect | None = None) -> int:
    """Turn calls and outputs into messages, for servers that refuse them in a request that declares no tools."""
    if history.request.declares_tools:
        return 0
    keys = {key_of(item) for item in history if is_client_call(item)} - {""}
    quoted = quote_calls(history, history.where(is_client_call))
    # An output whose call upstream holds has to stay an output.
    quoted += quote_outputs(history, history.where(lambda item: is_output(item) and answered_key(item) in keys))
    return quoted + quote_outputs(history, orphan_outputs(history))


# Arguments.


def empty_broken_arguments(history: History, _: Defect | None = None) -> int:
    broken = history.where(_has_broken_arguments)
    for position in broken:
        history.put(position, history.at(position) | {"arguments": "{}"})
    return len(broken)


def _has_broken_arguments(item: Json) -> bool:
    arguments = item.get("arguments")
    return type_of(item) == "function_call" and text.is_text(arguments) and not text.holds_json(arguments)
