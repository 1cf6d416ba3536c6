"""The body that a turn sends, through every repair that it gets."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from proxy.repair import links, reminder, text, wording
from proxy.repair.cache import CachedRepair, RepairCache
from proxy.repair.diagnosis import Diagnosis, diagnose, is_about_model_output
from proxy.repair.errors import ParsedError
from proxy.repair.history import Fingerprint, History
from proxy.repair.match import Match
from proxy.repair.rules import RULES, Rule
from proxy.repair.session import SessionRepairs
from proxy.repair.simplify.causes import may_simplify
from proxy.repair.simplify.steps import Plan, Simplifier
from proxy.repair.upfront import may_need_repair, repair_up_front
from proxy.wire.codec import Bytes, objects_in
from proxy.wire.errors import ApiError
from proxy.wire.items import is_message
from proxy.wire.request import Request, read_body

MAX_HEAL_ROUNDS = 32
MAX_SIMPLIFIED_REQUESTS = 10


class _Checkpoint(NamedTuple):
    """A request as it was when simplifying began, and the hash of the error that it got."""

    simplifier: Simplifier
    error: bytes
    history: Fingerprint
    body: Bytes
    repairs: Counter[str]
    answered_tools: list[str]
    plan: Plan
    firings: Counter[Rule]
    unconfirmed: list[tuple[Fingerprint, CachedRepair]]


class PendingRequest:
    """A request takes much memory, so this frees its outline at once, and its body when that has been replaced."""

    def __init__(
        self,
        request: Request,
        *,
        tools_as_text: bool = False,
        may_drop: tuple[str, ...] = (),
        cache: RepairCache | None = None,
        account: bytes = b"",
        is_rehearsal: bool = False,
    ) -> None:
        self.request = request
        """The request as it is really sent now. The guards judge by it."""
        self.shown_syntax: tuple[str, ...] = ()
        """How the proxy's quotes begin, if the model is shown any. A model may imitate them."""
        self.tried_steps: list[str] = []
        """The steps of a search that was given up."""
        self._clients_request = request
        self._account = account
        self.body: Bytes = request.body
        self.changed = False
        self.repairs: Counter[str] = Counter()
        self.answered_tools: list[str] = []
        self.is_rehearsal = is_rehearsal
        """Repairs are worked out and counted, but the request goes as it came."""
        self._session = SessionRepairs(cache or RepairCache(), account, request)
        self._as_sent: Fingerprint | None = None
        """Of the client's whole history, before any repair."""
        self._firings: Counter[Rule] = Counter()
        self._errors_healed: set[object] = set()
        self._plan: Plan = ()
        self._checkpoint: _Checkpoint | None = None
        self._simplified_requests = 0
        self._tried: list[str] = []
        self._tools_as_text = tools_as_text
        self._unrepaired: Bytes | None = None
        self._prepare(request)

    @property
    def replacement(self) -> Bytes | None:
        """What to send in place of the request's own body."""
        if self.is_rehearsal:
            return self._unrepaired
        return self.body if self.changed else None

    @property
    def simplified(self) -> list[str]:
        """The steps of simplifying that are in effect."""
        return list(dict.fromkeys(step.name for step in self._plan))

    @property
    def kept_bytes(self) -> int:
        """Each step of simplifying starts from the body as it was."""
        return len(self._checkpoint.body) if self._checkpoint else 0

    def map_ids(self, real_by_shown: Mapping[str, str]) -> None:
        """Name the parent and each referenced item by the id that upstream knows."""
        if self.is_rehearsal and (history := self._open(self._unrepaired or self.request.body)) is not None:
            self._unrepaired = history.write() if links.map_ids(history, real_by_shown) else self._unrepaired
        if (history := self._open(self.body)) is not None and links.map_ids(history, real_by_shown):
            self._session.repeat(history)  # the cache knows a reference by its real id
            self._save(history)

    def prepend(self, items: bytes, parent: str) -> None:
        """Put earlier items, as JSON with commas between them, before `input`, and chain to their own parent."""
        if self._checkpoint:  # simplifying starts again, on the whole
            self._restore(self._checkpoint)
            self._checkpoint = None
        if (history := self._open(self.body)) is not None:
            history.prepend(items)
            history.set_field("previous_response_id", parent or None)
            self._save(history)
            whole = Request(self.body)
            self._clients_request.become_whole(whole)
            self._as_sent = None
            self._prepare(whole)

    def diagnose(self, error: ApiError) -> Diagnosis:
        return diagnose(error, lambda: self._open(self.body))

    def give_up(self) -> None:
        """The turn ends without an acceptance, so no step of a search has helped."""
        if self._checkpoint:
            self._restore(self._checkpoint)
            self._checkpoint = None
        self.tried_steps = list(dict.fromkeys(self._tried))

    def answered_as(self, response_id: str) -> None:
        """Upstream has made this response of the request."""

    def remind_of(self, call_ids: Iterable[str]) -> None:
        """The model was told to shorten these calls. In later requests their outputs say so."""
        self._session.cache.put_shortened(self._account, filter(None, call_ids))

    def assistant_texts(self) -> Iterator[str]:
        for item in self._open(self.body) or ():
            if is_message(item, "assistant"):
                content = item.get("content")
                for said in (content, *(part.get("text") for part in objects_in(content))):
                    if text.is_text(said):
                        yield from text.chunks(said)

    def heal(self, error: ApiError) -> bool:
        """Repair what the error names. False if no rule changes anything."""
        parsed = ParsedError.read(error)
        rules = [rule for rule in RULES if rule.matches(parsed)]
        is_own_doing = self._checkpoint and self._checkpoint.simplifier.blames_trial(parsed)
        if not rules or parsed.is_overflow or is_own_doing or is_about_model_output(error):
            return False
        if self._firings.total() >= MAX_HEAL_ROUNDS:
            self._session.confirm()  # so that the client's next try starts from here
            return False
        if (history := self._open(self.body)) is None:
            return False
        for rule in rules:
            groups = parsed.kinds[rule.kind]
            heard = (rule.kind, *groups.values())
            match = Match(history, parsed, groups, self._firings[rule], heard in self._errors_healed)
            if self._session.apply(rule, match):
                self._firings[rule] += 1
                self._errors_healed.add(heard)
                self._simplified_requests += self._checkpoint is not None
                self._save(history)
                return True
        return False

    def simplify(self, error: ApiError) -> bool:
        """Take the next step towards a plainer history. False if the error has another cause, or no step is left."""
        parsed = ParsedError.read(error)
        if (start := self._checkpoint_for(error, parsed)) is None:
            return False
        self._restore(start)
        has_room = self._simplified_requests < MAX_SIMPLIFIED_REQUESTS
        if not (found := has_room and start.simplifier.next(parsed, start.body)):
            self._session.cache.put_failure(self._session.scope, start.history, start.error)
            self._checkpoint = None
            return False
        history, plan = found
        self._simplified_requests += 1
        self._plan += plan
        self._tried += [step.name for step in plan]
        self._session.note_plan(self._as_sent or start.history, plan)
        self._save(history)
        return True

    def accepted(self) -> None:
        """Upstream took the body, so the repairs that led to it are worth caching."""
        self._session.confirm()
        self._checkpoint = None
        self._tried = []

    def _prepare(self, request: Request) -> None:
        """Make the up-front repairs and the cached ones."""
        is_suspect = may_need_repair(request, tools_as_text=self._tools_as_text)
        shortened = self._session.cache.shortened_among(
            self._account, (item.call_id for item in request.outline if isinstance(item.call_id, str))
        )
        request.outline = []
        is_known = self._session.cache.knows(self._session.scope)
        if (is_suspect or is_known or shortened) and (history := self._open(self.body)) is not None:
            plans = self._session.cached_plans(history) if is_known else []
            history.repairs["reminder"] += reminder.add(history, shortened)
            if is_suspect:
                repair_up_front(history, tools_as_text=self._tools_as_text)
            self._plan += (taken := self._session.repeat(history, plans))
            if taken or history.repairs.total():
                self._save(history)

    def _checkpoint_for(self, error: ApiError, parsed: ParsedError) -> _Checkpoint | None:
        """Where simplifying starts from, or None if it is of no use against this error."""
        history = self._open(self.body)
        if history is None or is_about_model_output(error) or not may_simplify(error, parsed, history):
            return None
        cache, scope = self._session.cache, self._session.scope
        if not self._checkpoint and not cache.has_failed(scope, history.prefixes(), parsed.digest):
            self._checkpoint = _Checkpoint(
                Simplifier(history, parsed, self._plan),
                parsed.digest,
                history.digest(),
                self.body,
                self.repairs.copy(),
                self.answered_tools.copy(),
                self._plan,
                self._firings.copy(),
                self._session.unconfirmed.copy(),
            )
        return self._checkpoint

    def _restore(self, start: _Checkpoint) -> None:
        self.body, self.repairs, self.answered_tools = start.body, start.repairs.copy(), start.answered_tools.copy()
        self._plan, self._firings = start.plan, start.firings.copy()
        self._session.unconfirmed = start.unconfirmed.copy()
        self._read_as_sent()

    def _open(self, body: Bytes) -> History | None:
        """Split a body. That is not kept between repairs: a turn can last minutes, and it is large."""
        if (fields := read_body(body)) is None:
            return None
        history = History(self.request, fields)
        self._as_sent = self._as_sent or history.digest()
        return history

    def _read_as_sent(self) -> None:
        if self.is_rehearsal or not self.changed:
            return
        self._clients_request.body = b""
        self.request = Request(self.body)
        self.request.outline = []
        has_quote = any(b'":"' + opening.encode() in self.body for opening in wording.QUOTE_OPENINGS)
        self.shown_syntax = wording.QUOTE_OPENINGS if has_quote else ()

    def _save(self, history: History) -> None:
        self.body, self.changed = history.write(), True
        self._read_as_sent()
        self.repairs += history.repairs
        if self._plan:
            self.repairs["simplified"] = 1
        self.answered_tools += history.answered_tools
