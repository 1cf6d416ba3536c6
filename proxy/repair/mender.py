"""What one turn does about refusals: it heals by rule, confirms an earlier turn's plan, or searches for a new one."""

from collections import Counter
from dataclasses import dataclass, replace

from proxy.repair.cache import Notes, Plan, RepairCache
from proxy.repair.diagnosis import Cause, Diagnosis, diagnose, is_about_model_output
from proxy.repair.draft import Draft, Version
from proxy.repair.errors import ParsedError
from proxy.repair.history import Fingerprint, History
from proxy.repair.kinds import is_reasoning
from proxy.repair.match import Match
from proxy.repair.plans import Recalled
from proxy.repair.rules import RULES, Rule
from proxy.repair.session import SessionRepairs
from proxy.repair.simplify.search import Search
from proxy.repair.simplify.steps import Steps
from proxy.wire.codec import Json
from proxy.wire.errors import ApiError

MAX_HEAL_ROUNDS = 32
MAX_MEDIA_ROUNDS = 100
"""Upstream names dead links one at a time, and a guess at the next would cost good ones. So they have more rounds."""
MAX_SIMPLIFIED_REQUESTS = 16


@dataclass(frozen=True)
class _Checkpoint:
    """How things stood before this turn simplified anything."""

    error: bytes
    """The digest of the error that the request got then."""
    history: Fingerprint
    version: Version
    steps: Steps
    plans: dict[int, Recalled]
    firings: Counter[Rule]
    notes: Notes


class Mender:
    def __init__(self, draft: Draft, cache: RepairCache, scope: int, may_drop: tuple[str, ...]) -> None:
        self.session = SessionRepairs(cache, scope)
        self.plans = self.session.plans
        self.steps_on_trial: Steps = ()
        """All that this turn has sent since upstream last accepted it."""
        self._draft = draft
        self._cache = cache
        self._may_drop = may_drop
        self._firings: Counter[Rule] = Counter()
        self._times_heard: Counter[bytes] = Counter()
        """How often each error has come, by its digest."""
        self._errors_healed: set[object] = set()
        self._first_named: dict[Rule, Json] = {}
        self._checkpoint: _Checkpoint | None = None
        self._search: Search | None = None
        self._new_plan: Plan | None = None
        self._simplified_requests = 0

    @property
    def kept_bytes(self) -> int:
        return len(self._checkpoint.version.body) if self._checkpoint else 0

    def diagnose(self, error: ApiError, parsed: ParsedError, history: History | None) -> Diagnosis:
        diagnosis = diagnose(error, parsed, history, self._may_drop)
        is_due_to_a_step = self._search is not None and self._search.has_caused(parsed)
        if is_due_to_a_step and diagnosis.cause is Cause.LASTING:
            return Diagnosis(Cause.UNEXPLAINED, is_worth_a_search=True)
        earlier = self.plans.about(parsed.digest)
        was_in_vain = earlier is not None and not earlier.plan.steps
        if was_in_vain and diagnosis.is_worth_a_search:
            return replace(diagnosis, cause=Cause.LASTING, is_worth_a_search=False)
        return diagnosis

    def heal(self, error: ParsedError) -> bool:
        self._times_heard[error.digest] += 1
        if error.is_overflow or is_about_model_output(error):
            return False
        if not self._search:
            return self._apply_a_rule(error) or self._confirm_a_plan(error, has_repeated=False)
        # A step can uncover damage that a rule knows. But damage that the step itself did is no reason to lose more.
        if self._search.has_caused(error) or self._simplified_requests >= MAX_SIMPLIFIED_REQUESTS:
            return False
        is_healed = self._apply_a_rule(error)
        self._simplified_requests += is_healed
        return is_healed

    def simplify(self, error: ApiError) -> bool:
        if not self._search and self._confirm_a_plan(ParsedError.read(error), has_repeated=True):
            return True
        if not self._hear(error):
            return False
        assert self._search
        assert self._checkpoint
        start = self._checkpoint
        self._go_back_to(start)
        found = self._search.next(MAX_SIMPLIFIED_REQUESTS - self._simplified_requests)
        if found is None:
            self.plans.store(start.history, self._cache.new_plan(start.error, ()))
            self.take_back()
            return False
        history, steps = found
        self._new_plan = self._cache.new_plan(start.error, steps)
        self.plans.in_effect += steps
        self._send_on_trial(history, start)
        return True

    def accepted(self) -> None:
        self.plans.settle()
        notes = self.session.notes
        if self._checkpoint and self._new_plan:
            heals = tuple(notes[len(self._checkpoint.notes) :])
            if self._times_heard[self._checkpoint.error] > 1:  # an error that came only once was no refusal
                self.plans.store(self._checkpoint.history, self._new_plan._replace(heals=heals))
            notes = self._checkpoint.notes
        self.session.cache(notes)
        self.session.notes = []
        self.steps_on_trial = ()
        self._end_trial()

    def take_back(self) -> None:
        """Undo all that this turn has simplified."""
        if self._checkpoint:
            self._go_back_to(self._checkpoint)
            self._draft.read_anew()
        self._end_trial()

    def make_way_for_chain(self) -> None:
        """Earlier items are about to be put in front. A search begins again, and a confirmed plan stays."""
        if self._search:
            self.take_back()
        self._end_trial()

    # Rules.

    def _apply_a_rule(self, error: ParsedError) -> bool:
        rules = [rule for rule in RULES if rule.matches(error)]
        if not rules or (history := self._draft.open()) is None:
            return False
        if self._is_out_of_rounds():
            self.session.cache(self.session.notes)  # so that the client's next try goes on from here
            return False
        for rule in rules:
            groups = error.kinds[rule.kind]
            heard = (rule.kind, *groups.values())
            match = Match(
                history=history,
                error=error,
                groups=groups,
                firings=self._firings[rule],
                is_repeated=heard in self._errors_healed,
                first_named=self._first_named.get(rule, {}),
                may_drop=self._may_drop,
            )
            if self.session.apply(rule, match):
                self._firings[rule] += 1
                self._errors_healed.add(heard)
                if is_reasoning(match.item):  # any other item could be large
                    self._first_named.setdefault(rule, match.item)
                self._draft.save(history)
                return True
        return False

    def _is_out_of_rounds(self) -> bool:
        media_rounds = sum(count for rule, count in self._firings.items() if rule.name == "bad_media")
        return media_rounds >= MAX_MEDIA_ROUNDS or self._firings.total() - media_rounds >= MAX_HEAL_ROUNDS

    # The plans of earlier turns.

    def _confirm_a_plan(self, error: ParsedError, *, has_repeated: bool) -> bool:
        """If an earlier turn's search cured this very error, trust its plan one stage further."""
        found = self.plans.about(error.digest)
        if found is None or not found.plan.has_a_next_stage:
            return False
        # A plan that is applied up front meets a turn's first error, which may be chance. That must delete nothing new.
        may_be_chance = found.plan.is_confirmed and not self._checkpoint and not has_repeated
        if may_be_chance and any(step.deletes for step in found.plan.steps):
            return False
        if (history := self._draft.open()) is None:
            return False
        start = self._checkpoint or self._new_checkpoint(error, history)
        if not self._take_next_stage(history, found):
            return False
        self.session.cache(found.plan.heals)
        self.session.repeat(history, after=found.plan.order)
        self._checkpoint = start
        self._send_on_trial(history, start)
        return True

    def _take_next_stage(self, history: History, found: Recalled) -> bool:
        for_old_items = found.plan._replace(is_confirmed=True)
        for_all_items = for_old_items._replace(covers_new_items=True)
        stages = [for_all_items] if found.plan.is_confirmed else [for_old_items, for_all_items]
        if any(self.plans.take(history, found._replace(plan=plan)) for plan in stages):
            return True
        self.plans.known[found.plan.order] = found
        return False

    # The search.

    def _hear(self, error: ApiError) -> bool:
        """Begin a search with this error, or tell it to the one that has begun. False if a search is of no use."""
        parsed = ParsedError.read(error)
        refused = self._draft.open()
        if refused is None or not self.diagnose(error, parsed, refused).is_worth_a_search:
            return False
        if self._search:
            self._search.hear(parsed, refused)
            return True
        if self._checkpoint and self._checkpoint.error == parsed.digest:
            # An earlier turn's plan has been tried in this one, and did not cure the error.
            self.take_back()
            self.plans.forget_unconfirmed()
            return self._hear(error)
        start = self._checkpoint = self._new_checkpoint(parsed, refused)
        self._search = Search(lambda: self._reopen(start), parsed, refused, start.steps)
        return True

    def _reopen(self, start: _Checkpoint) -> History:
        history = self._draft.open(start.version.body)
        assert history is not None
        return history

    def _new_checkpoint(self, error: ParsedError, history: History) -> _Checkpoint:
        return _Checkpoint(
            error=error.digest,
            history=history.digest(),
            version=self._draft.version(),
            steps=self.plans.in_effect,
            plans=self.plans.known.copy(),
            firings=self._firings.copy(),
            notes=self.session.notes.copy(),
        )

    def _go_back_to(self, start: _Checkpoint) -> None:
        self._draft.go_back_to(start.version)
        self.plans.in_effect = start.steps
        self.plans.known = start.plans.copy()
        self._firings = start.firings.copy()
        self.session.notes = start.notes.copy()

    def _send_on_trial(self, history: History, start: _Checkpoint) -> None:
        self.steps_on_trial += self.plans.in_effect[len(start.steps) :]
        self._simplified_requests += 1
        history.repairs["simplified"] = 1
        self._draft.save(history)

    def _end_trial(self) -> None:
        self._checkpoint = None
        self._search = None
        self._new_plan = None
