"""Whose turn it was: the client, label, session and trace that a request names."""

import hashlib
import re

from proxy.record.record import Record, bounded
from proxy.wire.request import Request

_SESSION_HEADERS = (b"x-turnguard-session", b"session-id", b"session_id", b"x-session-id")
_TRACEPARENT = re.compile(rb"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


def attribute(
    record: Record, headers: list[tuple[bytes, bytes]], request: Request | None, default_label: str | None
) -> None:
    sent = dict(reversed(headers))  # of two headers with one name, the first counts
    if client := sent.get(b"user-agent"):
        record.client = _text(client)
    # A default taken from a command's name can hold bytes that are not text.
    if label := sent.get(b"x-turnguard-label") or (default_label or "").encode(errors="replace"):
        record.label = _text(label)
    session = next(filter(None, map(sent.get, _SESSION_HEADERS)), None)
    record.session = (_text(session) if session else None) or _session_in(request)
    traceparent = sent.get(b"traceparent")
    if traceparent and (trace := _TRACEPARENT.match(traceparent)):
        record.trace_id = trace[1].decode()


def _text(value: bytes) -> str | None:
    return bounded(value.decode(errors="replace").strip())


def _session_in(request: Request | None) -> str | None:
    if request and request.conversation_id:
        return bounded(request.conversation_id)
    if request and request.prompt_cache_key:
        # Clients put addresses and user names in this key, so only its hash is kept.
        return hashlib.blake2b(request.prompt_cache_key.encode(errors="replace"), digest_size=6).hexdigest()
    return None
