"""Runs a case alone and through the proxy, and says what difference the proxy made."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

from msgspec.structs import replace

from proxy.cli.check.cases import CASES, Case, token_limit
from proxy.cli.check.client import HALF_A_CALL, TIMEOUT_SECONDS, Client, Objection, Outcome, Service, Unusable
from proxy.cli.serve import open_proxy
from proxy.record.record import Record
from proxy.record.story import printable, summary
from proxy.settings import Settings
from proxy.wire.reasons import NotRetried

Verdict = Literal["better", "same", "worse", "skipped"]

# An error is better than damage, on which an agent may act.
_RANK = {"damaged": 0, "error": 1, "ok": 2}
_MAX_WAIT_SECONDS = 3
_LONGEST_TEXT = 300
# A local server takes any key, such as "x", and hiding that would garble every word.
_SHORTEST_SECRET = 6


@dataclass
class Result:
    outcome: Outcome
    detail: str


@dataclass
class Row:
    case: str
    title: str
    alone: Result
    guarded: Result
    verdict: Verdict
    reason: str
    """Why it was skipped."""


@dataclass
class Trial:
    case: Case
    settings: Settings
    service: Service
    say: Callable[[str], None]
    _records: list[Record] = field(default_factory=list)
    """Of the side that ran last."""

    def run(self) -> Row:
        case = self.case
        # A fault can be injected only in a proxy, so there "alone" is a proxy that observes and changes nothing.
        alone = self._play("observe" if case.fault and not case.optional else None)
        reason = self._reason_to_skip(alone, guarded=False)
        guarded = self._play("guard")
        reason = reason or self._reason_to_skip(guarded, guarded=True)
        if case.optional and "ok" not in (alone.outcome, guarded.outcome):
            reason = f"it fails alone: {alone.detail}" if alone.outcome != "skipped" else alone.detail
        help_given = [summary(replace(record, injected=None)) for record in self._records]  # the title names the fault
        guarded.detail = self._safe("; ".join(filter(None, [guarded.detail, *help_given])))
        if reason:
            return Row(case.name, case.title, alone, guarded, "skipped", reason)
        gain = _RANK[guarded.outcome] - _RANK[alone.outcome]
        return Row(case.name, case.title, alone, guarded, "better" if gain > 0 else "worse" if gain else "same", "")

    def _play(self, mode: str | None) -> Result:
        self._records.clear()
        try:
            with self._client(mode) as client:
                self.case.play(client)
        except Objection as objection:
            if self.case is CASES[0] and mode is None and objection.outcome == "error":
                raise Unusable(self._why_unusable(objection)) from None
            return Result(objection.outcome, self._safe(objection.detail))
        return Result("ok", "")

    @contextmanager
    def _client(self, mode: str | None) -> Iterator[Client]:
        """Once it is left, the records are whole and what was stored is deleted."""
        with ExitStack() as stack:
            stored: set[str] = set()
            stack.callback(self._delete, stored)
            url = stack.enter_context(self._proxy(mode)) if mode else ""
            yield Client(self.service, url, stored)

    @contextmanager
    def _proxy(self, mode: str) -> Iterator[str]:
        with TemporaryDirectory() as folder:
            own = {
                "upstream": self.service.upstream,
                "host": "127.0.0.1",
                "port": 0,
                "mode": mode,
                "inject": (self.case.fault,) if self.case.fault else (),
                "ledger": Path(folder, "turns.db"),
                "max_wait_seconds": min(self.settings.max_wait_seconds, _MAX_WAIT_SECONDS),
                "idle_seconds": TIMEOUT_SECONDS,
                "shutdown_grace_seconds": 1,
            }
            proxy = open_proxy(self.settings.model_copy(update=own), self._records.append)
            with proxy.in_background():
                yield proxy.url

    def _delete(self, stored: set[str]) -> None:
        """A retried response is stored under another id than the one that the client saw."""
        retried = {record.upstream_response_id for record in self._records if record.response_id in stored}
        for response_id in stored | set(filter(None, retried)):
            if not Client(self.service, "", stored).delete(response_id):
                self.say(f"upstream did not delete the stored response {self._safe(response_id)}")

    def _reason_to_skip(self, result: Result, *, guarded: bool) -> str:
        """What the server or the model did is neither the proxy's success nor its failure."""
        case, records = self.case, self._records
        if result.outcome == "skipped":
            return result.detail
        # An optional case has no fault alone, so its failure through the proxy counts even if none has struck.
        fault_matters = not case.optional or result.outcome == "ok"
        if case.fault and fault_matters and records and not any(record.injected for record in records):
            return f"the fault did not strike ({result.detail or 'no turn fitted it'})"
        if case.play is token_limit:
            cut_a_call = any(record.retried_calls or record.dropped_calls for record in records)
            if not (cut_a_call or result.detail == HALF_A_CALL):
                return "the limit did not fall inside a call"
        if not guarded or result.outcome != "error":
            return ""
        if case.fault != "outage" and any(record.not_retried == NotRetried.OUTAGE for record in records):
            return "upstream had a real outage"
        if case.fault == "cut-answer" and any(record.attempts > 1 and not record.resumed for record in records):
            return "the model did not repeat its answer"
        return ""

    def _why_unusable(self, objection: Objection) -> str:
        if objection.detail.startswith("HTTP 401"):  # its message often quotes part of the key
            advice = "upstream refuses the key in OPENAI_API_KEY" if self.service.key else "set OPENAI_API_KEY"
        else:
            advice = objection.message
        return self._safe(": ".join(filter(None, ["the first request failed", objection.detail, advice])))

    def _safe(self, text: str) -> str:
        """Upstream's words may quote the key, or the query of its address."""
        query = parse_qsl(urlsplit(self.service.upstream).query)
        for secret in (self.service.key, *(value for _, value in query)):
            text = text.replace(secret, "[hidden]") if len(secret) >= _SHORTEST_SECRET else text
        return printable(text[:_LONGEST_TEXT])
