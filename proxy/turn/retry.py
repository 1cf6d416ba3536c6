"""What a recovery returns: what to send, what that costs, and what would prove it."""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Literal

from msgspec import Struct

from proxy.guard.assistant_message import AssistantMessage
from proxy.settings import Settings
from proxy.turn.proofs import Proof
from proxy.wire.codec import Json
from proxy.wire.items import TAG


class Kind(StrEnum):
    # After a heal, a wait or a resend, the request is for the same generation, since the model had not begun.
    HEAL = auto()
    WAIT = auto()
    RESEND = auto()
    # A retry and a resume start another generation.
    RETRY = auto()
    RESUME = auto()


class Retry(Struct, frozen=True):
    kind: Kind
    cause: str
    delay: float = 0
    uses_budget: bool = False
    """Whether it counts towards MAX_RETRIES."""
    follows_a_generation: bool = False
    """Whether the model had run, though no item came. That is for the record of what the turn cost."""
    proofs: tuple[Proof, ...] = ()
    """What the turn must end with for this retry to stand."""
    repair: Literal["heal", "simplify"] | None = None
    """How the request is to be changed. If that turns out to change nothing, the next recovery is asked."""
    note: Json | None = None
    """Goes at the end of `input` for the rest of the turn, in place of any earlier note."""
    cut_calls: tuple[str, ...] = ()
    """The tools whose calls this note, or an earlier one, asks the model to shorten."""
    answer: AssistantMessage | None = None
    """The message that is to be resumed."""
    shown: tuple[Json, ...] = ()
    """Goes behind the note, for the next generation alone."""

    @property
    def generates_again(self) -> bool:
        return self.kind in (Kind.RETRY, Kind.RESUME)


def retries_left(retries: Iterable[Retry], settings: Settings) -> int:
    return settings.max_retries - sum(retry.uses_budget for retry in retries)


def as_note(text: str) -> Json:
    """The model is told things in one way, which every server takes: a last message from the user."""
    return {"type": "message", "role": "user", "content": f"{TAG} {text}"}
