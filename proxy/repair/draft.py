"""A request's body as it stands, and the account of what was done to it."""

from collections import Counter
from typing import NamedTuple

from proxy.repair import wording
from proxy.repair.history import History
from proxy.wire.body import read_body
from proxy.wire.codec import Bytes
from proxy.wire.request import Request


class Version(NamedTuple):
    body: Bytes
    repairs: Counter[str]
    answered_tools: tuple[str, ...]


class Draft:
    """A request takes much memory, so the client's body is freed once it has been replaced."""

    def __init__(self, request: Request, *, is_rehearsal: bool) -> None:
        self.request = request
        """The request as it is really sent now. The guards judge by it."""
        self.body: Bytes = request.body
        self.changed = False
        self.repairs: Counter[str] = Counter()
        self.answered_tools: list[str] = []
        """The tools whose calls were given an output."""
        self.shown_syntax: tuple[str, ...] = ()
        """How the proxy's quotes begin, if the model is shown any. A model may imitate them."""
        self.is_rehearsal = is_rehearsal
        """Repairs are worked out and counted, but the request goes as it came."""

    def open(self, body: Bytes | None = None) -> History | None:
        """Split the body, unless it is unreadable. The result is large, so it is not kept between repairs."""
        fields = read_body(self.body if body is None else body)
        return None if fields is None else History(self.request, fields)

    def save(self, history: History) -> None:
        self.body = history.write()
        self.changed = True
        self.repairs += history.repairs
        if self.repairs["simplified"]:
            self.repairs["simplified"] = 1  # however many steps it took
        self.answered_tools += history.answered_tools
        self.read_anew()

    def version(self) -> Version:
        return Version(self.body, self.repairs.copy(), tuple(self.answered_tools))

    def go_back_to(self, version: Version) -> None:
        """`save` or `read_anew` has to follow."""
        self._free_sent_body()
        self.body = version.body
        self.repairs = version.repairs.copy()
        self.answered_tools = list(version.answered_tools)

    def read_anew(self) -> None:
        if self.is_rehearsal or not self.changed:
            return
        self._free_sent_body()
        self.request = Request(self.body)
        self.request.outline = []
        self.shown_syntax = wording.QUOTE_OPENINGS if wording.has_quote(self.body) else ()

    def _free_sent_body(self) -> None:
        if self.changed and not self.is_rehearsal:
            self.request.body = b""
