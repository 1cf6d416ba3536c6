"""How a failure is put to a client. Its status, its code and even its words decide whether the client tries again."""

from proxy.guard.verdict import CallLost, Failure, Faulty, Unreached, UpstreamFailure
from proxy.wire import events
from proxy.wire.codec import as_object
from proxy.wire.errors import LOST_PARENT, ApiError, Problem
from proxy.wire.events import Event

_MOST_NAMES = 16


def problem_of(failure: Failure, dropped_calls: list[str], *, has_effects: bool) -> Problem:
    text = f"{failure.reason}: {failure.description}."
    if dropped_calls:
        text += f" Not run: {listed(dropped_calls)}."
    match failure:
        case UpstreamFailure(error=error):
            return _with_upstreams_fields(error, f"Turnguard: {text}")
        case CallLost():
            return _final(text)
        case Faulty() if has_effects:
            return _final(text)
        case _:
            return inviting_a_retry(text, is_unreachable=isinstance(failure, Unreached))


def inviting_a_retry(text: str, *, is_unreachable: bool = False) -> Problem:
    """pi tries again only if it finds such words as `server error`. Codex outlasts a 502 only if it states a delay."""
    return Problem(502, "server_error", f"Turnguard: server error: {text}", retry_after=10 if is_unreachable else 0)


def _final(text: str) -> Problem:
    """`invalid_prompt` is a misnomer, but it is the code on which Codex stops instead of sending the turn again."""
    return Problem(400, "invalid_prompt", f"Turnguard: {text}")


def _with_upstreams_fields(error: ApiError, fallback: str) -> Problem:
    message = error.message or fallback
    if error.is_transient and "server error" not in message.lower():
        message += " (server error)"
    return Problem(_status_for(error), error.code or "server_error", message, error.kind, error.param)


def _status_for(error: ApiError) -> int:
    if error.is_out_of_funds:
        return 429
    return 400 if error.is_lasting else 502


def as_socket_error(event: Event, error: ApiError) -> Event:
    """Upstream's own error, with what socket clients need of it: Codex waits out its timer on one with no status."""
    payload = event.payload()
    problem = _with_upstreams_fields(error, "upstream reported an error")
    detail = as_object(payload.get("error")) or problem.detail()
    if not detail.get("code") and error.is_lost_parent:
        detail = detail | {"code": LOST_PARENT}
    needed = {"type": events.ERROR, "status": payload.get("status") or problem.status, "error": detail}
    has_it_all = payload | needed == payload
    return event if has_it_all else events.rewrite(event, **needed)


def error_fields(problem: Problem) -> dict[str, object]:
    """Both forms of an `error` event: the SDKs raise on the nested one, and their types have the flat one."""
    detail = problem.detail()
    return {"code": detail["code"], "message": detail["message"], "param": detail["param"], "error": detail}


def socket_error_fields(problem: Problem) -> dict[str, object]:
    """On a socket the one frame is the whole failure, so it has the status too."""
    return error_fields(problem) | {"status": problem.status}


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
