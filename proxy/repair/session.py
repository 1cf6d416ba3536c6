"""One request's use of the cache: it repeats what earlier turns did, and notes its own repairs for later ones."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from proxy.repair import order
from proxy.repair.cache import MOST_PIECES, CachedRepair, Notes, RepairCache
from proxy.repair.history import Fingerprint, History
from proxy.repair.match import Match
from proxy.repair.plans import SessionPlans
from proxy.repair.rules import GlobalRule, Rule, TargetedRule
from proxy.wire.codec import encode


class _Hit(NamedTuple):
    position: int
    piece: Fingerprint
    repair: CachedRepair


class SessionRepairs:
    def __init__(self, cache: RepairCache, scope: int) -> None:
        self.plans = SessionPlans(cache, scope)
        self.notes: Notes = []
        """The repairs of this request, which are cached once upstream has accepted it."""
        self._cache = cache
        self._scope = scope

    def cache(self, notes: Iterable[tuple[Fingerprint, CachedRepair]]) -> None:
        for piece, repair in notes:
            self._cache.repairs.put(self._scope, piece, repair)

    def apply(self, rule: Rule, match: Match) -> bool:
        """True if the rule has changed the request."""
        if isinstance(rule, TargetedRule):
            return self._apply_to_targets(rule, match)
        detail = rule.read(match)
        return detail is not None and self._apply_everywhere(match.history, rule, self._cache.new_repair(rule, detail))

    def has_any_for(self, history: History) -> bool:
        """Whether `repeat` would find a repair or a plan. This only reads, so it is much the quicker."""
        return any(self._hits(history)) or bool(self.plans.recall(history))

    def repeat(self, history: History, after: int = -1) -> None:
        """Make the cached repairs and take the confirmed plans. Their order matters: each knows what the last left."""
        while True:
            hits = [hit for hit in self._hits(history) if hit.repair.order > after]
            plans = [found for found in self.plans.recall(history) if found.plan.order > after]
            orders = [hit.repair.order for hit in hits] + [found.plan.order for found in plans]
            if not orders:
                return
            after = min(orders)
            if due := [hit for hit in hits if hit.repair.order == after]:
                self._repeat_one(history, due)
            else:
                self.plans.take(history, next(found for found in plans if found.plan.order == after))

    def _hits(self, history: History) -> Iterator[_Hit]:
        shelf = self._cache.repairs
        chains = (None, _chain_of(history))
        return (
            _Hit(position, piece, repair)
            for position, piece in history.fingerprints(shelf.size_filter(self._scope))
            for repair in shelf.get(self._scope, piece)
            if repair.chain in chains
        )

    def _repeat_one(self, history: History, hits: list[_Hit]) -> None:
        rule = hits[0].repair.rule
        if isinstance(rule, GlobalRule):
            self._apply_everywhere(history, rule, hits[0].repair)
            return
        context_at = rule.contexts(history)
        hits = [hit for hit in hits if hit.repair.context == context_at(hit.position)]
        if any(hit.repair.is_named for hit in hits):
            _count(history, rule, rule.apply(history, {hit.position: hit.repair.detail for hit in hits}))
            self.notes += [(hit.piece, hit.repair) for hit in hits]

    def _apply_everywhere(self, history: History, rule: GlobalRule, repair: CachedRepair) -> bool:
        """Any piece that the rule changes will bring it back, for the whole request and so for new damage too."""
        history.touched.clear()
        is_repaired = _count(history, rule, rule.apply(history, repair.detail))
        if is_repaired:
            self.notes += [(piece, repair) for piece in history.touched]
        return is_repaired

    def _apply_to_targets(self, rule: TargetedRule, match: Match) -> bool:
        history = match.history
        targets = rule.pick(match)
        if not targets:
            return False
        repair = self._cache.new_repair(rule, chain=_chain_of(history))
        context_at = rule.contexts(history)
        named = targets.keys() & match.named or targets.keys()
        # If there are more than the cache holds, it keeps those that upstream named, and then the latest.
        kept = heapq.nlargest(MOST_PIECES, targets, key=lambda at: (at in named, at))
        notes = [
            (history.fingerprint(at), repair._replace(detail=targets[at], context=context_at(at), is_named=at in named))
            for at in reversed(kept)
            if at >= 0
        ]
        is_repaired = _count(history, rule, rule.apply(history, targets))
        if is_repaired and not match.error.may_pass:
            self.notes += notes
        return is_repaired


def _chain_of(history: History) -> bytes:
    return hashlib.sha256(encode([history.request.conversation_id, history.get("previous_response_id")])).digest()


def _count(history: History, rule: Rule, repaired: int) -> bool:
    if repaired:
        history.repairs[rule.name] += repaired
        order.settle(history)
    return repaired > 0
