"""Some servers need a call's output to come before anything else does."""

from collections.abc import Callable

from proxy.repair import wording
from proxy.repair.history import History
from proxy.repair.kinds import answered_key, key_of
from proxy.repair.match import Defect
from proxy.wire.codec import Json
from proxy.wire.items import is_output


def put_outputs_first(history: History, _: Defect | None = None) -> int:
    return _move_outputs_ahead_of(history, lambda item: not key_of(item) and not is_output(item))


def settle(history: History) -> None:
    """End a repair. No message that it wrote stays between a call and its output."""
    history.settle()
    if history.has_new_quotes:
        history.has_new_quotes = False
        _move_outputs_ahead_of(history, wording.is_quote)
        history.settle()


def _move_outputs_ahead_of(history: History, intrudes: Callable[[Json], bool]) -> int:
    """Moving the outputs, and not what is in their way, keeps reasoning beside the item that it led to."""
    is_chained = history.request.chained
    in_sight: set[str] = set()
    # By their keys: the calls that no intruder has followed yet, and for the others the position of the first one.
    undisturbed: set[str] = set()
    intruder_after: dict[str, int] = {}
    # A call that upstream holds comes before all items, so the first intruder of all is in its output's way.
    first_intruder = None
    moved = 0
    for position, item in enumerate(history):
        if key := key_of(item):
            intruder_after.pop(key, None)
            if is_chained:
                in_sight.add(key)
            if not item.get("async"):
                undisturbed.add(key)
        elif is_output(item) and (key := answered_key(item)):
            undisturbed.discard(key)
            is_held_upstream = is_chained and key not in in_sight
            intruder = first_intruder if is_held_upstream else intruder_after.pop(key, None)
            if intruder is not None:
                history.move(position, intruder)
                moved += 1
        elif intrudes(item):
            if first_intruder is None:
                first_intruder = position
            intruder_after |= dict.fromkeys(undisturbed, position)
            undisturbed.clear()
    return moved
