"""The items of one attempt, in order, and which of them an event belongs to."""

from collections import defaultdict, deque
from collections.abc import Container

from msgspec.structs import replace

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import FOREIGN_LEAK, REUSED_CALL_ID, Call, Hosted, Item, Reasoning
from proxy.guard.policy import Policy
from proxy.wire import events
from proxy.wire.codec import Json, as_text
from proxy.wire.events import Event
from proxy.wire.items import arguments_of, is_client_call, is_emptied, type_of

# For gateways that send a delta before its item.
_TYPE_BY_EVENT = {
    "function_call_arguments": "function_call",
    "custom_tool_call_input": "custom_tool_call",
    "apply_patch_call_operation_diff": "apply_patch_call",
    "content_part": "message",
    "output_text": "message",
    "refusal": "message",
    "reasoning_text": "reasoning",
    "reasoning_summary_part": "reasoning",
    "reasoning_summary_text": "reasoning",
}
_KINDS: dict[str, type[Item]] = {"message": AssistantMessage, "reasoning": Reasoning}


class OutputItems:
    def __init__(self, policy: Policy, released: Container[Item]) -> None:
        self.items: list[Item] = []
        self.calls: list[Call] = []
        self.listed: list[Item | None] = []
        """The item for each entry of the final `output`."""
        self._policy = policy
        self._scanned = policy.scans(policy.request.model)
        self._released = released
        self._just_done: list[Call] = []
        self._by_call_id: dict[str, Call] = {}
        self._by_key: dict[int | str, Item] = {}

    @property
    def last(self) -> Item | None:
        return self.items[-1] if self.items else None

    @property
    def has_effects(self) -> bool:
        """Whether generating the response again could do something again."""
        return self._policy.has_effects or any(isinstance(item, Hosted) and item.may_have_acted for item in self.items)

    @property
    def messages(self) -> list[AssistantMessage]:
        return [item for item in self.items if isinstance(item, AssistantMessage)]

    @property
    def with_foreign_leaks(self) -> list[AssistantMessage]:
        return [message for message in self.messages if message.fault is FOREIGN_LEAK]

    @property
    def says_nothing(self) -> bool:
        """Whether it has neither text nor a call."""
        return not self.calls and all(message.blank for message in self.messages)

    @property
    def repeated_calls(self) -> int:
        return sum(isinstance(item, Call) and item.is_omitted for item in self.items)

    @property
    def leaked_tools(self) -> list[str]:
        return [name for message in self.messages for name in message.leaked_tools]

    def note_model(self, model: str) -> None:
        """A deployment's name can hide the model, so the one that upstream reports counts too."""
        self._scanned = self._scanned or self._policy.scans(model)

    def item_of(self, event: Event) -> Item | None:
        # `output_index` comes first, as some gateways change `item_id` on every event.
        if event.item is None and (item := self._by_key.get(event.output_index)):  # type: ignore[arg-type]
            return item
        body = event.item or {}
        ids = [key for key in (as_text(body.get("id")), event.item_id, as_text(body.get("call_id"))) if key]
        keys: list[int | str] = [*ids] if event.output_index is None else [event.output_index]
        item = next((self._by_key[key] for key in keys if key in self._by_key), None)
        if item and not (event.type == events.ITEM_ADDED and _is_another(item, body)):
            return item
        implied_type = _TYPE_BY_EVENT.get(event.type.removeprefix("response.").partition(".")[0])
        if not keys and event.type != events.ITEM_ADDED:
            return self.last if implied_type or body else None
        item = self._add(body or {"type": implied_type} | ({"role": "assistant"} if implied_type == "message" else {}))
        self._by_key |= dict.fromkeys([*keys, *ids], item)
        return item

    def note_done(self, call: Call) -> None:
        """Of two finished calls with one id, a copy is left out. If they differ, their outputs could not be paired."""
        self._just_done.append(call)
        call_id = as_text(call.body.get("call_id"))
        first = self._by_call_id.setdefault(call_id, call) if call_id else call
        if first is call or call.is_omitted:
            return
        same_tool = call.body.get("name") in (first.body.get("name"), "", None)
        if same_tool and (is_emptied(call.body) or arguments_of(call.body) == arguments_of(first.body)):
            copy = call
        elif same_tool and is_emptied(first.body) and first not in self._released:
            copy, self._by_call_id[call_id] = first, call
        else:
            call.fault, call.whole = REUSED_CALL_ID, False
            return
        copy.is_omitted, copy.fault, copy.suspect = True, None, False
        self.calls.remove(copy)

    def reconcile(self, final_output: object) -> None:
        """Match the final `output` to what was streamed. A reply in one piece has all its items adopted here."""
        entries = final_output if isinstance(final_output, list) else []
        streamed, self.listed = list(self.items), self._match(entries)
        for position, (entry, item) in enumerate(zip(entries, self.listed, strict=True)):
            if item:
                item.confirm(entry)
            elif isinstance(entry, dict):
                item = self.listed[position] = self._add(entry)
                item.finish(entry)
                if isinstance(item, Call):
                    self.note_done(item)
        listed = dict.fromkeys(filter(None, self.listed))
        unlisted = [item for item in streamed if item not in listed]
        for item in unlisted:
            item.confirm(None)
        if len(self.items) > len(streamed):
            self.items = [*listed, *unlisted]
            for position, item in enumerate(self.items):
                item.position = position

    def _match(self, entries: list[object]) -> list[Item | None]:
        """By id; and where ids are missing or rotate, by order within a type."""
        if not self.items:
            return [None] * len(entries)
        by_id = {_identity(item.body): item for item in self.items if _identity(item.body)}
        matches = [by_id.pop(_identity(entry), None) if isinstance(entry, dict) else None for entry in entries]
        matched = set(matches)
        spare: defaultdict[str, deque[Item]] = defaultdict(deque)
        for item in self.items:
            if item not in matched:
                spare[type_of(item.body)].append(item)
        for position, entry in enumerate(entries):
            if not matches[position] and isinstance(entry, dict) and (candidates := spare[type_of(entry)]):
                matches[position] = candidates.popleft()
        return matches

    def _add(self, body: Json) -> Item:
        while self._just_done:
            self._just_done.pop().is_followed = True
        kind = Call if is_client_call(body) and not self._is_search_of_xai(body) else _KINDS.get(type_of(body), Hosted)
        item = kind(body, self._policy, position=len(self.items), scanned=self._scanned)
        if isinstance(item, Call) or (isinstance(item, Hosted) and not item.is_inert):
            self._policy = replace(self._policy, may_retry_after_text=False)
        self.items.append(item)
        if isinstance(item, Call):
            self.calls.append(item)
        return item

    def _is_search_of_xai(self, body: Json) -> bool:
        """xAI reports those as custom calls, under names that the request does not have."""
        request = self._policy.request
        is_undeclared = type_of(body) == "custom_tool_call" and as_text(body.get("name")) not in request.tool_names
        return is_undeclared and any(tool.get("type") == "x_search" for tool in request.tools)


def _identity(body: Json) -> str:
    return as_text(body.get("id")) or as_text(body.get("call_id"))


def _is_another(item: Item, added: Json) -> bool:
    """Some gateways give every item the same index."""
    return item.done or type_of(added) != type_of(item.body)
