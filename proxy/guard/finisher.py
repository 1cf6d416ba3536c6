"""Finishes an attempt for the client: leaves out what is unsound, closes what is open, and adds the ending."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from proxy.guard import failures
from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.buffer import Buffer, Held
from proxy.guard.final_output import final_output
from proxy.guard.inspector import Inspector
from proxy.guard.items import Call, Item
from proxy.guard.policy import Policy
from proxy.guard.salvage import can_salvage
from proxy.guard.verdict import Errored, Failure, Truncated, Verdict, unfinished_calls_of
from proxy.guard.writer import ResponseWriter
from proxy.wire import events
from proxy.wire.codec import Bytes, Json, encode, read_object
from proxy.wire.errors import Problem
from proxy.wire.events import Event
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
    """What finishing an attempt came to."""

    delivered_calls: list[Call] = field(default_factory=list)
    dropped_calls: list[str] = field(default_factory=list)
    """The names of the tools whose calls were left out."""
    filled_output: bool = False
    salvaged: bool = False
    problem: Problem | None = None
    """Set if the proxy ends the turn as a failure."""
    body: Bytes | None = None
    """A reply in one piece."""


class Finisher:
    """The events that end a stream are left with the `ResponseWriter`, like any others."""

    def __init__(
        self, inspector: Inspector, buffer: Buffer, writer: ResponseWriter, policy: Policy, turn_id: str
    ) -> None:
        self._inspector = inspector
        self._output = inspector.output
        self._buffer = buffer
        self._writer = writer
        self._policy = policy
        self._turn_id = turn_id

    def can_salvage(self, verdict: Verdict) -> bool:
        return can_salvage(verdict, self._output, self._writer, self._policy)

    def calls_to_deliver(self, verdict: Verdict) -> list[Call]:
        """The calls that the client would get of a response that has ended, or can be salvaged."""
        return self._account(self._left_out(verdict)).delivered_calls

    def make_way_for_retry(self, left_open: Item | None = None) -> None:
        """Close what the client has of this attempt, so that the next one's items can follow."""
        still_open = [item for item, sent in self._writer.items.items() if not sent.done]
        for item in still_open:
            if item is not left_open:
                self._release(self._buffer.take_where({item}))
                self._close(item)

    def end_stream(self, verdict: Verdict, lost_in_retry: Sequence[str] = ()) -> Ending:
        """`lost_in_retry` names the calls of a later attempt, which has been thrown away in favour of this one."""
        if self.can_salvage(verdict):
            return self._salvage(verdict)
        if isinstance(verdict, Errored) and (ending := self._pass_upstreams_failure(verdict)):
            return ending
        if isinstance(verdict, Failure):
            return self.fail_stream(self._problem_of(verdict))

        terminal = self._inspector.terminal
        assert terminal
        left_out = self._left_out(verdict)
        self._release_all_but(left_out)
        ending = self._account(left_out, lost_in_retry)
        notice = self._notice_if_quiet(verdict, ending)
        is_output_empty = not (terminal.response and terminal.response.output)
        ending.filled_output = is_output_empty and any(item.done for item in self._output.items)
        self._write_terminal(terminal, left_out, notice, fill=ending.filled_output)
        return ending

    def end_whole_reply(self, verdict: Verdict, body: Bytes, lost_in_retry: Sequence[str] = ()) -> Ending:
        # A response that upstream itself has failed passes, less its calls.
        has_failed_response = isinstance(verdict, Errored) and self._inspector.error_event is None
        if isinstance(verdict, Failure) and not has_failed_response:
            return self.abandon(self._problem_of(verdict))

        left_out = self._left_out(verdict)
        if has_failed_response:
            left_out.update(self._output.calls)
        ending = self._account(left_out, lost_in_retry)
        notice = self._notice_if_quiet(verdict, ending)
        output = final_output(self._inspector, self._writer, left_out, notice, fill=False)
        ending.body = body if output is None else encode((read_object(body) or {}) | {"output": output})
        return ending

    def fail_stream(self, problem: Problem) -> Ending:
        writer = self._writer
        self._release_stranded_calls()
        if self._policy.transport.fails_in_one_frame:
            # `response.created` stays held, since some clients send the turn again only if the error comes first.
            writer.write(events.ERROR, failures.socket_error_fields(problem))
        else:
            # The SDKs raise on `error`, and Codex reads `response.failed`.
            self._buffer.release_envelope()
            writer.write(events.ERROR, failures.error_fields(problem))
            error = {"code": problem.code, "message": problem.message}
            writer.write(events.FAILED, {"response": writer.snapshot("failed") | {"error": error}})
        return self.abandon(problem)

    def abandon(self, problem: Problem | None = None) -> Ending:
        """Give up whatever has not been released."""
        self._buffer.take_where()
        ending = self._account(self._unreleased())
        ending.problem = problem
        return ending

    def _problem_of(self, failure: Failure) -> Problem:
        dropped = self._account(self._unreleased()).dropped_calls
        return failures.problem_of(failure, dropped, has_effects=self._output.has_effects)

    def _pass_upstreams_failure(self, verdict: Errored) -> Ending | None:
        """None if upstream's own events are not enough for every client to notice the failure."""
        error_event = self._inspector.error_event
        if error_event and self._policy.transport.fails_in_one_frame:
            self._release_stranded_calls()
            self._writer.admit(failures.as_socket_error(error_event, verdict.error))
            return self.abandon()
        if self._inspector.terminal is None:
            return None
        left_out = self._unreleased()
        self._buffer.release_envelope()
        self._release_stranded_calls()
        self._release(self._buffer.take_where({None}))
        self._write_terminal(self._inspector.terminal, left_out, None, fill=False)
        return self._account(left_out)

    def _salvage(self, verdict: Verdict) -> Ending:
        left_out = self._left_out(verdict)
        self._release_all_but(left_out)
        ending = self._account(left_out)
        ending.salvaged = True
        self._write_notice(self._notice(verdict, ending))
        closing = {"usage": _NO_USAGE, "error": None, "incomplete_details": None}
        self._writer.write(events.COMPLETED, {"response": self._writer.snapshot("completed") | closing})
        return ending

    def _write_terminal(self, terminal: Event, left_out: set[Item], notice: Json | None, *, fill: bool) -> None:
        output = final_output(self._inspector, self._writer, left_out, notice, fill=fill)
        self._write_notice(notice)
        self._writer.admit(terminal if output is None else events.rewrite_response(terminal, output=output))

    def _unreleased(self) -> set[Item]:
        return {item for item in self._output.items if item not in self._writer.items}

    def _left_out(self, verdict: Verdict) -> set[Item]:
        """The unsound items, and those that only lead up to one of them, such as its reasoning."""
        left_out: set[Item] = set()
        unfinished = set(unfinished_calls_of(verdict))
        is_salvage = self.can_salvage(verdict)
        # The walk goes backwards, so that an item which only leads can share the fate of the one after it.
        is_left_out = is_salvage
        for item in reversed(self._output.items):
            lacks_its_end = item in unfinished or (is_salvage and not item.was_streamed)
            if item in self._writer.items:
                is_left_out = False
            elif item.is_omitted or lacks_its_end:
                is_left_out = True
            elif isinstance(item, Call):
                is_left_out = not (item.survives_a_break if is_salvage else item.whole)
            elif isinstance(item, AssistantMessage) and item.fault:
                is_left_out = not item.has_clean_head
            elif not item.only_leads:
                is_left_out = False
            if is_left_out:
                left_out.add(item)
        return left_out

    def _release_stranded_calls(self) -> None:
        """Where items are interleaved, the end of a released call can be stuck behind an item that is held."""
        released = {call for call in self._output.calls if call in self._writer.items}
        self._release(self._buffer.take_where(released))

    def _release_all_but(self, left_out: set[Item]) -> None:
        if left_out:
            self._writer.expect_gaps()
        held = self._buffer.take_where()
        self._release([each for each in held if each.item not in left_out and not each.is_error])

    def _release(self, held: list[Held]) -> None:
        """An event with text that is not cleared does not leave. The client gets the clean text, and the item's end."""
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

    def _notice_if_quiet(self, verdict: Verdict, ending: Ending) -> Json | None:
        """A truncated or empty response does not show by itself that a call is missing."""
        is_quiet = isinstance(verdict, Truncated) or verdict.reason == Reason.NO_ANSWER
        return self._notice(verdict, ending) if is_quiet else None

    def _notice(self, verdict: Verdict, ending: Ending) -> Json | None:
        if not ending.dropped_calls:
            return None
        # A response with no answer drops nothing itself. The calls are those of its retry, whose cause is another.
        cause = "" if verdict.reason == Reason.NO_ANSWER else f" ({verdict.reason})"
        text = (
            f"{TAG} The response was cut off{cause}, so these tool calls were dropped "
            f"and did not run: {failures.listed(ending.dropped_calls)}."
        )
        return {"id": NOTICE_ID_PREFIX + self._turn_id, "status": "completed", **message("assistant", text_part(text))}

    def _write_notice(self, notice: Json | None) -> None:
        if notice:
            self._writer.write_message(Item(notice, self._policy, position=-1, scanned=False), notice)

    def _account(self, left_out: Collection[Item], lost_in_retry: Sequence[str] = ()) -> Ending:
        calls = self._output.calls
        dropped = [tool_name(call.body) for call in calls if call in left_out]
        return Ending([call for call in calls if call not in left_out], [*lost_in_retry, *dropped])
