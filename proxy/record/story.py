"""A record in plain words, for the terminal and the page."""

from collections import Counter
from collections.abc import Iterable, Iterator

from proxy.record import words
from proxy.record.causes import CAUSES, PASSING_CAUSES, cause_of, cause_of_wait, in_words, status_and_code
from proxy.record.cost import Cost
from proxy.record.record import ROUTINE_REPAIRS, Record
from proxy.wire.reasons import DOUBTFUL, NotRetried, Reason

UNGUARDED = {
    "chat_completions": "Chat Completions requests",
    "completions": "Completions requests",
    "tunnel": "WebSockets to other APIs",
}


def printable(text: str) -> str:
    """Names come from models and clients, so nothing in them may reach a terminal as a control character."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def tally(names: Iterable[str] | dict[str, int]) -> str:
    """`edit_file ×2, deploy`"""
    return printable(", ".join(name if count == 1 else f"{name} ×{count}" for name, count in Counter(names).items()))


def ending(record: Record) -> str:
    """Why the turn ended, as a clause."""
    if record.finish_reason == Reason.UPSTREAM_ERROR and (cause := cause_of(record)):
        return CAUSES[cause].problem
    return in_words(record.finish_reason)


def summary(record: Record) -> str:
    """What was out of the ordinary, in one line of plain words."""
    repaired = {kind: count for kind, count in _repairs(record).items() if kind not in ROUTINE_REPAIRS}
    would = [_would(action) for action in record.would if action not in ROUTINE_REPAIRS]
    facts = {
        "drill:": record.injected,
        "lost:": tally(filter(None, record.lost_calls)),
        "not delivered:": "" if record.lost_a_call else tally(record.dropped_calls),
        "shortened:": tally(record.shortened_calls),
        "suspect:": tally(record.calls_with_leaked_syntax),
        "resent": _times(len(record.resent)),
        "waited": _wait_briefly(record),
        "retried because": tally(map(in_words, record.retried)),
        "resumed": "the answer" if record.resumed else "",
        "failed to resume": "the answer" if _resumed_in_vain(record) and not record.resumed else "",
        "salvaged": "what was whole" if record.salvaged else "",
        "repaired": tally({words.repair(kind).defect: count for kind, count in repaired.items()}),
        "simplified by": tally(words.step(name).change for name in _steps_in_effect(record)),
        "tried simpler forms": "in vain" if _steps_in_vain(record) else "",
        "gave up because": _obstacle_briefly(record),
        "needs your consent to leave out:": tally(record.may_drop),
        "guarding would have": tally(would),
        "error:": _error(record),
    }
    return printable("; ".join(f"{label} {fact}" for label, fact in facts.items() if fact))


def story(record: Record) -> list[str]:
    """What happened, a sentence at a time. For a turn that is still open, what has happened so far."""
    last_part = _so_far(record) if record.finish_reason == Reason.PENDING else _ending(record)
    sentences = (*_changes(record), *_further_tries(record), *last_part, *_observed(record))
    return [printable(sentence) for sentence in sentences]


def particulars(record: Record) -> dict[str, str]:
    has_ended = record.finish_reason != Reason.PENDING
    attempts = str(record.attempts)
    if record.upstream_requests > record.attempts:
        attempts += f", in {record.upstream_requests} requests"
    known = {
        "Turn": record.id,
        "Began": record.time,
        "Model": record.model,
        "Upstream": record.upstream,
        "Client": record.client,
        "Label": record.label,
        "Session": record.session,
        "Trace": record.trace_id,
        "Reply": _reply(record),
        "Response id": record.response_id,
        "Upstream's response id": record.upstream_response_id,
        "Upstream's request id": record.upstream_request_id,
        "Earlier request ids": ", ".join(record.earlier_request_ids),
        "Attempts": attempts,
        "Tokens": ", ".join(f"{count} {kind}" for kind, count in record.tokens().items()),
        "Extra cost": Cost.of(record).in_words(),
        "Duration": has_ended and f"{record.duration_ms} ms, with events held for {record.held_ms} ms",
    }
    return {label: printable(str(value)) for label, value in known.items() if value}


def _changes(record: Record) -> Iterator[str]:
    if record.injected:
        yield f"This was a drill: the proxy injected the fault {record.injected}."
    for kind, count in _repairs(record).items():
        repair = words.repair(kind)
        yield f"Repaired {repair.defect}: {repair.mending} ({kind} ×{count})."
    if record.filled_in:
        yield f"In upstream's stream, {'; '.join(words.STREAM_DEFECTS.get(kind, kind) for kind in record.filled_in)}."
    if record.repaired_calls:
        yield f"Calls that were given an output: {tally(record.repaired_calls)}."
    for name in _steps_in_effect(record):
        step = words.step(name)
        yield f"The request was simplified by {step.change} ({name}). The model lost {step.loss}."


def _further_tries(record: Record) -> Iterator[str]:
    if record.resent:
        yield f"The request was sent again unchanged, {_times(len(record.resent))}, after: {tally(record.resent)}."
    if tried := "; ".join(words.step(name).change for name in _steps_in_vain(record)):
        yield f"Simpler forms of the request did not help, and none is in effect. The proxy tried {tried}."
    if record.waited:
        errors = ", then ".join(record.waited_for_each)
        yield f"It waited {_seconds(record.waited_ms)} for upstream to recover{errors and f' from {errors}'}."
    for number, reason in enumerate(record.retried, 1):
        yield f"Attempt {number} was followed by another, because {_because(reason)}."
    if _resumed_in_vain(record):
        yield (
            f"The model was asked to resume its answer, and {_times(record.failed_resumes)} that did not help: "
            "it did not both repeat what the client had and finish it."
        )
    if record.resumed:
        yield "The answer was resumed: the model repeated what the client had, word for word, and went on from there."
    if record.retried_calls:
        yield f"Calls in the attempts that were retried: {tally(record.retried_calls)}."


def _so_far(record: Record) -> Iterator[str]:
    given = "some output" if record.output_released else "no output yet"
    yield f"The turn is still open, on attempt {max(record.attempts, 1)}. The client has been given {given}."


def _ending(record: Record) -> Iterator[str]:
    yield f"The turn ended because {ending(record)} ({record.finish_reason})."
    if record.outcome == "abandoned":
        yield f"The client had waited {_seconds(record.duration_ms)}, and had been given no output."
    elif record.empty and record.outcome == "truncated":
        yield "The client was given no text and no call."
    if error := _error(record):
        yield f"The error: {error}."
    if record.not_retried:
        tense = "would not have been" if record.mode == "observe" else "was not"
        again = " again" if record.was_sent_again else ""
        yield f"It {tense} retried{again}: {_obstacle(record)}."
    if record.salvaged:
        yield "It was salvaged: the calls or the final answer that were whole were delivered as a completed response."
    if record.finish_reason in DOUBTFUL or _leak_was_delivered(record):
        yield "The response was delivered as it came."
    yield from _calls(record)
    yield from _leak(record)


def _leak_was_delivered(record: Record) -> bool:
    came_back = record.finish_reason == Reason.LEAK and record.not_retried == NotRetried.LASTING
    return came_back and not (record.error_code or record.salvaged)


def _obstacle(record: Record) -> str:
    if record.not_retried == NotRetried.LASTING and cause_of(record) in PASSING_CAUSES:
        return (
            "the proxy does not wait for an upstream that has never answered it, that says not to retry, whose rate "
            "limit is smaller than the request, or whose error is about the request or the model's output"
        )
    if record.not_retried in (NotRetried.LASTING, NotRetried.BUDGET) and record.was_told_of_the_limit_in_vain:
        return "the model had been told of the limit, and still made no whole call"
    return f"{words.obstacle(record.not_retried or '').why} ({record.not_retried})"


def _obstacle_briefly(record: Record) -> str:
    """That a lasting fault is not retried is nothing out of the ordinary, and a salvage is no giving up."""
    gave_up = record.outcome != "saved" and record.mode != "observe"
    if not gave_up or record.not_retried in (None, NotRetried.LASTING):
        return ""
    return words.obstacle(record.not_retried or "").why


def _calls(record: Record) -> Iterator[str]:
    if dropped := tally(record.dropped_calls):
        if record.mode == "observe":
            yield f"These calls were lost, as they reached the client cut off or broken: {dropped}."
        else:
            yield f"These calls were {'lost' if record.lost_a_call else 'not delivered,'} and did not run: {dropped}."
    if shortened := tally(record.shortened_calls):
        yield (
            "These calls were delivered whole, but the model had been told to write less, so they may do only part "
            f"of the work: {shortened}."
        )
    if suspect := tally(record.calls_with_leaked_syntax):
        yield f"These calls were delivered, though their arguments may hold leaked syntax: {suspect}."


def _leak(record: Record) -> Iterator[str]:
    leaked = tally(record.leaked_calls)
    if record.finish_reason == Reason.LEAK:
        if leaked:
            yield f"These calls were written as text, which runs nothing unless a client parses it: {leaked}."
        elif not record.dropped_calls:
            yield "If that text was meant as a call, the call did not run."
        return
    if leaked:
        yield f"An earlier attempt wrote these calls as text: {leaked}."
    if Reason.LEAK in record.retried and record.finish_reason == Reason.TOOL_CALLS:
        yield "The retry made a real call in place of that text, and the call was delivered."
    elif Reason.LEAK in record.retried and record.finish_reason == Reason.STOP:
        yield "The retry gave a plain answer, which was delivered. It made no call."


def _observed(record: Record) -> Iterator[str]:
    if record.mode == "observe":
        yield "The proxy only observed this turn, and guarded nothing."
        for action in dict.fromkeys(record.would):
            yield f"Guarding would have {_would(action)} ({action})."


def _would(action: str) -> str:
    return words.WOULD.get(action) or f"repaired {words.repair(action).defect}"


def _repairs(record: Record) -> dict[str, int]:
    """A simplified request is told by its steps instead."""
    return {kind: count for kind, count in record.repairs.items() if not (kind == "simplified" and record.simplified)}


def _steps_in_effect(record: Record) -> list[str]:
    """An observed turn's `simplified` names a step that guarding would have tried."""
    if record.mode == "observe" or _steps_in_vain(record):
        return []
    return list(dict.fromkeys(record.simplified))


def _steps_in_vain(record: Record) -> list[str]:
    # Release 0.3 left the steps of a failed search in `simplified`, and did not count it as a repair.
    was_refused = record.finish_reason == Reason.UPSTREAM_ERROR and "simplified" not in record.repairs
    older = record.simplified if was_refused and record.mode != "observe" else []
    return list(dict.fromkeys(record.simplified_in_vain or older))


def _resumed_in_vain(record: Record) -> bool:
    """A resume counts as failed until it has proved itself, so an open turn's count says nothing yet."""
    return record.failed_resumes > 0 and record.finish_reason != Reason.PENDING


def _wait_briefly(record: Record) -> str:
    if not record.waited:
        return ""
    causes = []
    for error in record.waited_for_each:
        status, _ = status_and_code(error)
        causes.append(CAUSES[cause_of_wait(error)].problem + (f" ({status})" if status else ""))
    because = ", then ".join(dict.fromkeys(causes))
    return _seconds(record.waited_ms) + (f" because {because}" if because else "")


def _error(record: Record) -> str:
    """After a fault such as a leak, the code and status only say how the proxy ended the turn."""
    if record.finish_reason not in (Reason.UPSTREAM_ERROR, Reason.REFUSED):
        return ""
    status = f"HTTP {record.status}" if (record.status or 0) >= 300 else None
    parameter = record.error_param and f"parameter {record.error_param}"
    return ", ".join(filter(None, (status, record.error_code, parameter)))


def _reply(record: Record) -> str:
    manner = "streamed" if record.stream else "in one piece"
    if record.transport == "websocket":
        manner = "on a WebSocket"
    return f"{manner}, status {record.status}" if record.status else manner


def _because(reason: str) -> str:
    return f"{in_words(reason)} ({reason})"


def _seconds(milliseconds: int) -> str:
    return f"{milliseconds / 1000:.1f} s"


def _times(count: int) -> str:
    return {0: "", 1: "once", 2: "twice"}.get(count, f"{count} times")
