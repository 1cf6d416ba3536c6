"""The body that a turn sends, through every repair that it gets."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from itertools import islice

from proxy.repair import links, order, wording
from proxy.repair.cache import MOST_PIECES, CachedRepair, RepairCache
from proxy.repair.case import Case
from proxy.repair.heals import HEALS, Heal, Sweep
from proxy.repair.history import Fingerprint, History
from proxy.repair.refusal import Refusal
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
        self._cache = cache
        self._account = account
        self._firings: dict[Heal, int] = {}
        self._complaints: set[object] = set()
        self._learnt: list[tuple[Fingerprint, CachedRepair]] = []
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
            self._repeat_lessons(history)  # they know a reference by its real id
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

    def _prepare(self, request: Request) -> None:
        """Make the up-front repairs and the remembered ones."""
        is_suspect = may_need_repair(request, tools_as_text=self._tools_as_text)
        request.outline = []
        is_known = self._cache is not None and not self._cache.is_empty and self._cache.knows(self._scope)
        if (is_suspect or is_known) and (history := self._open(self.body)) is not None:
            if is_suspect:
                repair_up_front(history, tools_as_text=self._tools_as_text)
            self._repeat_lessons(history)
            if history.repairs.total():
                self._save(history)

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
        """Mend what the refusal names. False if no rule changes anything."""
        refusal = Refusal.read(error)
        fitting = [heal for heal in HEALS if heal.fits(refusal)]
        if not fitting or refusal.is_overflow:
            return False
        if sum(self._firings.values()) >= MAX_HEAL_ROUNDS:
            self.accepted()  # so that the client's next try starts from here
            return False
        history = self._open(self.body)
        if history is None:
            return False
        for heal in fitting:
            said = refusal.complaints[heal.complaint]
            complaint = (heal.complaint, *said.values())
            if self._try(heal, Case(history, refusal, said, self._firings.get(heal, 0), complaint in self._complaints)):
                self._firings[heal] = self._firings.get(heal, 0) + 1
                self._complaints.add(complaint)
                self._save(history)
                return True
        return False

    def accepted(self) -> None:
        """Upstream took the body, so the heals that led to it are worth remembering."""
        learnt, self._learnt = self._learnt, []
        if self._cache and learnt:
            self._cache.keep(self._scope, learnt)

    def _try(self, heal: Heal, case: Case) -> bool:
        history, number = case.history, self._cache.next_order() if self._cache else 0
        if isinstance(heal, Sweep):
            return self._sweep(history, heal, CachedRepair(number, heal, case.defect(), None))
        targets = heal.pick(case)
        latest = (position for position in islice(reversed(targets), MOST_PIECES) if position >= 0)
        learnt = [(history.fingerprint(at), CachedRepair(number, heal, targets[at], self._chain)) for at in latest]
        if mended := bool(targets) and _count(history, heal, heal.mend(history, targets)):
            self._learnt += learnt
        return mended

    def _sweep(self, history: History, heal: Sweep, lesson: CachedRepair) -> bool:
        """Any of the pieces that a sweep changed brings it back, for the whole history and so for new damage too."""
        history.touched.clear()
        if mended := _count(history, heal, heal.mend(history, lesson.detail)):
            self._learnt += [(fingerprint, lesson) for fingerprint in history.touched]
        return mended

    def _repeat_lessons(self, history: History) -> None:
        done = -1
        while self._cache and (
            due := [
                (position, lesson)
                for position, lesson in self._cache.recall(self._scope, history)
                if lesson.order > done and lesson.chain in (None, self._chain)
            ]
        ):
            first = min((lesson for _, lesson in due), key=lambda lesson: lesson.order)
            heal, done = first.heal, first.order
            if isinstance(heal, Sweep):
                self._sweep(history, heal, first)
            else:
                targets = {position: lesson.detail for position, lesson in due if lesson.order == done}
                _count(history, heal, heal.mend(history, targets))

    @cached_property
    def _scope(self) -> bytes:
        return hashlib.sha256(b"%d %s%s" % (len(self._account), self._account, self.request.model.encode())).digest()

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


def _count(history: History, heal: Heal, mended: int) -> bool:
    if mended:
        history.repairs[heal.name] += mended
        order.settle(history)
    return mended > 0
