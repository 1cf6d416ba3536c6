"""A turn as HAR 1.2. The first entry is the client's request, and each later one is a request to upstream.

The requests of a socket are written as those of HTTP, since few tools show the messages of a WebSocket.
"""

import re
from datetime import UTC, datetime
from http.client import responses as status_names
from importlib.metadata import version
from urllib.parse import urlsplit

import msgspec

from proxy.capture.bodies import Body
from proxy.capture.recording import RoundTrip, Transcript
from proxy.capture.secrets import Secrets
from proxy.record.record import Record, timestamp
from proxy.upstream.headers import Headers, encoding_of, header
from proxy.wire.codec import Json

_HARMLESS_HEADER = re.compile(
    rb"accept|content-type|date|user-agent|openai-(?:beta|model|processing-ms|version)|(?:x-|apim-)?request-id"
    rb"|retry-after(?:-ms)?|x-should-retry|x-ratelimit-(?:limit|remaining|reset)(?:-requests|-tokens)?"
    rb"|x-stainless-(?:retry-count|timeout|read-timeout)|x-turnguard-(?:mode|hold|label)"
)
_LEFT_OUT = "The body is left out, since it cannot be searched for secrets."
_OF_THE_CLIENT = "The client's request. What the client got is not kept."


def har_of(transcript: Transcript, record: Record) -> bytes:
    writer = _EntryWriter(transcript, record)
    log = {
        "version": "1.2",
        "creator": {"name": "Turnguard", "version": version("turnguard")},
        "comment": f"{record.id}, with the injected fault {record.injected}" if record.injected else record.id,
        "entries": [writer.clients_entry(), *map(writer.upstreams_entry, transcript.round_trips)],
    }
    return msgspec.json.encode({"log": log})


class _EntryWriter:
    def __init__(self, transcript: Transcript, record: Record) -> None:
        self._transcript = transcript
        self._record = record
        self._secrets = _secrets_of(transcript)
        self._clients_body = self._posted(Body(transcript.request))

    def clients_entry(self) -> Json:
        host = header(self._transcript.head.headers, b"host") or "turnguard"
        return {
            "comment": _OF_THE_CLIENT,
            "startedDateTime": self._record.time,
            "request": self._request(f"http://{host}", self._clients_body),
            "response": self._response(self._record.status or 0, [], {"size": 0, "mimeType": "", "text": ""}),
            **self._timed(self._record.duration_ms / 1000, 0),
        }

    def upstreams_entry(self, trip: RoundTrip) -> Json:
        is_unchanged = trip.request is self._transcript.request
        posted = self._clients_body if is_unchanged else self._posted(Body(trip.request))
        answered_at = trip.answered_at or trip.sent_at
        entry = {
            "startedDateTime": timestamp(datetime.fromtimestamp(trip.sent_at, UTC)),
            "request": self._request(self._upstreams_base(), posted),
            "response": self._response(trip.status, trip.headers, self._content(trip)),
            **self._timed(answered_at - trip.sent_at, (trip.last_read_at or answered_at) - answered_at),
        }
        if trip.failure:
            entry["comment"] = self._secrets.blank(trip.failure)
        return entry

    def _upstreams_base(self) -> str:
        url = urlsplit(self._transcript.upstream_url)
        has_whole_path = self._transcript.head.path.startswith("/openai/")  # as Azure's clients send it
        return f"{url.scheme}://{url.netloc}{'' if has_whole_path else url.path}"

    def _request(self, base: str, posted: Json) -> Json:
        head = self._transcript.head
        names = [self._secrets.blank(pair.partition("=")[0]) for pair in head.query.split("&") if "=" in pair]
        return {
            "method": "POST",
            "url": self._secrets.blank(base + head.path),
            "queryString": [{"name": name, "value": ""} for name in names],
            "postData": posted,
            **self._head(head.headers),
        }

    def _response(self, status: int, headers: Headers, content: Json) -> Json:
        return {
            "status": status,
            "statusText": status_names.get(status, ""),
            "redirectURL": "",
            "content": content,
            **self._head(headers),
        }

    def _head(self, headers: Headers) -> Json:
        kept = [
            {"name": name.decode(), "value": self._secrets.blank(value.decode("latin-1"))}
            for name, value in headers
            if _HARMLESS_HEADER.fullmatch(name)
        ]
        return {"httpVersion": "HTTP/1.1", "headers": kept, "cookies": [], "headersSize": -1, "bodySize": -1}

    def _posted(self, body: Body) -> Json:
        if not body.is_json:
            return {"mimeType": "application/json", "text": "", "comment": _LEFT_OUT}
        return {"mimeType": "application/json", "text": body.blanked(self._secrets)}

    def _content(self, trip: RoundTrip) -> Json:
        mime_type = self._secrets.blank(header(trip.headers, b"content-type")) or "text/event-stream"
        content = {"size": len(trip.reply), "mimeType": mime_type}
        body = Body(trip.reply)
        if encoding_of(trip.headers) or body.has_unreadable_deltas:
            return content | {"text": "", "comment": _LEFT_OUT}
        return content | {"text": body.blanked(self._secrets)}

    def _timed(self, waited: float, received: float) -> Json:
        timings = {"send": 0, "wait": max(0, round(waited * 1000)), "receive": max(0, round(received * 1000))}
        return {"time": sum(timings.values()), "timings": timings, "cache": {}, "_transport": self._record.transport}


def _secrets_of(transcript: Transcript) -> Secrets:
    """A chain's earlier items, or a stored prompt, can bring a tool that the client's request does not have."""
    secrets = Secrets()
    secrets.add_headers(transcript.head.headers)
    secrets.add_query(transcript.head.query)
    secrets.add_query(urlsplit(transcript.upstream_url).query)
    Body(transcript.request).add_secrets_to(secrets)
    for trip in transcript.round_trips:
        if trip.request is not transcript.request:
            Body(trip.request).add_secrets_to(secrets)
        Body(trip.reply).add_secrets_to(secrets)
    return secrets
