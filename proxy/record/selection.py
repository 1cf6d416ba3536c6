"""Which turns are meant: the options of `log`, and the query of the page and of the JSON list."""

import re
from string import digits

from pydantic import BaseModel

from proxy.record.causes import cause_of
from proxy.record.record import Outcome, Record
from proxy.wire.reasons import Reason

AFTER_CLIENT_NAME = (" (", *(separator + digit for separator in "/ " for digit in digits))
"""How the version or the platform begins in a `User-Agent`."""
_AFTER_CLIENT_NAME = re.compile("|".join(map(re.escape, AFTER_CLIENT_NAME)))


def client_name(user_agent: str) -> str:
    """`OpenAI/Python 2.31.0` is a version of `OpenAI/Python`."""
    return _AFTER_CLIENT_NAME.split(user_agent, 1)[0] or user_agent


def unquoted(pasted: str) -> str:
    """An id that is copied from JSON or a chat often brings its quotes and a comma along."""
    return pasted.strip().strip("\"'`“”‘’, ")


class Selection(BaseModel, frozen=True, str_strip_whitespace=True):
    """An empty field selects all."""

    since: str = ""
    until: str = ""
    """When the turn began. Both are timestamps, or the start of one. Counts take them to the whole hour."""
    problems: bool = False
    outcome: tuple[Outcome, ...] = ()
    cause: str = ""
    would: str = ""
    model: str = ""
    client: str = ""
    """A client's name, or its whole `User-Agent`."""
    label: str = ""
    upstream: str = ""
    session: str = ""
    trace_id: str = ""
    tool: str = ""
    """The turns that lost a call of this tool."""
    drills: bool | None = None
    """Only the turns with an injected fault, or none of them."""

    def changed(self, **fields: object) -> "Selection":
        return self.model_copy(update=fields)

    def includes(self, record: Record) -> bool:
        """For a turn that is not in the ledger. An open one has no outcome, and is a problem once it needs help."""
        ended = record.finish_reason != Reason.PENDING
        choices = (
            (self.problems, record.is_problem if ended else record.needed_help),
            (self.outcome, ended and record.outcome in self.outcome),
            (self.cause, ended and cause_of(record) == self.cause),
            (self.would, record.would_chiefly == self.would),
            (self.since, record.time >= self.since),
            (self.until, record.time < self.until),
            (self.model, record.model == self.model),
            (self.client, self.client in (record.client, client_name(record.client or ""))),
            (self.label, record.label == self.label),
            (self.upstream, record.upstream == self.upstream),
            (self.tool, self.tool in record.lost_calls),
            (self.drills is not None, bool(record.injected) == self.drills),
            (self.session, record.session == self.session),
            (self.trace_id, record.trace_id == self.trace_id),
        )
        return all(is_met for is_chosen, is_met in choices if is_chosen)


EVERY_TURN = Selection()
