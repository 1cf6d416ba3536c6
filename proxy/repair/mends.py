"""What each row of `heals` does to a history. Each returns how many items or fields it changed."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from proxy.repair import pairs, wording
from proxy.repair.history import History, is_reasoning, stands_without_id
from proxy.wire.codec import Json, as_text, encode
from proxy.wire.items import CALL_TYPES, CONTROL_TOKEN_NAMES, has_broken_arguments, is_output, type_of

_MAX_CALL_ID = 64
_MAX_NAME = 64
_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")
_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
_CONTROL_TOKEN = re.compile(rf"<\|({CONTROL_TOKEN_NAMES}|startoftext|endoftext)\|>")


@dataclass(frozen=True)
class Case:
    """One firing of a rule."""

    history: History
    said: dict[str, str]
    """The named groups of the rule's pattern."""
    widened: bool
    remembered: list[Json] | None = None

    def named(self) -> list[Json]:
        """The items that the refusal points at, by position or by id."""
        if self.remembered:
            return self.remembered
        if position := self.said.get("position"):
            return self.history.items[int(position) : int(position) + 1]
        return self.history.where(lambda item: item.get("id") == self.said["id"])

    def named_or_all(self, could_have_it: Callable[[Json], object]) -> list[Json]:
        return self.named() + (self.history.where(could_have_it) if self.widened else [])


def answer_call(case: Case) -> int:
    kind = case.said["kind"].lower().replace(" ", "_") + "_call"
    return _answer(case.history, kind if kind in CALL_TYPES else "function_call", case.said["id"])


def decline_approvals(case: Case) -> int:
    return sum(_answer(case.history, "mcp_approval_request", key) for key in re.findall(r"[\w-]+", case.said["ids"]))


def _answer(history: History, kind: str, key: str) -> int:
    calls = history.where(lambda item: type_of(item) in CALL_TYPES and pairs.key_of(item) == key)
    call_type = CALL_TYPES[type_of(calls[0]) if calls else kind]
    if history.where(lambda item: type_of(item) == call_type.output_type and pairs.answered_key(item) == key):
        return 0
    if calls:
        return pairs.answer(history, calls[:1])
    history.items = [
        wording.failed_output({"type": kind, call_type.call_key: key}, wording.INTERRUPTED),
        *history.items,
    ]
    return 1


def quote_output(case: Case) -> int:
    outputs = case.history.where(lambda item: is_output(item) and pairs.answered_key(item) == case.said["id"])
    return pairs.quote_outputs(case.history, outputs)


def drop_stranded_reasoning(case: Case) -> int:
    return case.history.drop_reasoning(list(filter(is_reasoning, case.named_or_all(is_reasoning))))


def forget_id(case: Case) -> int:
    return case.history.forget_ids(case.named() + (case.history.loose_ids() if case.widened else []))


def forget_unknown_item(case: Case) -> int:
    references = [item for item in case.named() if type_of(item) == "item_reference" and not is_reasoning(item)]
    if references and not case.remembered:
        return case.history.drop(list(filter(case.history.is_followed_up, references)))
    dropped = case.history.drop(list(filter(case.history.is_followed_up, references)))
    # Reasoning that carries its own content needs no stored copy, unless upstream has just asked for one.
    even_encrypted = any(item.get("encrypted_content") for item in case.named())
    targets = case.named_or_all(
        lambda item: is_reasoning(item) and (even_encrypted or not item.get("encrypted_content"))
    )
    return dropped + case.history.forget_ids(targets + (case.history.loose_ids() if case.widened else []))


def drop_undecryptable_reasoning(case: Case) -> int:
    def is_whole_reasoning(item: Json) -> bool:
        return type_of(item) == "reasoning"

    targets = case.named_or_all(is_whole_reasoning) if case.named() else case.history.items
    return case.history.drop_reasoning(list(filter(is_whole_reasoning, targets)))


def separate_twins(case: Case) -> int:
    history, named = case.history, case.named()
    if len(named) == 1:
        return history.drop(named) if history.chained else history.forget_ids(named)
    originals: dict[str, Json] = {}
    copies: list[Json] = []
    namesakes: list[Json] = []
    for item in history.where(lambda item: as_text(item.get("id"))) if case.widened else named:
        original = originals.setdefault(item["id"], item)
        if item is not original:
            is_copy = item == original or "item_reference" in (type_of(item), type_of(original))
            (copies if is_copy else namesakes).append(item)
    history.drop(_copied_outputs(history, copies))
    return history.drop(copies) + history.forget_ids(namesakes)


def _copied_outputs(history: History, copied_calls: list[Json]) -> list[Json]:
    """A call that was sent twice usually has its output twice as well."""
    keys = {as_text(call.get("call_id")) for call in copied_calls} - {""}
    alike: defaultdict[bytes, list[Json]] = defaultdict(list)
    for output in history.where(lambda item: is_output(item) and pairs.answered_key(item) in keys):
        alike[encode(output)].append(output)
    return [copy for outputs in alike.values() for copy in outputs[1:]]


def hash_call_id(case: Case) -> int:
    too_long = case.named_or_all(lambda item: len(as_text(item.get("call_id"))) > _MAX_CALL_ID)
    hashed = {item["call_id"] for item in too_long if len(as_text(item.get("call_id"))) > len(_hashed(""))}
    for item in case.history.where(lambda item: as_text(item.get("call_id")) in hashed):
        item["call_id"] = _hashed(item["call_id"])
    return len(hashed)


def _hashed(call_id: str) -> str:
    return "call_" + hashlib.sha256(call_id.encode()).hexdigest()[:32]


def forget_foreign_id(case: Case) -> int:
    prefixes = _ID_PREFIXES | {type_of(item): case.said["prefix"] for item in case.named() if case.said["prefix"]}

    def is_foreign(item: Json) -> bool:
        item_id = as_text(item.get("id"))
        fits = item_id.startswith(prefixes.get(type_of(item), "")) and len(item_id) <= _MAX_CALL_ID
        return bool(item_id) and not fits and (stands_without_id(item) or is_reasoning(item))

    return case.history.forget_ids(case.named_or_all(is_foreign))


def rewrite_name(case: Case) -> int:
    changed = 0
    for item in case.named_or_all(lambda item: "call_id" in item):
        name = item.get("name")
        if isinstance(name, str) and (not name or _NOT_IN_NAMES.search(name)):
            item["name"] = _NOT_IN_NAMES.sub("_", name)[:_MAX_NAME] or "unnamed"
            changed += 1
    return changed


def drop_parameter(case: Case) -> int:
    name = (case.said["name"] or case.said["subject"]).lower()
    present = name in case.history.fields
    case.history.fields.pop(name, None)
    return int(present)


def escape_control_tokens(case: Case) -> int:
    escaped = 0
    fields = case.history.fields
    unvisited: list[tuple[Any, Any]] = [(fields, name) for name in ("input", "instructions", "tools") if name in fields]
    while unvisited:
        holder, key = unvisited.pop()
        value = holder[key]
        if isinstance(value, str):
            holder[key], count = _CONTROL_TOKEN.subn(r"<¦\1¦>", value)
            escaped += count
        elif isinstance(value, dict | list):
            unvisited += [(value, inner) for inner in (value if isinstance(value, dict) else range(len(value)))]
    return escaped


def empty_broken_arguments(case: Case) -> int:
    broken = case.history.where(has_broken_arguments)
    for call in broken:
        call["arguments"] = "{}"
    return len(broken)


def turn_tools_into_text(case: Case) -> int:
    return pairs.tools_as_text(case.history)
