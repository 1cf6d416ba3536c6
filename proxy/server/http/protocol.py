"""Chooses between uvicorn's two HTTP parsers.

httptools is the quicker, by a seventh of a small turn's CPU. But it loses the body of a request that offers
`Upgrade: h2c`, as Java's client does, and it sends chunks to HTTP/1.0 clients, such as nginx by default.
So it gets only plain requests. At the first one that is not, h11 takes the connection over for good.
"""

import re
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 256 * 1024

_PLAIN_HEAD = re.compile(
    rb"""
    (?:POST|GET|DELETE) [ ] /[^\x00-\x20\x7f-\xff#]{0,8000} [ ] HTTP/1\.1 \r\n
    (?: (?!(?i:upgrade):) [\w-]++ : [\t -~]*+ \r\n )++
    \r\n
    """,
    re.VERBOSE,
)


class HttpProtocol(HttpToolsProtocol):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._is_reading_a_request = False
        self._head_bytes = 0
        """What has come since the last piece of a body. httptools itself would keep a head of any length."""

    def data_received(self, data: bytes) -> None:
        is_answering = self.cycle is not None and not self.cycle.response_complete
        is_in_an_exchange = self._is_reading_a_request or is_answering
        if is_in_an_exchange or _PLAIN_HEAD.match(data):
            self._head_bytes += len(data)
            super().data_received(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self.transport.close()
        else:
            self._hand_over_to_h11(data)

    def on_message_begin(self) -> None:
        self._is_reading_a_request = True
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_reading_a_request = False
        self._head_bytes = 0
        super().on_message_complete()

    def _hand_over_to_h11(self, data: bytes) -> None:
        """This is how uvicorn hands a connection to its WebSocket protocol."""
        self.connections.discard(self)
        if self.timeout_keep_alive_task:
            self.timeout_keep_alive_task.cancel()
        successor = H11Protocol(self.config, self.server_state, self.app_state)
        successor.connection_made(self.transport)
        if self.flow.write_paused:  # the client has yet to read the last reply
            successor.pause_writing()
        self.transport.set_protocol(successor)
        successor.data_received(data)
