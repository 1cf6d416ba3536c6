"""The query parameters that choose turns, on the page and in the JSON list."""

from pydantic import BaseModel

from proxy.record.ledger import Selection
from proxy.record.record import Outcome


class Filters(BaseModel, frozen=True, str_strip_whitespace=True):
    problems: bool = False
    outcome: Outcome | None = None
    cause: str = ""
    would: str = ""
    model: str = ""
    client: str = ""
    label: str = ""
    session: str = ""
    trace_id: str = ""

    def selection(self, since: str = "", until: str = "") -> Selection:
        same = self.model_dump(include=set(Filters.model_fields) - {"outcome"})
        return Selection(**same, outcomes=(self.outcome,) if self.outcome else (), since=since, until=until)
