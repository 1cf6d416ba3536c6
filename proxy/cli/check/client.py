"""A plain client, which tries nothing twice and objects to anything but a whole response."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

import click
import httpx
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect

from proxy.server.startup import StartError, reach_upstream
from proxy.wire import events, sse
from proxy.wire.codec import Json, as_object, as_text, encode
from proxy.wire.errors import ApiError
from proxy.wire.events import Event
from proxy.wire.items import NOTICE_ID_PREFIX, is_whole

TIMEOUT_SECONDS = 60
Outcome = Literal["ok", "error", "damaged", "skipped"]
HALF_A_CALL = "half a call"

# It bounds the cost of a model that rambles, and leaves room for reasoning.
_MAX_OUTPUT_TOKENS = 2000


class Objection(Exception):
    """Ends a case. `detail` is fit for a bug report. `message` is upstream's, and may name an account."""

    def __init__(self, outcome: Outcome, detail: str, message: str = "") -> None:
        self.outcome, self.detail, self.message = outcome, detail, message


class Unusable(click.ClickException):
    """Its text says why no case can be tried."""


@dataclass
class Response:
    id: str
    text: str
    calls: list[Json]
    usage: Json


Ask = Callable[[Json], Response]


class Service:
    def __init__(self, upstream: str, model: str, key: str = "") -> None:
        self.upstream, self.model, self.key = upstream, model, key
        try:
            # The proxy's own way to upstream, so that both sides trust the same CAs and take the same route.
            self.endpoint = reach_upstream(upstream)
        except StartError as error:
            raise Unusable(str(error)) from None


class Client:
    """It talks to the service, or to the proxy at `proxy_url`. It notes in `stored` what upstream was asked to keep."""

    def __init__(self, service: Service, proxy_url: str, stored: set[str]) -> None:
        self._stored = stored
        self._endpoint = service.endpoint
        self._proxy_url = proxy_url
        self._outbound_proxy = None if proxy_url else self._endpoint.proxy
        self._headers = {"authorization": f"Bearer {service.key}"} if service.key else {}
        self._defaults = {"model": service.model, "store": False, "max_output_tokens": _MAX_OUTPUT_TOKENS}

    def ask(self, request: Json) -> Response:
        framer, received = sse.Framer(), list[Event]()
        try:
            with self._send("POST", "/responses", self._defaults | request | {"stream": True}) as reply:
                if not self._proxy_url and "x-turnguard-id" in reply.headers:
                    raise Unusable(f"{self._endpoint.host} is Turnguard itself; name the API behind it with --upstream")
                if not reply.is_success:
                    raise _objection_to(ApiError.from_http(reply.status_code, reply.read()), reply.status_code)
                for chunk in reply.iter_bytes():
                    received += map(events.from_sse, framer.feed(chunk))
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Unusable(f"cannot reach {self._endpoint.host}: {error}") from None
        except httpx.HTTPError as error:
            if not received:
                raise Objection("error", f"no reply ({type(error).__name__})") from None
        finally:
            if request.get("store"):
                self._stored |= {as_text(event.response.id) for event in received if event.response} - {""}
        return _as_response(received)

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
            raise Objection("error", f"no WebSocket (HTTP {error.response.status_code})") from None
        except (WebSocketException, OSError) as error:
            raise Objection("error", f"the socket failed ({type(error).__name__})") from None

    def delete(self, response_id: str) -> bool:
        """Whether upstream is now without this response."""
        with suppress(httpx.HTTPError), self._send("DELETE", f"/responses/{quote(response_id, safe='')}") as reply:
            return reply.is_success or reply.status_code == 404
        return False

    @contextmanager
    def _send(self, method: str, path: str, body: Json | None = None) -> Iterator[httpx.Response]:
        with (
            httpx.Client(verify=self._endpoint.tls, proxy=self._outbound_proxy, trust_env=False) as http,
            http.stream(method, self._url(path), json=body, headers=self._headers, timeout=TIMEOUT_SECONDS) as reply,
        ):
            yield reply

    def _url(self, path: str) -> str:
        return f"{self._proxy_url}/v1{path}" if self._proxy_url else self._endpoint.url(path, "")


def _as_response(received: list[Event]) -> Response:
    def calls_in(kind: str) -> list[Json]:
        items = [event.item for event in received if event.type == kind and event.item]
        return [item for item in items if item.get("type") == "function_call"]

    text = "".join(event.delta or "" for event in received if event.type == events.TEXT_DELTA)
    begun, done = calls_in(events.ITEM_ADDED), calls_in(events.ITEM_DONE)
    ending = next((event.payload() for event in received if event.type in events.ENDINGS), None)
    if len(begun) > len(done) or not all(map(is_whole, done)):
        raise Objection("damaged", HALF_A_CALL)
    if "<tool_call>" in text or "to=functions." in text:
        raise Objection("damaged", "a call written as text")
    if ending is None:
        raise Objection("damaged", "half an answer") if text else Objection("error", "no whole stream of events")
    response = as_object(ending.get("response"))
    if not response or response.get("error"):
        raise _objection_to(ApiError.from_event(response or ending), ending.get("status"))
    has_notice = any((event.item_id or "").startswith(NOTICE_ID_PREFIX) for event in received)
    if response.get("status") != "completed" or has_notice:
        raise Objection("error", "the response was cut off")
    if "[turnguard]" in text:
        raise Objection("damaged", "the model's answer repeats the proxy's note")
    return Response(as_text(response.get("id")), text, done, as_object(response.get("usage")))


def _objection_to(error: ApiError, status: object) -> Objection:
    detail = f"HTTP {status} {error.code}" if isinstance(status, int) else error.code or "an error"
    return Objection("error", detail.strip(), error.message)
