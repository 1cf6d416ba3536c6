"""The body that a turn sends, through every repair that it gets."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from proxy.repair import links, order, wording
from proxy.repair.cache import MOST_PIECES, CachedRepair, RepairCache
from proxy.repair.errors import ParsedError
from proxy.repair.history import Fingerprint, History
from proxy.repair.match import Match
from proxy.repair.rules import RULES, GlobalRule, Rule
from proxy.repair.upfront import may_need_repair, repair_up_front
from proxy.wire.codec import Bytes, Json, encode
from proxy.wire.errors import ApiError
from proxy.wire.request import Request, read_body

MAX_HEAL_ROUNDS = 32


class PendingRequest:
    """It takes the request's outline over, and its body once that has changed, so that neither outlives its use."""

    def __init__(
        self,
        request: Request,
        *,
        tools_as_text: bool = False,
        cache: RepairCache | None = None,
        account: bytes = b"",
        is_rehearsal: bool = False,
    ) -> None:
        self.request = request
        self.body: Bytes = request.body
        self.changed = False
        self.repairs: Counter[str] = Counter()
        self.answered_tools: list[str] = []
        self.simplified: list[str] = []
        """The steps of simplifying that are in effect."""
        self.is_rehearsal = is_rehearsal
        """Repairs are worked out and counted, but the request goes as it came."""
        self._cache = cache or RepairCache()
        self._account = account
        self._firings: Counter[Rule] = Counter()
        self._errors_healed: set[object] = set()
        self._to_cache: list[tuple[Fingerprint, CachedRepair]] = []
        self._tools_as_text = tools_as_text
        self._unrepaired: Bytes | None = None
        self._prepare(request)

    @property
    def replacement(self) -> Bytes | None:
        """What to send in place of the request's own body."""
        if self.is_rehearsal:
            return self._unrepaired
        return self.body if self.changed else None

    def map_ids(self, real_by_shown: Mapping[str, str]) -> None:
        """Name the parent and each referenced item by the id that upstream knows."""
        if self.is_rehearsal and (history := self._open(self._unrepaired or self.request.body)) is not None:
            self._unrepaired = history.write() if links.map_ids(history, real_by_shown) else self._unrepaired
        if (history := self._open(self.body)) is not None and links.map_ids(history, real_by_shown):
            self._apply_cached(history)  # the cache knows a reference by its real id
            self._save(history)

    def prepend(self, items: bytes, parent: str) -> None:
        """Put earlier items, as JSON with commas between them, before `input`, and chain to their own parent."""
        if (history := self._open(self.body)) is not None:
            history.prepend(items)
            history.set_field("previous_response_id", parent or None)
            self._save(history)
            whole = Request(self.body)
            self.request.previous_response_id, self.request.declares_tools = parent, whole.declares_tools
            self._prepare(whole)

    def simplify(self, error: ApiError) -> bool:
        """Take the next step towards a plainer history. False if the error is of another kind, or no step is left."""
        return False

    def chain_to(self, response_id: str) -> None:
        if (history := self._open(self.body)) is not None:
            history.set_field("previous_response_id", response_id)
            self._save(history)

    def tell_of_cut(self, call: Json) -> bool:
        """Add a call that the token limit cut, and an output that says so. False if that cannot be done."""
        told = wording.cut_by_the_limit(call)
        history = self._open(self.body) if told else None
        if history is None:
            return False
        history.make_list()
        for item in told:
            history.insert(len(history), item)
        self._save(history)
        return True

    def heal(self, error: ApiError) -> bool:
        """Repair what the error names. False if no rule changes anything."""
        parsed = ParsedError.read(error)
        rules = [rule for rule in RULES if rule.matches(parsed)]
        if not rules or parsed.is_overflow:
            return False
        if self._firings.total() >= MAX_HEAL_ROUNDS:
            self.accepted()  # so that the client's next try starts from here
            return False
        if (history := self._open(self.body)) is None:
            return False
        for rule in rules:
            groups = parsed.kinds[rule.kind]
            heard = (rule.kind, *groups.values())
            if self._apply(rule, Match(history, parsed, groups, self._firings[rule], heard in self._errors_healed)):
                self._firings[rule] += 1
                self._errors_healed.add(heard)
                self._save(history)
                return True
        return False

    def accepted(self) -> None:
        """Upstream took the body, so the repairs that led to it are worth caching."""
        self._cache.put(self._scope, self._to_cache)
        self._to_cache = []

    def _prepare(self, request: Request) -> None:
        """Make the up-front repairs and the cached ones."""
        is_suspect = may_need_repair(request, tools_as_text=self._tools_as_text)
        request.outline = []
        if (is_suspect or self._cache.knows(self._scope)) and (history := self._open(self.body)) is not None:
            if is_suspect:
                repair_up_front(history, tools_as_text=self._tools_as_text)
            self._apply_cached(history)
            if history.repairs.total():
                self._save(history)

    def _apply(self, rule: Rule, match: Match) -> bool:
        history = match.history
        if isinstance(rule, GlobalRule):
            return self._apply_everywhere(history, self._cache.new_repair(rule, match.defect()))
        if not (targets := rule.pick(match)):
            return False
        repair = self._cache.new_repair(rule, chain=self._chain)
        context = rule.contexts(history)
        named = targets.keys() & match.named or targets.keys()
        to_cache = [
            (
                history.fingerprint(at),
                repair._replace(detail=targets[at], context=context(at), is_named=at in named),
            )
            for at in heapq.nlargest(MOST_PIECES, targets, key=lambda at: (at in named, at))[::-1]
            if at >= 0 and not match.error.may_pass
        ]
        if repaired := _count(history, rule, rule.apply(history, targets)):
            self._to_cache += to_cache
        return repaired

    def _apply_everywhere(self, history: History, repair: CachedRepair) -> bool:
        """Any piece that it changes brings it back, for the whole history and so for new damage too."""
        history.touched.clear()
        if repaired := _count(history, repair.rule, repair.rule.apply(history, repair.detail)):
            self._to_cache += [(fingerprint, repair) for fingerprint in history.touched]
        return repaired

    def _apply_cached(self, history: History) -> None:
        done = -1
        while due := [
            (at, fingerprint, repair)
            for at, fingerprint in history.fingerprints(self._cache.size_filter(self._scope))
            for repair in self._cache.get(self._scope, fingerprint)
            if repair.order > done and repair.chain in (None, self._chain)
        ]:
            first = min((repair for *_, repair in due), key=lambda repair: repair.order)
            rule, done = first.rule, first.order
            if isinstance(rule, GlobalRule):
                self._apply_everywhere(history, first)
                continue
            context = rule.contexts(history)
            targets = {
                at: (fingerprint, repair)
                for at, fingerprint, repair in due
                if repair.order == done and repair.context == context(at)
            }
            if any(repair.is_named for _, repair in targets.values()):
                _count(history, rule, rule.apply(history, {at: each.detail for at, (_, each) in targets.items()}))
                self._to_cache += targets.values()

    @cached_property
    def _scope(self) -> bytes:
        """What upstream takes depends on all of these, so a cached repair applies only where they are the same."""
        request = self.request
        return hashlib.sha256(encode([self._account, request.model, request.prompt_id, request.stored])).digest()

    @property
    def _chain(self) -> bytes:
        return hashlib.sha256(encode([self.request.conversation_id, self.request.previous_response_id])).digest()

    def _open(self, body: Bytes) -> History | None:
        """Split a body. That is not kept between repairs: a turn can last minutes, and it is large."""
        fields = read_body(body)
        return None if fields is None else History(self.request, fields)

    def _save(self, history: History) -> None:
        self.body, self.changed = history.write(), True
        if not self.is_rehearsal:
            self.request.body = b""
        self.repairs += history.repairs
        self.answered_tools += history.answered_tools


def _count(history: History, rule: Rule, repaired: int) -> bool:
    if repaired:
        history.repairs[rule.name] += repaired
        order.settle(history)
    return repaired > 0
