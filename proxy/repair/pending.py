"""The request that a turn sends, through every repair that it gets. This is all that the turn sees of this folder."""

import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping

from proxy.repair import links, reminder, text
from proxy.repair.cache import RepairCache
from proxy.repair.diagnosis import Cause, Diagnosis, is_plain_outage
from proxy.repair.draft import Draft
from proxy.repair.errors import ParsedError
from proxy.repair.mender import Mender
from proxy.repair.simplify.steps import names_of
from proxy.repair.upfront import may_need_repair, repair_up_front
from proxy.wire.codec import Bytes, objects_in
from proxy.wire.errors import ApiError
from proxy.wire.items import is_message
from proxy.wire.request import Request


class PendingRequest(Draft):
    """Every turn makes one, so for a healthy request it only takes a look at the outline, and then frees that."""

    def __init__(
        self,
        request: Request,
        *,
        tools_as_text: bool = False,
        may_drop: tuple[str, ...] = (),
        cache: RepairCache | None = None,
        account: bytes = b"",
        is_rehearsal: bool = False,
        defer: bool = False,
    ) -> None:
        """With `defer`, the caller has to call `prepare` if `needs_preparing`, and can do so on another thread."""
        super().__init__(request, is_rehearsal=is_rehearsal)
        self.tried_steps: list[str] = []
        """The steps of simplifying that were sent and did not help. `give_up` fills it in."""
        self._tools_as_text = tools_as_text
        self._may_drop = may_drop
        self._account = account
        self._cache = cache or RepairCache()
        # A repair that was right for one of these may be wrong for another.
        self._scope = hash((account, request.model, request.prompt_id, request.stored, may_drop))
        self._mender: Mender | None = None
        self._mapped_only: Bytes | None = None
        """What a rehearsal sends, if it has ids to map."""
        self._look_at(request)
        if self.needs_preparing and not defer:
            self.prepare()

    @property
    def replacement(self) -> Bytes | None:
        """What to send in place of the client's own body."""
        if self.is_rehearsal:
            return self._mapped_only
        return self.body if self.changed else None

    @property
    def simplified(self) -> list[str]:
        """The steps of simplifying that are in effect."""
        return names_of(self._mender.plans.in_effect) if self._mender else []

    @property
    def kept_bytes(self) -> int:
        """What is held beside the body."""
        return self._mender.kept_bytes if self._mender else 0

    def assistant_texts(self) -> Iterator[str]:
        """What the assistant has said in the history. A long text comes in pieces."""
        for item in self.open() or ():
            content = item.get("content") if is_message(item, "assistant") else None
            for said in (content, *(part.get("text") for part in objects_in(content))):
                if text.is_text(said):
                    yield from text.chunks(said)

    # Before the request is sent.

    def prepare(self) -> None:
        """Make the up-front repairs and the cached ones."""
        self.needs_preparing = False
        if (history := self.open()) is None:
            return
        history.repairs["reminder"] += reminder.add(history, self._shortened_calls)
        if self._is_suspect:
            repair_up_front(history, tools_as_text=self._tools_as_text)
        self._get_mender().session.repeat(history)
        if history.repairs.total():
            self.save(history)

    def map_ids(self, real_by_shown: Mapping[str, str]) -> None:
        """Name the parent and each referenced item by the id that upstream knows."""
        if self.is_rehearsal:
            unrepaired = self.open(self._mapped_only or self.request.body)
            if unrepaired is not None and links.map_ids(unrepaired, real_by_shown):
                self._mapped_only = unrepaired.write()
        history = self.open()
        if history is not None and links.map_ids(history, real_by_shown):
            self._get_mender().session.repeat(history)  # the cache knows parents and references by their real ids
            self.save(history)

    def prepend(self, items: bytes, parent: str) -> None:
        """Put earlier items, as JSON with commas between them, before `input`, and chain to their own parent."""
        self._get_mender().make_way_for_chain()
        if (history := self.open()) is None:
            return
        history.prepend(items)
        history.set(("previous_response_id",), parent or None)
        self.save(history)
        self._look_at(Request(self.body))
        if self.needs_preparing:
            self.prepare()

    # After an error.

    def diagnose(self, error: ApiError) -> Diagnosis:
        if is_plain_outage(error):
            return Diagnosis(Cause.OUTAGE)
        return self._get_mender().diagnose(error, ParsedError.read(error), self.open())

    def heal(self, error: ApiError) -> bool:
        """Repair what the error names, or apply the plan that it confirms. False if neither changes anything."""
        return self._get_mender().heal(ParsedError.read(error))

    def simplify(self, error: ApiError) -> bool:
        """Go on to the next plainer history. False if a search is of no use against this error, or has nothing left."""
        return self._get_mender().simplify(error)

    # At the end.

    def accepted(self) -> None:
        """Upstream took the body, so what led to it is worth remembering."""
        if self._mender:
            self._mender.accepted()
            self._mender.plans.hand_on(self.request.conversation_id)

    def answered_as(self, response_id: str) -> None:
        """Upstream has made this response of the request."""
        if self._mender:
            self._mender.plans.hand_on(response_id)

    def remind_of(self, call_ids: Iterable[str]) -> None:
        """The model was told to shorten these calls. In later requests their outputs say so."""
        self._cache.shortened_calls.add(self._account, filter(None, call_ids))

    def give_up(self) -> None:
        """The turn ends without an acceptance, so no step that it tried has helped."""
        if self._mender:
            self._mender.take_back()
            self.tried_steps = names_of(self._mender.steps_on_trial)

    def _look_at(self, request: Request) -> None:
        self._is_suspect = may_need_repair(request, tools_as_text=self._tools_as_text)
        self._shortened_calls: Collection[str] = ()
        if self._cache.shortened_calls.was_used:
            call_ids = (item.call_id for item in request.outline if isinstance(item.call_id, str))
            self._shortened_calls = self._cache.shortened_calls.among(self._account, call_ids)
        request.outline = []
        self.needs_preparing = self._is_suspect or bool(self._shortened_calls) or self._has_cached_repairs()

    def _has_cached_repairs(self) -> bool:
        """One session's repair must not put every healthy turn of its account in the queue for repairs."""
        if not self._cache.knows(self._scope):
            return False
        history = self.open()
        return history is not None and self._get_mender().session.has_any_for(history)

    def _get_mender(self) -> Mender:
        if self._mender is None:
            # A cycle would keep the body until the next full collection.
            self._mender = Mender(weakref.proxy(self), self._cache, self._scope, self._may_drop)
        return self._mender
