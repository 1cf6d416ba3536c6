"""uvicorn's HTTP protocol, made to ignore offers that it cannot take up."""

from collections.abc import Callable
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from proxy.upstream.headers import header, without


class HttpProtocol(HttpToolsProtocol):
    """Ignores an offer to switch to anything but a WebSocket, such as the `Upgrade: h2c` of Java's client.

    The parser takes all that follows such an offer for another protocol, and so would lose the request's body.
    It is given the request again without the offer.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._head_without_offer = b""
        self.parser = self._new_parser()

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade() and header(self.headers, b"upgrade").lower() not in ("", "websocket"):
            method = self.parser.get_method()
            first = b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())
            kept = without(self.headers, (b"upgrade",))
            self._head_without_offer = b"\r\n".join([first, *map(b": ".join, kept), b"", b""])
        else:
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self._head_without_offer:
            super().on_message_complete()

    def _new_parser(self) -> "_Parser":
        parser = _Parser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
        parser.on_upgrade = self._parse_again
        return parser

    def _parse_again(self, rest: bytes) -> bool:
        head, self._head_without_offer = self._head_without_offer, b""
        if head:
            self.parser = self._new_parser()
            self.parser.feed_data(head + rest)
        return bool(head)


class _Parser(httptools.HttpRequestParser):
    on_upgrade: Callable[[bytes], bool]
    """Gets what follows the head, and says whether it has dealt with it."""

    def feed_data(self, data: Any) -> None:
        try:
            super().feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if not self.on_upgrade(data[upgrade.args[0] :]):
                raise
