"""Which reasoning to leave out. It goes stale oldest first, as when a session changes its account or its provider."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial

from proxy.repair import links
from proxy.repair.history import History
from proxy.repair.kinds import is_reasoning
from proxy.repair.simplify.respell import without_answer_form
from proxy.wire.codec import Json, encode
from proxy.wire.items import is_message


def partial_drops(history: History) -> Iterator[Callable[[History], int]]:
    """The oldest piece, the older half, and all that is older than the user's latest message."""
    pieces = history.where(is_reasoning)
    latest_message = max(history.where(lambda item: is_message(item, "user")), default=0)
    of_earlier_turns = sum(position < latest_message for position in pieces)
    for count in sorted({1, len(pieces) // 2, of_earlier_turns}):
        if 0 < count < len(pieces):
            identities = frozenset(_identity(history.at(position)) for position in pieces[:count])
            yield partial(drop_these, identities=identities)


def drop_these(history: History, *, identities: frozenset[bytes]) -> int:
    chosen = history.where(lambda item: is_reasoning(item) and _identity(item) in identities)
    return _mend_answers(history, links.forget_ids(history, chosen))


def drop_all(history: History) -> int:
    """The ids of other items go too, since upstream may check that each has the reasoning that led to it."""
    return _mend_answers(history, links.forget_all_ids(history))


def _mend_answers(history: History, dropped: int) -> int:
    if dropped:
        history.map(without_answer_form)
    return dropped


def _identity(reasoning: Json) -> bytes:
    return hashlib.sha256(encode([reasoning.get("id"), reasoning.get("encrypted_content")])).digest()
