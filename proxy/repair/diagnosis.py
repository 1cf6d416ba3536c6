"""What an error says of its cause, which decides whether the turn waits, sends again, searches or ends."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from proxy.repair.errors import ErrorKind, ParsedError
from proxy.repair.history import History
from proxy.repair.simplify.causes import blames_history, may_simplify
from proxy.wire.errors import ApiError

_MODEL_OUTPUT = re.compile(
    r"model (?:produced|generated)|error parsing tool call|tool_use_failed|failed_generation", re.IGNORECASE
)


class Cause(Enum):
    OUTAGE = auto()
    """It will pass, and blames neither the history nor the model's output. The turn waits."""
    LASTING = auto()
    """The same request would fail again, and no search would help. Unless a rule heals it, the client gets it."""
    MODEL_OUTPUT = auto()
    """The model wrote something that its server could not use. The request goes again, and is never changed."""
    BARE = auto()
    """A 400 or 404 that says nothing. It can be chance only on a route that has answered before."""
    UNEXPLAINED = auto()
    """It may pass, or it may be about the request. The request goes again, and is then simplified."""


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    missing_item: str = ""
    """The id of an item that upstream cannot find."""
    may_drop: tuple[str, ...] = ()
    """What MAY_DROP would have to name for the request to be mended."""


def is_about_model_output(error: ApiError) -> bool:
    return _MODEL_OUTPUT.search(error.text) is not None


def diagnose(error: ApiError, open_history: Callable[[], History | None]) -> Diagnosis:
    if is_about_model_output(error):
        return Diagnosis(Cause.MODEL_OUTPUT)
    if error.is_transient and not blames_history(error):
        return Diagnosis(Cause.OUTAGE)
    parsed = ParsedError.read(error)
    if ErrorKind.UNKNOWN_ITEM in parsed.kinds:
        return Diagnosis(Cause.LASTING, missing_item=parsed.kinds[ErrorKind.UNKNOWN_ITEM]["id"])
    if error.status in (400, 404) and re.fullmatch(r"(?i)\W*(?:bad request|not found)?\W*", parsed.start):
        return Diagnosis(Cause.BARE)
    history = open_history()
    if history is not None and may_simplify(error, parsed, history):
        return Diagnosis(Cause.UNEXPLAINED)
    return Diagnosis(Cause.LASTING)
