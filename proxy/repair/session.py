"""One request's use of the cache: it repeats the repairs of earlier turns, and notes its own for later ones."""

import hashlib
import heapq
from collections.abc import Sequence

from proxy.repair import order
from proxy.repair.cache import MOST_PIECES, CachedRepair, RepairCache
from proxy.repair.history import Fingerprint, History
from proxy.repair.match import Match
from proxy.repair.rules import GlobalRule, Rule, TargetedRule
from proxy.repair.simplify import steps
from proxy.wire.codec import encode
from proxy.wire.request import Request

_Hit = tuple[int, Fingerprint, CachedRepair]
"""A piece's position and fingerprint, and a repair that is cached for it."""


class SessionRepairs:
    def __init__(self, cache: RepairCache, account: bytes, request: Request) -> None:
        self.cache = cache
        # What upstream accepts depends on all of these.
        self.scope = hashlib.sha256(encode([account, request.model, request.prompt_id, request.stored])).digest()
        self.unconfirmed: list[tuple[Fingerprint, CachedRepair]] = []
        """The repairs of this request, which are cached once upstream has accepted it."""
        self._request = request

    def confirm(self) -> None:
        self.cache.put(self.scope, self.unconfirmed)
        self.unconfirmed = []

    def apply(self, rule: Rule, match: Match) -> bool:
        history = match.history
        if isinstance(rule, GlobalRule):
            return self._apply_everywhere(history, rule, self.cache.new_repair(rule, match.defect()))
        if not (targets := rule.pick(match)):
            return False
        repair, context = self.cache.new_repair(rule, chain=self._chain()), rule.contexts(history)
        named = targets.keys() & match.named or targets.keys()
        notes = [
            (history.fingerprint(at), repair._replace(detail=targets[at], context=context(at), is_named=at in named))
            for at in reversed(heapq.nlargest(MOST_PIECES, targets, key=lambda at: (at in named, at)))
            if at >= 0 and not match.error.may_pass
        ]
        if is_repaired := _count(history, rule, rule.apply(history, targets)):
            self.unconfirmed += notes
        return is_repaired

    def note_plan(self, refused: Fingerprint, plan: steps.Plan) -> None:
        """The error may have named no item, so only a history that starts with all of the refused one gets this."""
        self.unconfirmed.append((refused, self.cache.new_repair(None, plan, self._chain())))

    def cached_plans(self, history: History) -> list[_Hit]:
        is_wanted = self.cache.size_filter(self.scope)
        starts = (start for start in history.prefixes() if is_wanted(start[0]))
        return [(0, start, repair) for start in starts for repair in self.cache.get(self.scope, start)]

    def repeat(self, history: History, plans: Sequence[_Hit] = ()) -> steps.Plan:
        """Make the cached repairs in their order, and return the steps of simplifying that were among them."""
        done, chains = -1, (None, self._chain())
        taken: steps.Plan = ()
        while due := [hit for hit in (*plans, *self._hits(history)) if hit[2].order > done and hit[2].chain in chains]:
            first = min((repair for *_, repair in due), key=lambda repair: repair.order)
            done = first.order
            if first.rule is None:
                taken += steps.apply(history, first.detail)
            elif isinstance(first.rule, GlobalRule):
                self._apply_everywhere(history, first.rule, first)
            else:
                self._repeat_targeted(history, first.rule, [hit for hit in due if hit[2].order == done])
        return taken

    def _hits(self, history: History) -> list[_Hit]:
        pieces = history.fingerprints(self.cache.size_filter(self.scope))
        return [(at, piece, repair) for at, piece in pieces for repair in self.cache.get(self.scope, piece)]

    def _repeat_targeted(self, history: History, rule: TargetedRule, hits: list[_Hit]) -> None:
        context = rule.contexts(history)
        hits = [(at, piece, repair) for at, piece, repair in hits if repair.context == context(at)]
        if any(repair.is_named for *_, repair in hits):
            _count(history, rule, rule.apply(history, {at: repair.detail for at, _, repair in hits}))
            self.unconfirmed += [(piece, repair) for _, piece, repair in hits]

    def _apply_everywhere(self, history: History, rule: GlobalRule, repair: CachedRepair) -> bool:
        """Any piece that it changes brings it back, for the whole history and so for new damage too."""
        history.touched.clear()
        if is_repaired := _count(history, rule, rule.apply(history, repair.detail)):
            self.unconfirmed += [(piece, repair) for piece in history.touched]
        return is_repaired

    def _chain(self) -> bytes:
        return hashlib.sha256(encode([self._request.conversation_id, self._request.previous_response_id])).digest()


def _count(history: History, rule: Rule, repaired: int) -> bool:
    if repaired:
        history.repairs[rule.name] += repaired
        order.settle(history)
    return repaired > 0
