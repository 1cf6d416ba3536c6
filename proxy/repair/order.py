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
    first_intruder: dict[str, int] = {}
    just_called: set[str] = set()
    seen: set[str] = set()
    opening_intruder = None
    moved = 0
    for position, item in enumerate(history):
        if key := key_of(item):
            first_intruder.pop(key, None)
            just_called.update([] if item.get("async") else [key])
            seen.update([key] if history.request.chained else [])
        elif is_output(item) and (key := answered_key(item)):
            just_called.discard(key)
            is_held_upstream = history.request.chained and key not in seen
            before = opening_intruder if is_held_upstream else first_intruder.pop(key, None)
            if before is not None:
                history.move(position, before)
                moved += 1
        elif intrudes(item):
            opening_intruder = position if opening_intruder is None else opening_intruder
            first_intruder |= dict.fromkeys(just_called, position)
            just_called.clear()
    return moved
