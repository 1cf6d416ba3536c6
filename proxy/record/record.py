"""The record of a turn. It holds no prompt, output, argument or key."""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice
from time import time_ns
from typing import Any, Literal, get_args
from urllib.parse import quote

import msgspec

from proxy.wire.codec import Json
from proxy.wire.reasons import ASKED_FOR_BY_CLIENT, DOUBTFUL, FAULTS, GOOD, Reason

Outcome = Literal["lost", "failed", "abandoned", "truncated", "suspect", "saved", "repaired", "ok"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)

_ENDED_BY_CLIENT = ASKED_FOR_BY_CLIENT | {Reason.CLIENT_CLOSED}
# These recur on every turn of a session or of a server, so they are no sign of trouble in any one turn.
ROUTINE_REPAIRS = frozenset({"notice", "reminder", "stream_shape"})
INTERVENTIONS = ("retry", "resume", "wait", "drop")
"""What `would` can hold beside the names of repairs, the largest change first."""

# Where each count is in `usage`.
TOKEN_KINDS = {
    "input": (None, "input_tokens"),
    "output": (None, "output_tokens"),
    "cached": ("input_tokens_details", "cached_tokens"),
    "reasoning": ("output_tokens_details", "reasoning_tokens"),
}
MOST_NAMES = 64
_LONGEST_VALUE = 200
_LONGEST_HEADER = 2048
_USAGE_DEPTH = 3
_LARGEST_COUNT = 2**53
_NUMBERS = (int, float, msgspec.Raw)  # the decoder keeps a fraction as its raw text


def timestamp(moment: datetime) -> str:
    """Times are kept as text that sorts."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@lru_cache(maxsize=1)
def _timestamp_of_second(second: int) -> str:
    return timestamp(datetime.fromtimestamp(second, UTC)).removesuffix("000Z")


def _now() -> str:
    """The present as `timestamp` writes it, at a third of the cost."""
    second, millisecond = divmod(time_ns() // 1_000_000, 1000)
    return f"{_timestamp_of_second(second)}{millisecond:03}Z"


def _new_id() -> str:
    """It starts with the time, so that a batch of new ids changes one page of the ledger's index and not one each."""
    return f"turn_{time_ns() // 1_000_000_000 << 48 | random.getrandbits(48):020x}"


def bounded(value: object) -> str | None:
    """A name or an id from outside, at a length that is safe to keep."""
    return value[:_LONGEST_VALUE] if isinstance(value, str) and value else None


class Record(msgspec.Struct, kw_only=True):
    id: str = msgspec.field(default_factory=_new_id)
    time: str = msgspec.field(default_factory=_now)
    model: str | None = None
    client: str | None = None
    label: str | None = None
    session: str | None = None
    trace_id: str | None = None
    mode: str = "guard"
    transport: str = "http"
    upstream: str | None = None
    """Its host and port."""
    stream: bool = False
    status: int | None = None
    response_id: str | None = None
    upstream_response_id: str | None = None
    upstream_request_id: str | None = None
    earlier_request_ids: list[str] = []
    """Upstream's ids for the requests before the last."""
    earlier_response_ids: list[str] = []
    """Upstream's ids for the responses of attempts that were given up."""
    finish_reason: str = Reason.PENDING
    stored_outcome: Outcome | None = msgspec.field(default=None, name="outcome")
    """Set when the turn ends. So an old record keeps the outcome that its own release gave it."""
    output_released: bool = False
    error_code: str | None = None
    error_param: str | None = None
    attempts: int = 0
    upstream_requests: int = 0
    retried: list[str] = []
    resent: list[str] = []
    """The errors after which the request went again unchanged, with no wait for an outage."""
    not_retried: str | None = None
    salvaged: bool = False
    resumed: bool = False
    failed_resumes: int = 0
    empty: bool = False
    """Whether the turn ended with no text and no call for the client."""
    injected: str | None = None
    simplified: list[str] = []
    simplified_in_vain: list[str] = []
    """The steps that were tried, if upstream accepted none of them."""
    may_drop: list[str] = []
    """What MAY_DROP would have to name for the refused request to be mended."""
    filled_in: list[str] = []
    """The kinds of defect that the repair `stream_shape` mended."""
    would: list[str] = []
    repairs: dict[str, int] = {}
    dropped_calls: list[str] = []
    leaked_calls: list[str] = []
    suspect_calls: list[str] = []
    shortened_calls: list[str] = []
    """The suspect calls that the model made after it was told to write less."""
    retried_calls: list[str] = []
    repaired_calls: list[str] = []
    usage: dict[str, Any] | None = None
    extra_usage: dict[str, Any] | None = None
    """The part of `usage` that went on attempts that were given up."""
    unmetered_attempts: int = 0
    """The attempts that were given up and reported no usage."""
    extra_ms: int = 0
    duration_ms: int = 0
    held_ms: int = 0
    waited_ms: int = 0
    waited_for: str | None = None
    wait_causes: list[str] = []
    """Each different cause, in order. The last wait's is also in `waited_for`."""

    @property
    def outcome(self) -> Outcome:
        """The worst thing that happened to the turn."""
        if self.stored_outcome:
            return self.stored_outcome
        reason = self.finish_reason
        if reason == Reason.CLIENT_CLOSED and not self.output_released:
            return "abandoned"
        # A leak is a call that was written as text, so it too never ran.
        if reason == Reason.LEAK:
            return "lost"
        if self.dropped_calls and reason not in ASKED_FOR_BY_CLIENT:
            return "lost"
        if reason in DOUBTFUL:
            return "suspect"
        if reason not in GOOD and not self.salvaged:
            return "failed" if reason in FAULTS else "truncated"
        if self.suspect_calls:
            return "suspect"
        if self.salvaged or self._was_saved_by_sending_again:
            return "saved"
        return "ok" if ROUTINE_REPAIRS.issuperset(self.repairs) else "repaired"

    @property
    def ended_at(self) -> datetime:
        return datetime.fromisoformat(self.time) + timedelta(milliseconds=self.duration_ms)

    @property
    def waited(self) -> bool:
        return bool(self.waited_ms or self.waited_for)

    @property
    def was_sent_again(self) -> bool:
        """For any cause but a repair of the request."""
        return any((self.retried, self.resent, self.resumed, self.waited))

    @property
    def _was_saved_by_sending_again(self) -> bool:
        if self.finish_reason in _ENDED_BY_CLIENT:
            return False
        # Resends come before any simplifying. If that was still needed, they did not save the turn.
        resends_helped = self.resent and not self.simplified
        return any((self.retried, self.resumed, self.waited, resends_helped))

    @property
    def was_told_of_the_limit_in_vain(self) -> bool:
        return self.finish_reason == Reason.MAX_OUTPUT_TOKENS and Reason.MAX_OUTPUT_TOKENS in self.retried

    @property
    def waited_for_each(self) -> list[str]:
        """A record from before release 0.4 has only the last wait's cause."""
        return self.wait_causes or ([self.waited_for] if self.waited_for else [])

    @property
    def calls_with_leaked_syntax(self) -> list[str]:
        return list((Counter(self.suspect_calls) - Counter(self.shortened_calls)).elements())

    @property
    def lost_calls(self) -> list[str]:
        """The tool of each call that never ran. A leak that names no tool counts as one call, with the empty name."""
        if not self.lost_a_call:
            return []
        calls = Counter(self.dropped_calls)
        if self.finish_reason == Reason.LEAK:
            calls |= Counter(self.leaked_calls)  # a call that was both leaked and begun is one call
        return list(calls.elements()) or [""]

    @property
    def needed_help(self) -> bool:
        return self.was_sent_again or not ROUTINE_REPAIRS.issuperset(self.repairs)

    @property
    def has_extra_cost(self) -> bool:
        return bool(self.extra_ms or self.extra_usage or self.unmetered_attempts)

    @property
    def lost_a_call(self) -> bool:
        return self.outcome == "lost"

    @property
    def is_problem(self) -> bool:
        """An observed turn that went well is a problem too, if guarding would have changed it."""
        return self.outcome != "ok" or self.would_chiefly is not None

    @property
    def would_chiefly(self) -> str | None:
        """The largest change that guarding would have made to an observed turn."""
        if ROUTINE_REPAIRS.issuperset(self.would):
            return None
        return next((action for action in INTERVENTIONS if action in self.would), "repair")

    @property
    def ids(self) -> tuple[str | None, ...]:
        last = (self.id, self.response_id, self.upstream_response_id, self.upstream_request_id)
        return *last, *self.earlier_request_ids, *self.earlier_response_ids

    def tokens(self) -> dict[str, int]:
        """The counts that upstream gave, by their names in `TOKEN_KINDS`."""
        return _tokens_in(self.usage) if self.usage else {}

    def extra_tokens(self) -> dict[str, int]:
        return _tokens_in(self.extra_usage) if self.extra_usage else {}

    def add_usage(self, usage: object) -> None:
        if isinstance(usage, dict):
            self.usage = _summed(self.usage or {}, usage, _USAGE_DEPTH)

    def add_extra_usage(self, usage: object) -> None:
        """For an attempt that was given up."""
        if isinstance(usage, dict):
            self.extra_usage = _summed(self.extra_usage or {}, usage, _USAGE_DEPTH)
        else:
            self.unmetered_attempts += 1

    def json(self) -> bytes:
        """It is ASCII, which any database can store, and in which no name can act on a terminal."""
        line = _encode(self if self.stored_outcome else msgspec.structs.replace(self, stored_outcome=self.outcome))
        is_plain = line.isascii() and b"\x7f" not in line
        return line if is_plain else json.dumps(json.loads(line), separators=(",", ":")).encode()

    def headers(self) -> list[tuple[bytes, bytes]]:
        headers = [
            (b"x-turnguard-id", self.id.encode()),
            (b"x-turnguard-finish-reason", self.finish_reason.encode()),
            (b"x-turnguard-attempts", b"%d" % self.attempts),
        ]
        if self.repairs:
            repairs = ", ".join(f"{kind}={count}" for kind, count in self.repairs.items())
            headers.append((b"x-turnguard-repairs", repairs.encode()))
        if self.dropped_calls:
            names = "".join(f"{quote(name, safe='')}," for name in self.dropped_calls)
            if whole_names := names[:_LONGEST_HEADER].rpartition(",")[0]:
                headers.append((b"x-turnguard-dropped-calls", whole_names.encode()))
        return headers


_encode = msgspec.json.Encoder().encode
read_record = msgspec.json.Decoder(Record).decode


def read_stored(text: str, outcome: Outcome) -> Record:
    """Format 1 of the ledger has the outcome only beside the record."""
    record = read_record(text)
    record.stored_outcome = outcome
    return record


def _tokens_in(usage: Json) -> dict[str, int]:
    tokens = {}
    for kind, (group, name) in TOKEN_KINDS.items():
        holder = usage.get(group) if group else usage
        count = holder.get(name) if type(holder) is dict else None
        if type(count) is int and count >= 0:
            tokens[kind] = count
    return tokens


def _summed(total: Json, usage: Json, depth: int) -> Json:
    """Only numbers are kept, whatever else a server puts in `usage`."""
    for name, value in islice(usage.items(), MOST_NAMES):
        kind = type(value)
        if kind is dict:
            before = total.get(name, {})
            if depth and type(before) is dict:
                total[name] = _summed(before, value, depth - 1)
        elif kind in _NUMBERS:
            number = float(bytes(value)) if kind is msgspec.Raw else value
            before = total.get(name, 0)
            if -_LARGEST_COUNT < number < _LARGEST_COUNT and type(before) is not dict:
                total[name] = before + number
    return total
