"""A plain client, which tries nothing twice and objects to anything but a whole response."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

import click
import httpx
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect

from proxy.cli.check.service import Service
from proxy.cli.check.stored import StoredResponses
from proxy.wire import events, sse
from proxy.wire.codec import Json, as_object, as_text, encode, objects_in, read_object
from proxy.wire.errors import ApiError
from proxy.wire.events import Event
from proxy.wire.items import NOTICE_ID_PREFIX, is_whole

TIMEOUT_SECONDS = 60
Outcome = Literal["ok", "error", "damaged", "skipped"]
HALF_A_CALL = "half a call"
NOT_A_STREAM = "not a stream"


class Objection(Exception):
    """Ends a case."""

    def __init__(self, outcome: Outcome, brief: str, cause: str = "", message: str = "") -> None:
        self.outcome = outcome
        self.brief = brief
        """It fits the table, and holds none of upstream's words."""
        self.detail = f"{brief} {cause}".strip()
        """It is fit for a bug report."""
        self.message = message
        """Upstream's own, which may name an account."""


class Unusable(click.ClickException):
    """Its text says why no case can be tried."""


@dataclass
class Response:
    id: str
    text: str
    calls: list[Json]
    usage: Json


Ask = Callable[[Json], Response]


class Client:
    """It talks to the service, or to the proxy at `proxy_url`. It notes in `stored` what upstream was asked to keep."""

    def __init__(self, service: Service, proxy_url: str, stored: StoredResponses) -> None:
        self._stored = stored
        self._endpoint = service.endpoint
        self._proxy_url = proxy_url
        self._outbound_proxy = None if proxy_url else self._endpoint.proxy
        self._headers = service.headers
        self._defaults = {"model": service.model, "store": False, "max_output_tokens": service.token_limit}

    def ask(self, request: Json) -> Response:
        framer = sse.Framer()
        received: list[Event] = []
        body = bytearray()
        try:
            with self._send("POST", "/responses", self._defaults | request | {"stream": True}) as reply:
                if not self._proxy_url and "x-turnguard-id" in reply.headers:
                    raise Unusable(f"{self._endpoint.host} is Turnguard itself; name the API behind it with --upstream")
                if not reply.is_success:
                    raise _objection_to(ApiError.from_http(reply.status_code, reply.read()), reply.status_code)
                for chunk in reply.iter_bytes():
                    body += chunk
                    received += map(events.from_sse, framer.feed(chunk))
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Unusable(f"cannot reach {self._endpoint.host}: {error}") from None
        except httpx.HTTPError as error:
            if not received:
                raise Objection("error", "no reply", f"({type(error).__name__})") from None
        unstreamed = read_object(bytes(body)) or {}
        if request.get("store"):
            self._note_stored(unstreamed or _last_response(received))
        if "output" in unstreamed:
            raise Objection("error", NOT_A_STREAM)
        return _as_response(received)

    def _note_stored(self, response: Json) -> None:
        if response_id := as_text(response.get("id")):
            self._stored.note_ended(response_id)
        if response.get("store") is True:
            self._stored.note_that_server_stores()

    @contextmanager
    def socket(self) -> Iterator[Ask]:
        def ask(request: Json) -> Response:
            connection.send(encode({"type": "response.create"} | self._defaults | request), text=True)
            received = list[Event]()
            while not received or received[-1].type not in events.ENDINGS:
                received.append(events.read(connection.recv(TIMEOUT_SECONDS, decode=False)))
            return _as_response(received)

        url = "ws" + self._url("/responses").removeprefix("http")
        tls = self._endpoint.tls if url.startswith("wss") else None
        try:
            with connect(url, ssl=tls, proxy=self._outbound_proxy, additional_headers=self._headers) as connection:
                yield ask
        except InvalidStatus as error:
            raise Objection("error", "no WebSocket", f"(HTTP {error.response.status_code})") from None
        except (WebSocketException, OSError) as error:
            raise Objection("error", "socket failed", f"({type(error).__name__})") from None

    def delete(self, response_id: str) -> int | None:
        """Upstream's status, or None if it gave none."""
        with suppress(httpx.HTTPError), self._send("DELETE", f"/responses/{quote(response_id, safe='')}") as reply:
            return reply.status_code
        return None

    @contextmanager
    def _send(self, method: str, path: str, body: Json | None = None) -> Iterator[httpx.Response]:
        with (
            httpx.Client(verify=self._endpoint.tls, proxy=self._outbound_proxy, trust_env=False) as http,
            http.stream(method, self._url(path), json=body, headers=self._headers, timeout=TIMEOUT_SECONDS) as reply,
        ):
            yield reply

    def _url(self, path: str) -> str:
        return f"{self._proxy_url}/v1{path}" if self._proxy_url else self._endpoint.url(path, "")


def _last_response(received: list[Event]) -> Json:
    responses = [event.payload().get("response") for event in received if event.response]
    return as_object(responses[-1]) if responses else {}


def _as_response(received: list[Event]) -> Response:
    """As lenient clients do, it takes from the last event whatever was not streamed."""
    ending = next((event.payload() for event in received if event.type in events.ENDINGS), {})
    response = as_object(ending.get("response"))
    listed = objects_in(response.get("output"))
    text = "".join(event.delta or "" for event in received if event.type == events.TEXT_DELTA) or _text_in(listed)
    begun = _calls_among(event.item for event in received if event.type == events.ITEM_ADDED)
    done = _calls_among(event.item for event in received if event.type == events.ITEM_DONE)
    calls = max(done, _calls_among(listed), key=len)

    if len(begun) > len(calls) or not all(map(is_whole, calls)):
        raise Objection("damaged", HALF_A_CALL)
    if "<tool_call>" in text or "to=functions." in text:
        raise Objection("damaged", "call as text")
    if not ending:
        raise (
            Objection("damaged", "half an answer") if text else Objection("error", "no ending", "to a stream of events")
        )
    if not response or response.get("error"):
        raise _objection_to(ApiError.from_event(response or ending), ending.get("status"))
    has_notice = any((event.item_id or "").startswith(NOTICE_ID_PREFIX) for event in received)
    if response.get("status") != "completed" or has_notice:
        raise Objection("error", "cut off")
    if "[turnguard]" in text:
        raise Objection("damaged", "note as answer", "(the model repeated the proxy's note)")
    return Response(as_text(response.get("id")), text, calls, as_object(response.get("usage")))


def _calls_among(items: Iterable[Json | None]) -> list[Json]:
    return [item for item in items if item and item.get("type") == "function_call"]


def _text_in(items: list[Json]) -> str:
    parts = [part for item in items if item.get("type") == "message" for part in objects_in(item.get("content"))]
    return "".join(as_text(part.get("text")) for part in parts)


def _objection_to(error: ApiError, status: object) -> Objection:
    if isinstance(status, int) and 100 <= status < 600:
        return Objection("error", f"HTTP {status}", error.code, error.message)
    return Objection("error", "turn failed", f"({error.code})" if error.code else "", error.message)
