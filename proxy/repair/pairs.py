"""Calls and their outputs: finding the unpaired ones, and repairing them."""

import re
from collections.abc import Sequence

from proxy.repair import text, wording
from proxy.repair.history import History, positions
from proxy.repair.kinds import answered_key, is_reasoning, is_reference, key_of
from proxy.repair.match import Defect, Match, Targets
from proxy.wire.codec import Json, as_text
from proxy.wire.items import CALL_TYPES, is_client_call, is_message, is_output, is_whole, tool_name, type_of

HIDES_CALLS = frozenset({"item_reference", "compaction", "compaction_summary"})

_HELD_UPSTREAM = -1
# Quoting a good output makes the model think that its call never ran, so a chained request is widened last of all.
_FIRINGS_BEFORE_DOUBTING_A_CHAIN = 8


def orphan_calls(history: History) -> Sequence[int]:
    """The unanswered calls that upstream is sure to refuse."""
    unanswered = _unanswered_calls(history)
    custom = any(type_of(history.at(position)) == "custom_tool_call" for position in unanswered)
    hosted_by_xai = _custom_calls_that_the_assistant_follows(history) if custom else ()
    return positions(position for position in unanswered if position not in hosted_by_xai)


def _unanswered_calls(history: History) -> Sequence[int]:
    answered = {"", *map(answered_key, history)}
    return history.where(lambda item: key_of(item) not in answered and is_client_call(item) and not item.get("async"))


def _custom_calls_that_the_assistant_follows(history: History) -> set[int]:
    followed, assistant_spoke_next = set(), False
    for position, item in history.backwards():
        if type_of(item) == "message" and item.get("role") in ("user", "assistant"):
            assistant_spoke_next = is_message(item, "assistant")
        elif assistant_spoke_next and type_of(item) == "custom_tool_call":
            followed.add(position)
    return followed


def orphan_outputs(history: History) -> Sequence[int]:
    """The outputs whose call is surely gone, and not merely out of sight."""
    orphans = [] if history.request.chained else _outputs_without_call(history)
    return orphans if orphans and HIDES_CALLS.isdisjoint(map(type_of, history)) else []


def _outputs_without_call(history: History) -> Sequence[int]:
    calls = {"", *(as_text(item.get("call_id")) for item in history if not is_output(item))}
    return history.where(lambda item: is_output(item) and as_text(item.get("call_id")) not in calls)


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
    kind = match.groups["kind"].lower().replace(" ", "_") + "_call"
    named = _pick_unanswered(match.history, kind if kind in CALL_TYPES else "function_call", [match.groups["id"]])
    return named | dict.fromkeys(_unanswered_calls(match.history) if named and match.firings else ())


def pick_unanswered_approvals(match: Match) -> Targets:
    return _pick_unanswered(match.history, "mcp_approval_request", re.findall(r"[\w-]+", match.groups["ids"]))


def _pick_unanswered(history: History, kind: str, keys: list[str]) -> Targets:
    wanted = set(keys)
    calls = {key_of(item): (at, type_of(item)) for at, item in history.backwards() if key_of(item) in wanted}
    outputs = {(answered_key(item), type_of(item)) for item in history if answered_key(item) in wanted}
    found = {key: calls.get(key, (_HELD_UPSTREAM, kind)) for key in keys}
    lacking = {key: at for key, (at, called) in found.items() if (key, CALL_TYPES[called].output_type) not in outputs}
    held = [{"type": kind, CALL_TYPES[kind].call_key: key} for key, at in lacking.items() if at == _HELD_UPSTREAM]
    return {position: held if position == _HELD_UPSTREAM else None for position in lacking.values()}


def answer_picked(history: History, targets: Targets) -> int:
    held = targets.get(_HELD_UPSTREAM, [])
    for call in held:
        history.make_list()
        history.insert(0, wording.failed_output(call, wording.INTERRUPTED))
    # A call that was cached in an earlier turn may have got its output since.
    answered = {(answered_key(item), type_of(item)) for item in history if is_output(item)}
    calls = ((position, history.at(position)) for position in targets if position != _HELD_UPSTREAM)
    unanswered = [at for at, call in calls if (key_of(call), CALL_TYPES[type_of(call)].output_type) not in answered]
    return len(held) + answer(history, unanswered)


def pick_stray_outputs(match: Match) -> Targets:
    history, key = match.history, match.groups.get("id")
    named = dict.fromkeys(history.where(lambda item: key and is_output(item) and answered_key(item) == key))
    if not named or match.firings < (_FIRINGS_BEFORE_DOUBTING_A_CHAIN if history.request.chained else 1):
        return named
    spared = _outputs_behind_references(history)
    return named | dict.fromkeys(position for position in _outputs_without_call(history) if position not in spared)


def _outputs_behind_references(history: History) -> set[int]:
    """Those whose call may be one of the references just before them."""
    behind, calls = set(), 0
    for position, item in enumerate(history):
        if is_reference(item) and not as_text(item.get("id")).startswith(("rs_", "msg_")):
            calls += 1
        elif is_message(item, "user"):
            calls = 0
        elif calls and is_output(item):
            behind.add(position)
    return behind


def quote_picked(history: History, targets: Targets) -> int:
    """An output that follows its call is left alone: its repair may be cached from a turn that lacked the call."""
    keys = {answered_key(history.at(position)) for position in targets}
    calls, strays = set(), []
    for position, item in enumerate(history):
        if key_of(item) in keys and type_of(item) in CALL_TYPES:
            calls.add((key_of(item), CALL_TYPES[type_of(item)].output_type))
        elif position in targets and (answered_key(item), type_of(item)) not in calls:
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


def quote_outputs(history: History, outputs: Sequence[int]) -> int:
    for position in outputs:
        history.put(position, wording.quoted_output(history.at(position)))
        history.has_new_quotes = True
    return len(outputs)


def quote_calls(history: History, calls: Sequence[int]) -> int:
    for position in calls:
        drop_reasoning_before(history, position)
        history.put(position, wording.quoted_call(history.at(position)))
        history.has_new_quotes = True
    return len(calls)


def drop_reasoning_before(history: History, position: int) -> None:
    """It led to an item that is about to become text, and would be stranded."""
    while is_reasoning(history.at(position := position - 1)):
        history.drop(position)


def tools_as_text(history: History, _: Defect | None = None) -> int:
    """Turn calls and outputs into messages, for servers that refuse them in a request that declares no tools."""
    if history.request.declares_tools:
        return 0
    keys = {key_of(item) for item in history if is_client_call(item)} - {""}
    quoted = quote_calls(history, history.where(is_client_call))
    # An output whose call upstream holds has to stay an output.
    quoted += quote_outputs(history, history.where(lambda item: is_output(item) and answered_key(item) in keys))
    return quoted + quote_outputs(history, orphan_outputs(history))


def empty_broken_arguments(history: History, _: Defect | None = None) -> int:
    def empty(item: Json) -> bool:
        is_broken = _has_broken_arguments(item)
        item["arguments"] = "{}"
        return is_broken

    return history.edit_each(empty)


def _has_broken_arguments(item: Json) -> bool:
    arguments = item.get("arguments")
    return type_of(item) == "function_call" and text.is_text(arguments) and not text.holds_json(arguments)
