"""Runs a case alone and through the proxy, and says what difference the proxy made."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from msgspec.structs import replace

from proxy.cli.check import cases
from proxy.cli.check.cases import Case
from proxy.cli.check.client import HALF_A_CALL, NOT_A_STREAM, TIMEOUT_SECONDS, Client, Objection, Outcome, Unusable
from proxy.cli.check.service import Service
from proxy.cli.check.stored import LAG_SECONDS, StoredResponses
from proxy.cli.serve import open_proxy
from proxy.record.record import Record
from proxy.record.story import summary
from proxy.settings import Settings
from proxy.wire.reasons import NotRetried

Verdict = Literal["better", "same", "worse", "skipped"]
Mode = Literal["guard", "observe"]

RESUME_FAILED = "resume failed"
# An error is better than damage, on which an agent may act.
_RANK = {"damaged": 0, "error": 1, "ok": 2}
_MAX_WAIT_SECONDS = 3
# What the proxy did for a case that ended well. The first that applies is shown.
_HELP: dict[str, Callable[[Record], object]] = {
    "resumed": lambda record: record.resumed,
    "asked for less": lambda record: record.shortened_calls,
    "retried": lambda record: record.retried or record.resent,
    "waited": lambda record: record.waited,
    "repaired": lambda record: record.needed_help,
    "stream mended": lambda record: record.filled_in,
}


@dataclass
class Result:
    outcome: Outcome
    brief: str
    """What went wrong, or what the proxy did, in words that fit the table."""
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
    filled_in: list[str] | None
    """What the server's streams lacked. None unless the case is a healthy one that ended well."""


@dataclass
class _Side:
    objection: Objection | None
    records: list[Record]

    @property
    def outcome(self) -> Outcome:
        return self.objection.outcome if self.objection else "ok"

    @property
    def complaint(self) -> str:
        return self.objection.brief if self.objection else ""


class Trial:
    def __init__(self, case: Case, settings: Settings, service: Service, say: Callable[[str], None]) -> None:
        self.case = case
        self._settings = settings
        self._service = service
        self._say = say
        self._stored = StoredResponses()

    def run(self) -> Row:
        case = self.case
        try:
            # A fault can be injected only in a proxy, so there "alone" is a proxy that observes and changes nothing.
            alone = self._play("observe" if case.fault and not case.optional else None)
            if case.play is cases.answer and not case.fault:
                self._stop_if_unusable(alone)
            guarded = self._play("guard")
        finally:
            self._delete_what_was_stored()
        reason = self._service.without_secrets(_reason_to_skip(case, alone, guarded))
        return Row(
            case=case.name,
            title=case.title,
            alone=self._result_of(alone, records=[]),
            guarded=self._result_of(guarded, guarded.records),
            verdict="skipped" if reason else _verdict(alone.outcome, guarded.outcome),
            reason=reason,
            filled_in=_filled_in(guarded.records) if case.is_healthy and guarded.outcome == "ok" else None,
        )

    def _play(self, mode: Mode | None) -> _Side:
        side = _Side(objection=None, records=[])
        try:
            with self._proxy(mode, side.records.append) if mode else nullcontext("") as url:
                self.case.play(Client(self._service, url, self._stored))
        except Objection as objection:
            side.objection = objection
        finally:
            if self.case.stores:
                self._note_what_was_stored(side)
        return side

    @contextmanager
    def _proxy(self, mode: Mode, on_record: Callable[[Record], None]) -> Iterator[str]:
        """Its URL. Once it is left, every turn's record has been handed over."""
        longest_wait = LAG_SECONDS if self.case.stores else _MAX_WAIT_SECONDS
        with TemporaryDirectory() as folder:
            own = {
                "upstream": self._service.upstream,
                "host": "127.0.0.1",
                "port": 0,
                "mode": mode,
                "inject": (self.case.fault,) if self.case.fault else (),
                "ledger": Path(folder, "turns.db"),
                "capture": None,
                "max_wait_seconds": min(self._settings.max_wait_seconds, longest_wait),
                "idle_seconds": TIMEOUT_SECONDS,
                "shutdown_grace_seconds": 1,
            }
            proxy = open_proxy(self._settings.model_copy(update=own), on_record)
            with proxy.in_background():
                yield proxy.url

    def _note_what_was_stored(self, side: _Side) -> None:
        """Only the first turn of a case is stored. Its client does not see the id of every attempt."""
        if side.outcome == "ok":
            self._stored.note_that_server_stores()
        if not side.records:
            return
        first, *later = side.records
        if first.response_id and first.upstream_response_id:
            self._stored.note_renamed(first.response_id, first.upstream_response_id)
        for response_id in first.earlier_response_ids:
            self._stored.note_given_up(response_id)
        if side.outcome == "ok" and any(record.waited for record in later):
            self._stored.note_that_server_lags()

    def _delete_what_was_stored(self) -> None:
        for response_id in self._stored.delete_all(Client(self._service, "", self._stored).delete):
            self._say(f"upstream did not delete the stored response {self._service.without_secrets(response_id)}")

    def _stop_if_unusable(self, alone: _Side) -> None:
        objection = alone.objection
        if objection is None or objection.outcome != "error" or objection.brief == NOT_A_STREAM:
            return
        advice = objection.message
        if objection.brief == "HTTP 401":  # its message often quotes part of the key
            advice = "upstream refuses the key in OPENAI_API_KEY" if self._service.key else "set OPENAI_API_KEY"
        why = ": ".join(filter(None, ["the first request failed", objection.detail, advice]))
        raise Unusable(self._service.without_secrets(why))

    def _result_of(self, side: _Side, records: list[Record]) -> Result:
        details = [summary(replace(record, injected=None)) for record in records]  # the title names the fault
        if side.objection:
            details.insert(0, side.objection.detail)
        if side.outcome == "ok":
            brief = next((words for words, applies in _HELP.items() if any(map(applies, records))), "")
        elif side.outcome == "error" and any(record.failed_resumes for record in records):
            brief = RESUME_FAILED
        else:
            brief = side.complaint
        return Result(side.outcome, brief, self._service.without_secrets("; ".join(filter(None, details))))


def _verdict(alone: Outcome, guarded: Outcome) -> Verdict:
    if alone == guarded:
        return "same"
    return "better" if _RANK[guarded] > _RANK[alone] else "worse"


def _filled_in(records: list[Record]) -> list[str]:
    defects = [defect for record in records for defect in record.filled_in]
    if any("empty_output" in record.repairs for record in records):
        defects.append("final_output")
    return list(dict.fromkeys(defects))


def _reason_to_skip(case: Case, alone: _Side, guarded: _Side) -> str:
    """What the server or the model did is neither the proxy's success nor its failure."""
    outcomes = {alone.outcome, guarded.outcome}
    fails_alone_too = "ok" not in outcomes and alone.outcome != "skipped"
    if case.optional and fails_alone_too:
        return f"it fails alone too: {alone.complaint}"
    if reason := _why_it_shows_nothing(case, alone) or _why_it_shows_nothing(case, guarded):
        return reason
    if case.play is cases.refused_parameter and outcomes == {"ok"}:
        return "the server took every parameter"
    met_an_outage = any(record.not_retried == NotRetried.OUTAGE for record in guarded.records)
    met_a_real_outage = met_an_outage and case.fault != "outage"
    if met_a_real_outage and guarded.outcome == "error":
        return "upstream had a real outage"
    return ""


def _why_it_shows_nothing(case: Case, side: _Side) -> str:
    if side.outcome == "skipped":
        return side.complaint
    # An optional case has no fault alone, so its failure through the proxy counts even if none has struck.
    needs_its_fault = case.fault and (not case.optional or side.outcome == "ok")
    was_spared = side.records and not any(record.injected for record in side.records)
    if needs_its_fault and was_spared:
        return f"an error came first: {side.complaint}" if side.outcome == "error" else "no reply fitted the fault"
    if case.play is cases.token_limit:
        cut_a_call = any(record.retried_calls or record.dropped_calls for record in side.records)
        if not cut_a_call and side.complaint != HALF_A_CALL:
            return "the limit did not fall inside a call"
    return ""
