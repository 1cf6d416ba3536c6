"""How an attempt is finished for the client: what is left out, what is closed, and what is added."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from proxy.guard import failures
from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.buffer import Buffer, Held
from proxy.guard.inspector import Inspector
from proxy.guard.items import Call, Item
from proxy.guard.policy import Policy
from proxy.guard.verdict import Verdict
from proxy.guard.writer import ResponseWriter
from proxy.wire import events
from proxy.wire.codec import Bytes, Json, encode, read_object
from proxy.wire.errors import Problem
from proxy.wire.items import NOTICE_ID_PREFIX, TAG, message, text_part, tool_name
from proxy.wire.reasons import Reason

_NO_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}


@dataclass
class Ending:
    dropped_calls: list[str] = field(default_factory=list)
    suspect_calls: list[str] = field(default_factory=list)
    filled_output: bool = False
    salvaged: bool = False
    problem: Problem | None = None
    """Set if the proxy ends the turn as a failure."""
    body: Bytes | None = None
    """A reply in one piece."""


class Endings:
    """The ways in which one attempt can end. Those of a stream leave their events with `ResponseWriter`."""

    def __init__(
        self, inspector: Inspector, buffer: Buffer, writer: ResponseWriter, policy: Policy, turn_id: str
    ) -> None:
        self._inspector = inspector
        self._output = inspector.output
        self._buffer = buffer
        self._writer = writer
        self._policy = policy
        self._turn_id = turn_id

    def make_way_for_retry(self, left_open: Item | None = None) -> None:
        """Close what the client has of this attempt, so that the next one's items can follow."""
        for item in [item for item, sent in self._writer.items.items() if not sent.done and item is not left_open]:
            self._release(self._buffer.take_where({item}))
            self._close(item)

    def of_stream(self, verdict: Verdict, cut_earlier: list[str]) -> Ending:
        """`cut_earlier` names the calls that the token limit cut in an attempt before this one."""
        terminal = self._inspector.terminal
        if self.can_salvage_calls(verdict) or self.can_salvage_answer(verdict):
            return self._salvage(verdict)
        if self._policy.on_socket and verdict.error and (error_event := self._inspector.error_event):
            self._release_stranded_calls()
            self._writer.admit(failures.as_socket_error(error_event, verdict.error))
            return self.abandoned()
        if verdict.failure is not None or terminal is None:
            return self._of_failed(verdict, cut_earlier, self.of_failure)
        if verdict.error:
            left_out = self._unreleased()
            self._buffer.release_envelope()
            self._release_stranded_calls()
            self._release(self._buffer.take_where({None}))
        else:
            left_out = self._left_out(verdict)
            self._release_all_but(left_out)
        ending = self._account(left_out, verdict, cut_earlier)
        notice = self._notice(verdict.reason, ending.dropped_calls) if verdict.leaves_work_undone else None
        listed = terminal.response and terminal.response.output
        ending.filled_output = not listed and not verdict.error and any(item.done for item in self._output.items)
        output = self._final_output(left_out, notice, fill=ending.filled_output)
        self._write_notice(notice)
        self._writer.admit(terminal if output is None else events.rewrite_response(terminal, output=output))
        return ending

    def of_whole_reply(self, verdict: Verdict, cut_earlier: list[str], body: Bytes) -> Ending:
        if verdict.failure is not None:
            return self._of_failed(verdict, cut_earlier, self.abandoned)
        left_out = self._left_out(verdict) | set(self._output.calls if verdict.error else ())
        ending = self._account(left_out, verdict, cut_earlier)
        notice = self._notice(verdict.reason, ending.dropped_calls) if verdict.leaves_work_undone else None
        output = self._final_output(left_out, notice, fill=False)
        ending.body = body if output is None else encode((read_object(body) or {}) | {"output": output})
        return ending

    def of_failure(self, problem: Problem) -> Ending:
        """The SDKs raise on `error`, Codex reads `response.failed`, and the AI SDK needs a dropped connection too."""
        writer = self._writer
        self._release_stranded_calls()
        if self._policy.on_socket:
            # Clients would take a second frame for the next turn's answer, and some resend only if this is the first.
            writer.write(events.ERROR, failures.socket_error_fields(problem))
        else:
            self._buffer.release_envelope()
            writer.write(events.ERROR, failures.error_fields(problem))
            error = {"code": problem.code, "message": problem.message}
            writer.write(events.FAILED, {"response": writer.snapshot("failed") | {"error": error}})
        return self.abandoned(problem)

    def abandoned(self, problem: Problem | None = None) -> Ending:
        """Give up whatever has not been released."""
        self._buffer.take_where()
        ending = self._account(self._unreleased())
        ending.problem = problem
        return ending

    def can_salvage_calls(self, verdict: Verdict) -> bool:
        """Nothing could chain to a salvaged response, so it is not for a client that is seen to chain."""
        policy, request = self._policy, self._policy.request
        return (
            verdict.broke_off
            and not ((request.stored and request.chained) or policy.on_socket or policy.settings.on_cut_call == "fail")
            and any(call.was_streamed and call.survives_a_break for call in self._output.calls)
            and self._is_all_closed()
        )

    def can_salvage_answer(self, verdict: Verdict) -> bool:
        """Whether only the ending is missing."""
        last = next((item for item in reversed(self._output.items) if not (item.only_leads and item.done)), None)
        return (
            verdict.broke_off
            and not verdict.closes_cut_text
            and not (self._policy.request.in_conversation or self._output.calls)
            and isinstance(last, AssistantMessage)
            and (last.was_streamed and not last.fault)
            and (last.body.get("phase"), last.body.get("status", "completed")) == ("final_answer", "completed")
            and not any(item.fault for item in self._output.items)
            and self._is_all_closed()
        )

    def _is_all_closed(self) -> bool:
        """Whether every item that the client has is closed, or can be with the events that are held."""
        return all(sent.done or (item.done and not item.fault) for item, sent in self._writer.items.items())

    def _of_failed(self, verdict: Verdict, cut_earlier: list[str], end: Callable[[Problem], Ending]) -> Ending:
        dropped = self._account(self._unreleased(), verdict, cut_earlier).dropped_calls
        ending = end(failures.problem_of(verdict, dropped, has_effects=self._output.has_effects))
        ending.dropped_calls = dropped
        return ending

    def _salvage(self, verdict: Verdict) -> Ending:
        left_out = self._left_out(verdict, broke_off=True)
        self._release_all_but(left_out)
        ending = self._account(left_out)
        self._write_notice(self._notice(verdict.reason, ending.dropped_calls))
        closing = {"usage": _NO_USAGE, "error": None, "incomplete_details": None}
        self._writer.write(events.COMPLETED, {"response": self._writer.snapshot("completed") | closing})
        ending.salvaged = True
        return ending

    def _unreleased(self) -> set[Item]:
        return {item for item in self._output.items if item not in self._writer.items}

    def _left_out(self, verdict: Verdict, *, broke_off: bool = False) -> set[Item]:
        """Calls that must not run, leaks with no clean head, what broke off, and whatever only led to any of them."""
        left_out: set[Item] = set()
        unfinished, is_left_out = set(verdict.unfinished_calls), broke_off
        for item in reversed(self._output.items):
            if item in self._writer.items:
                is_left_out = False
            elif item.is_omitted or (broke_off and not item.was_streamed):
                is_left_out = True
            elif isinstance(item, Call):
                is_left_out = not (item.survives_a_break if broke_off else item.whole) or item in unfinished
            elif isinstance(item, AssistantMessage) and item.fault:
                is_left_out = not item.has_clean_head
            elif not item.only_leads:
                is_left_out = False
            if is_left_out:
                left_out.add(item)
        return left_out

    def _release_stranded_calls(self) -> None:
        """Interleaving can leave the end of a released call behind an item that is held."""
        self._release(self._buffer.take_where({call for call in self._output.calls if call in self._writer.items}))

    def _release_all_but(self, left_out: set[Item]) -> None:
        if left_out:
            self._writer.expect_gaps()
        held = self._buffer.take_where()
        self._release([each for each in held if each.item not in left_out and not each.is_error])

    def _release(self, held: list[Held]) -> None:
        """Of a message's uncleared events, the first gives way to its clean text, and the last to its end."""
        last_of = {each.item: each for each in held}
        for each in held:
            item = each.item
            if item is None or each.text_end <= item.cleared:
                self._buffer.admit(each)
                continue
            if isinstance(item, AssistantMessage) and (sent := self._writer.items.get(item)):
                self._writer.write_text(item, item.clean_text(sent.text_end), item.part_index)
            if each is last_of[item]:
                self._close(item)

    def _close(self, item: Item) -> None:
        if item in self._writer.items:
            self._writer.close(item)
        elif isinstance(item, AssistantMessage):
            self._writer.write_message(item, item.clean_body())

    def _notice(self, reason: str, dropped_calls: list[str]) -> Json | None:
        if not dropped_calls:
            return None
        # A response with no answer drops nothing itself, so these calls are those of its retry.
        cause = "" if reason == Reason.NO_ANSWER else f" ({reason})"
        text = (
            f"{TAG} The response was cut off{cause}, so these tool calls were dropped "
            f"and did not run: {failures.listed(dropped_calls)}."
        )
        return {"id": NOTICE_ID_PREFIX + self._turn_id, "status": "completed", **message("assistant", text_part(text))}

    def _write_notice(self, notice: Json | None) -> None:
        if notice:
            self._writer.write_message(Item(notice, self._policy, position=-1, scanned=False), notice)

    def _final_output(self, left_out: set[Item], notice: Json | None, *, fill: bool) -> list[object] | None:
        """The response's `output` as the client is to see it, or None if upstream's stands."""
        response, sent_items = self._inspector.response, self._writer.items
        given = response.output if response and isinstance(response.output, list) else []
        own = set(self._output.items)
        earlier = [(sent.body, item) for item, sent in sent_items.items() if item not in own]
        listed = (
            [(item.body, item) for item in self._output.items if item.done]
            if fill
            else zip(given, self._output.listed, strict=False)
        )
        kept = [(self._as_shown(entry, item), item) for entry, item in listed if item not in left_out]
        if earlier:
            order: dict[Item | None, int] = {item: position for position, item in enumerate(sent_items)}
            kept = sorted([*earlier, *kept], key=lambda pair: order.get(pair[1], len(order)))
        output = [*(entry for entry, _ in kept), *([notice] if notice else [])]
        return None if output == given and not fill else output

    def _as_shown(self, entry: object, item: Item | None) -> object:
        sent = self._writer.items.get(item) if item else None
        if sent and sent.closed_by_proxy:
            return sent.body
        return item.clean_body() if isinstance(item, AssistantMessage) and item.fault else entry

    def _account(
        self, left_out: Collection[Item], verdict: Verdict | None = None, cut_earlier: Collection[str] = ()
    ) -> Ending:
        calls = self._output.calls
        # If the limit stopped this attempt before any call, the one that it was to make again is still lost.
        still_lost = cut_earlier if verdict and verdict.leaves_work_undone and not calls else ()
        return Ending(
            dropped_calls=[*still_lost, *(tool_name(call.body) for call in calls if call in left_out)],
            suspect_calls=[tool_name(call.body) for call in calls if call.suspect and call not in left_out],
        )
