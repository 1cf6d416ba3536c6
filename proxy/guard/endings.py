"""How a turn ends when there is no retry: what is left out, what is added, and how a failure is told."""

from bisect import bisect_left
from dataclasses import dataclass, field

from proxy.guard import verdict as verdicts
from proxy.guard.guard import Guard
from proxy.guard.items import Call, Item
from proxy.guard.message import Message
from proxy.guard.verdict import Verdict
from proxy.guard.writing import stand_in_for, write_message
from proxy.wire import events
from proxy.wire.codec import Buffer, Json, encode, read_object
from proxy.wire.errors import Problem
from proxy.wire.items import NOTICE_ID_PREFIX, message, text_part, tool_name

_MOST_NAMES = 16


@dataclass
class Ending:
    dropped_calls: list[str] = field(default_factory=list)
    suspect_calls: list[str] = field(default_factory=list)
    filled_output: bool = False
    problem: Problem | None = None
    """Set if the proxy ends the turn as a failure."""
    terminal: bytes = b""
    """A stream's last event. The rest of its ending is in the outlet."""
    body: Buffer = b""
    """A reply in one piece."""


def end_stream(guard: Guard, verdict: Verdict, turn_id: str) -> Ending:
    outlet = guard.outlet
    if verdict.failure is not None or guard.terminal is None:
        return _fail_stream(guard, verdict)
    if verdict.error:
        _release_what_a_failure_owes(guard, upstream_events=True)
        left_out = {item for item in guard.output.items if not item.released}
    else:
        left_out = _left_out(guard)
        _release_all_but(guard, left_out)
    ending, notice = _account(guard, left_out), _notice(guard, verdict, turn_id)
    if notice:
        write_message(outlet, notice, _next_index(guard, left_out))
    listed = guard.response.output if guard.response else None
    ending.filled_output = not listed and not verdict.error and any(item.done for item in guard.output.items)
    output = _final_output(guard, left_out, notice, fill=ending.filled_output)
    outlet.send(guard.terminal if output is None else events.rewrite_response(guard.terminal, output=output))
    ending.terminal = outlet.frames.pop()
    return ending


def end_whole(guard: Guard, verdict: Verdict, turn_id: str, body: Buffer) -> Ending:
    """End a turn whose reply came in one piece."""
    if verdict.failure is not None:
        return abandon(guard, verdict)
    left_out = _left_out(guard) | set(guard.output.calls if verdict.error else ())
    ending = _account(guard, left_out)
    output = _final_output(guard, left_out, _notice(guard, verdict, turn_id), fill=False)
    ending.body = body if output is None else encode((read_object(body) or {}) | {"output": output})
    return ending


def abandon(guard: Guard, verdict: Verdict) -> Ending:
    """Give up whatever has not been released."""
    ending = _account(guard, {call for call in guard.output.calls if not call.released})
    lost = f" Not run: {_listed(ending.dropped_calls)}." if ending.dropped_calls else ""
    text = f"Turnguard: {verdict.reason}: {verdict.failure}.{lost}"
    if verdict.error:
        ending.problem = Problem(502, verdict.error.code or "server_error", verdict.error.message or text)
        return ending
    # `invalid_prompt` is a misnomer, but it is the code on which Codex stops instead of sending the turn again.
    final = verdict.truncated or (verdict.reason in (verdicts.LEAK, verdicts.MALFORMED) and guard.has_effects)
    ending.problem = Problem(400, "invalid_prompt", text) if final else Problem(502, "server_error", text)
    return ending


def _fail_stream(guard: Guard, verdict: Verdict) -> Ending:
    """The SDKs raise on the nested `error`, Codex reads `response.failed`, and the AI SDK needs the cut after it."""
    outlet, ending = guard.outlet, abandon(guard, verdict)
    assert ending.problem
    _release_what_a_failure_owes(guard, upstream_events=False)
    detail = ending.problem.detail()
    outlet.write(events.ERROR, code=detail["code"], message=detail["message"], param=None, error=detail)
    finished = [item.body for item in guard.output.items if item.released and item.done and not item.fault]
    error = {"code": detail["code"], "message": detail["message"]}
    outlet.write(events.FAILED, response=outlet.snapshot("failed") | {"output": finished, "error": error})
    ending.terminal = outlet.frames.pop()
    return ending


def _release_what_a_failure_owes(guard: Guard, *, upstream_events: bool) -> None:
    """The envelope, and the rest of any whole call that has begun to leave, which interleaving can strand."""
    guard.queue.release_envelope()
    for event, item, _ in guard.queue.entries:
        if (item is None and upstream_events) or (isinstance(item, Call) and item.released):
            guard.outlet.send(event)


def _left_out(guard: Guard) -> set[Item]:
    """Calls that are not whole, leaks with no clean head, and whatever only led to them."""
    left_out: set[Item] = set()
    next_is_left_out = False
    for item in reversed(guard.output.items):
        if item.released:
            next_is_left_out = False
        elif isinstance(item, Call):
            next_is_left_out = not item.whole
        elif isinstance(item, Message) and item.fault:
            next_is_left_out = not item.has_clean_head
        elif not item.only_leads:
            next_is_left_out = False
        if next_is_left_out:
            left_out.add(item)
    return left_out


def _release_all_but(guard: Guard, left_out: set[Item]) -> None:
    gaps, entries = _gaps(left_out), guard.queue.entries
    last_entries = {entry.item: entry for entry in entries}
    for entry in entries:
        event, item, mark = entry
        if item in left_out:
            continue
        if event.output_index is not None and (shift := bisect_left(gaps, event.output_index)):
            event = events.rewrite(event, output_index=event.output_index - shift)
        if isinstance(item, Message) and item.fault and mark > item.cleared:
            stand_in_for(guard.outlet, item, event, is_last=entry is last_entries[item])
        else:
            guard.outlet.send(event)
            if item:
                item.shown = max(item.shown, mark)


def _notice(guard: Guard, verdict: Verdict, turn_id: str) -> Json | None:
    if not verdict.truncated or not guard.output.cut_calls:
        return None
    text = (
        f"[turnguard] The response was cut off ({verdict.reason}), so these tool calls were dropped "
        f"and did not run: {_listed([tool_name(call.body) for call in guard.output.cut_calls])}."
    )
    return {"id": NOTICE_ID_PREFIX + turn_id, "status": "completed", **message("assistant", text_part(text))}


def _gaps(left_out: set[Item]) -> list[int]:
    return sorted(item.output_index for item in left_out if item.output_index is not None)


def _next_index(guard: Guard, left_out: set[Item]) -> int:
    kept, gaps = [item for item in guard.output.items if item not in left_out], _gaps(left_out)
    indexes = [item.output_index for item in kept if item.output_index is not None]
    return max(indexes) - bisect_left(gaps, max(indexes)) + 1 if indexes else len(kept)


def _final_output(guard: Guard, left_out: set[Item], notice: Json | None, *, fill: bool) -> list[object] | None:
    """The response's `output` as the client is to see it, or None if upstream's stands."""
    given = guard.response.output if guard.response and isinstance(guard.response.output, list) else []
    listed = (
        [(item.body, item) for item in guard.output.items if item.done]
        if fill
        else zip(given, guard.output.listed, strict=False)
    )
    output = [
        item.clean_body() if isinstance(item, Message) and item.fault else entry
        for entry, item in listed
        if item not in left_out
    ]
    output += [notice] if notice else []
    return None if output == given and not fill else output


def _account(guard: Guard, left_out: set[Item]) -> Ending:
    calls = guard.output.calls
    return Ending(
        dropped_calls=[tool_name(call.body) for call in calls if call in left_out],
        suspect_calls=[tool_name(call.body) for call in calls if call.suspect and call not in left_out],
    )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
