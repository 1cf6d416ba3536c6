"""The items of one attempt, in order, and which of them an event belongs to."""

from collections.abc import Container

from msgspec.structs import replace

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.items import FOREIGN_LEAK, REUSED_CALL_ID, Call, Hosted, Item, Reasoning, is_inert
from proxy.guard.policy import Policy
from proxy.wire import events
from proxy.wire.codec import Json, as_text, objects_in
from proxy.wire.events import Event
from proxy.wire.items import arguments_of, is_client_call, is_emptied, type_of
from proxy.wire.shape import match_listing

_KINDS: dict[str, type[Item]] = {"message": AssistantMessage, "reasoning": Reasoning}


class OutputItems:
    def __init__(self, policy: Policy, released: Container[Item]) -> None:
        self.items: list[Item] = []
        self.calls: list[Call] = []
        self.messages: list[AssistantMessage] = []
        self.repeated_calls = 0
        """How many are left out because they are copies."""
        self.listed: list[Item | None] = []
        """The item for each entry of the final `output`."""
        self._policy = policy
        self._scanned = policy.scans(policy.request.model)
        self._released = released
        self._just_done: list[Call] = []
        """The calls that have ended since the last item began."""
        self._has_effects_ahead = False
        self._by_call_id: dict[str, Call] = {}
        self._by_index: dict[int | None, Item] = {}

    @property
    def last(self) -> Item | None:
        return self.items[-1] if self.items else None

    @property
    def has_effects(self) -> bool:
        """Whether generating the response again could do something again."""
        if self._policy.has_effects or self._has_effects_ahead:
            return True
        return any(isinstance(item, Hosted) and item.may_have_acted for item in self.items)

    @property
    def with_foreign_leaks(self) -> list[AssistantMessage]:
        return [message for message in self.messages if message.fault is FOREIGN_LEAK]

    @property
    def says_nothing(self) -> bool:
        """Whether it has neither text nor a call."""
        return not self.calls and all(message.blank for message in self.messages)

    @property
    def leaked_tools(self) -> list[str]:
        return [name for message in self.messages for name in message.leaked_tools]

    def note_model(self, model: str) -> None:
        """A deployment's name can hide the model, so the one that upstream reports counts too."""
        self._scanned = self._scanned or self._policy.scans(model)

    def note_ahead(self, body: Json) -> None:
        """This item came behind the verdict, and will not be inspected. If it is a hosted tool's, that has run."""
        if self._kind_of(body) is Hosted and not is_inert(body):
            self._has_effects_ahead = True

    def item_of(self, event: Event) -> Item | None:
        if event.type == events.ITEM_ADDED and event.item is not None:
            self._by_index[event.output_index] = self._add(event.item)
        return self._by_index.get(event.output_index)

    def note_done(self, call: Call) -> None:
        """Of two finished calls with one `call_id`, a copy is left out. If they differ, the later one is a fault."""
        self._just_done.append(call)
        call_id = as_text(call.body.get("call_id"))
        if not call_id or call.is_omitted:
            return
        first = self._by_call_id.setdefault(call_id, call)
        if first is call:
            return
        is_same_tool = call.body.get("name") in (first.body.get("name"), "", None)
        adds_nothing = is_emptied(call.body) or arguments_of(call.body) == arguments_of(first.body)
        can_replace_first = is_emptied(first.body) and first not in self._released
        if is_same_tool and adds_nothing:
            self._omit(call)
        elif is_same_tool and can_replace_first:
            self._omit(first)
            self._by_call_id[call_id] = call
        else:
            call.reject(REUSED_CALL_ID)

    def reconcile(self, final_output: object) -> None:
        """Matches the final `output` to what was streamed. A reply in one piece has all its items adopted here."""
        streamed = {item: item.body for item in self.items}
        matches = iter(match_listing(objects_in(final_output), streamed))
        self.listed = []
        for entry in final_output if isinstance(final_output, list) else []:
            if not isinstance(entry, dict):
                self.listed.append(None)
            elif item := next(matches):
                item.confirm(entry)
                del streamed[item]
                self.listed.append(item)
            else:
                self.listed.append(self._adopt(entry))
        for unlisted in streamed:
            unlisted.confirm(None)

    def _adopt(self, entry: Json) -> Item:
        item = self._add(entry)
        item.finish(entry)
        if isinstance(item, Call):
            self.note_done(item)
        return item

    def _omit(self, copy: Call) -> None:
        copy.omit()
        self.calls.remove(copy)
        self.repeated_calls += 1

    def _add(self, body: Json) -> Item:
        while self._just_done:
            self._just_done.pop().is_followed = True
        item = self._kind_of(body)(body, self._policy, position=len(self.items), scanned=self._scanned)
        self.items.append(item)
        if isinstance(item, Call):
            self.calls.append(item)
        elif isinstance(item, AssistantMessage):
            self.messages.append(item)
        # Once the client may have a call, or a tool may have acted, a later leak cannot be retried.
        is_acting_tool = isinstance(item, Hosted) and not item.is_inert
        if isinstance(item, Call) or is_acting_tool:
            self._policy = replace(self._policy, may_retry_after_text=False)
        return item

    def _kind_of(self, body: Json) -> type[Item]:
        if is_client_call(body) and not self._is_search_of_xai(body):
            return Call
        return _KINDS.get(type_of(body), Hosted)

    def _is_search_of_xai(self, body: Json) -> bool:
        """xAI reports the searches that it runs itself as custom calls, under names that the request does not have."""
        request = self._policy.request
        is_undeclared = type_of(body) == "custom_tool_call" and as_text(body.get("name")) not in request.tool_names
        return is_undeclared and any(tool.get("type") == "x_search" for tool in request.tools)
