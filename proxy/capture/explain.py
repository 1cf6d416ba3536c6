"""What `show` says of a capture: how each request differed, and upstream's own errors."""

from itertools import groupby
from pathlib import Path

import msgspec

from proxy.capture.diff import differences
from proxy.capture.folder import path_of
from proxy.record.story import printable
from proxy.wire import events, sse
from proxy.wire.codec import Json, encode, read_object
from proxy.wire.errors import ApiError

_MOST_DIFFERENCES = 40
_LONGEST_ERROR = 2000


class _Text(msgspec.Struct):
    text: str


class _Request(msgspec.Struct, rename="camel"):
    post_data: _Text


class _Response(msgspec.Struct):
    status: int
    content: _Text


class _Entry(msgspec.Struct):
    request: _Request
    response: _Response
    comment: str = ""


class _Log(msgspec.Struct):
    entries: list[_Entry]


class _Har(msgspec.Struct):
    log: _Log


def explain(folder: Path, turn_id: str) -> list[str]:
    """Lines that are safe for a terminal, or none if the turn has no capture. A diff's start with `  + ` or `  - `."""
    path = path_of(folder, turn_id)
    try:
        client, *sent = msgspec.json.decode(path.read_bytes(), type=_Har).log.entries
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        return [printable(f"The capture {path} cannot be read: {error}")]
    return [printable(line) for line in [f"Capture: {path}", *_lines_for(client, sent)]]


def _lines_for(client: _Entry, sent: list[_Entry]) -> list[str]:
    lines = []
    original = previous = _body_of(client)
    first = 1
    for (_, error), same in groupby(sent, lambda entry: (entry.request.post_data.text, _error_of(entry))):
        entries = list(same)
        last = first + len(entries) - 1
        name = f"Request {first}" if first == last else f"Requests {first} to {last}"
        body = _body_of(entries[0])
        how, changes = _changes(original, previous, body)
        lines.append(f"{name}, {how}")
        lines += [f"  {change}" for change in changes[:_MOST_DIFFERENCES]]
        if len(changes) > _MOST_DIFFERENCES:
            lines.append(f"  and {len(changes) - _MOST_DIFFERENCES} more changes")
        if error:
            lines.append(f"  {error[:_LONGEST_ERROR]}")
        previous = body
        first = last + 1
    return lines


def _changes(original: Json, previous: Json, body: Json) -> tuple[str, list[str]]:
    """A repair builds on the request before it, but a search starts again from the client's. The shorter is told."""
    if body == original:
        return "as the client sent it", []
    if body == previous:
        return "the same as the one before", []
    since_original = list(differences(original, body))
    since_previous = list(differences(previous, body))
    if len(since_previous) < len(since_original):
        return "changed from the one before:", since_previous
    return "changed from the client's:", since_original


def _body_of(entry: _Entry) -> Json:
    return read_object(entry.request.post_data.text.encode()) or {}


def _error_of(entry: _Entry) -> str:
    status, body = entry.response.status, entry.response.content.text.encode()
    if status >= 300:
        return f"Upstream answered {status}: {_words_of(body)}"
    whole = read_object(body)
    if whole and whole.get("error"):
        return f"Upstream failed: {_words_of(body)}"
    stream = list(map(events.from_sse, sse.Framer().feed(body + b"\n\n")))
    for event in stream:
        if event.type in events.ERRORS:
            return f"Upstream failed: {_words_of(event.data)}"
        if event.response and event.response.error:
            return f"Upstream failed: {_words_of(encode({'error': event.response.error}))}"
    has_ended = any(event.type in events.TERMINAL for event in stream)
    return f"It broke off: {entry.comment}" if entry.comment and not has_ended else ""


def _words_of(body: bytes) -> str:
    """A gateway's own message may say little, so a body that has more than a message is shown whole."""
    error = ApiError.from_http(400, body)
    if not error.message or b'"metadata"' in body:
        return " ".join(error.text.split())
    details = ", ".join(filter(None, [error.code, error.param]))
    return f"{error.message} ({details})" if details else error.message
