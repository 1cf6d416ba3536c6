"""What earlier searches found for this session, and how far each finding is trusted.

An error can come by chance, and then whatever is sent next looks like its cure. So a plan earns trust in stages:

    found ──the next turn gets the same error──▶ confirmed ──refused again──▶ covers new items
      │
      └──the next turn is accepted as it is──▶ forgotten

Only a confirmed plan is applied up front, and at first only to the items that were refused.
"""

import hashlib
from typing import NamedTuple

from proxy.repair.cache import Plan, RepairCache
from proxy.repair.history import Fingerprint, History
from proxy.repair.simplify import steps
from proxy.repair.simplify.steps import Steps
from proxy.wire.codec import as_text, encode


class Recalled(NamedTuple):
    key: Fingerprint
    plan: Plan
    old_items: int
    """How many items of this request were in the refused one. A request that chains to its response has none."""


class SessionPlans:
    def __init__(self, cache: RepairCache, scope: int) -> None:
        self.in_effect: Steps = ()
        self.known: dict[int, Recalled] = {}
        """The plans that bear on this request, by their order, as they will stand if it is accepted."""
        self._shelf = cache.plans
        self._scope = scope
        self._lasting: list[Plan] = []

    def recall(self, history: History) -> list[Recalled]:
        """The plans for the responses that this request chains to, and for the histories that it extends."""
        if not self._shelf.knows(self._scope):
            return []
        parents = (as_text(history.get("previous_response_id")), history.request.conversation_id)
        keys = [(_key_of(parent), 0) for parent in parents if parent]
        is_wanted = self._shelf.size_filter(self._scope)
        keys += [(prefix, count) for count, prefix in enumerate(history.prefixes(), 1) if is_wanted(prefix[0])]
        return [Recalled(key, plan, count) for key, count in keys for plan in self._shelf.get(self._scope, key)]

    def take(self, history: History, found: Recalled) -> bool:
        """Apply a plan as far as it is trusted. True if that has changed the request."""
        plan = found.plan
        self.known[plan.order] = found
        if not plan.is_confirmed:
            return False
        if plan.covers_new_items:
            taken = steps.apply(history, plan.steps)
        elif found.old_items:
            with history.only_first(found.old_items):
                taken = steps.apply(history, plan.steps)
        else:
            return False
        self.in_effect += taken
        history.repairs["simplified"] += len(taken)
        return bool(taken)

    def about(self, error: bytes) -> Recalled | None:
        """The latest plan that an error with this digest has led to."""
        fitting = [found for found in self.known.values() if found.plan.error == error]
        return max(fitting, key=lambda found: found.plan.order, default=None)

    def store(self, key: Fingerprint, plan: Plan) -> None:
        self._shelf.put(self._scope, key, plan)
        if plan.steps:
            self._lasting.append(plan)

    def forget_unconfirmed(self) -> None:
        for found in list(self.known.values()):
            if not found.plan.is_confirmed:
                self._shelf.remove(self._scope, found.key, found.plan)
                del self.known[found.plan.order]

    def settle(self) -> None:
        """Upstream has accepted the request. A plan that it did not need was an answer to chance."""
        self.forget_unconfirmed()
        for found in self.known.values():
            self.store(found.key, found.plan)
        self.known = {}

    def hand_on(self, parent: str) -> None:
        """Let a request that chains to this response or conversation find the same plans."""
        for plan in self._lasting if parent else ():
            self._shelf.put(self._scope, _key_of(parent), plan)


def _key_of(parent: str) -> Fingerprint:
    return 0, hashlib.sha256(encode(parent)).digest()
