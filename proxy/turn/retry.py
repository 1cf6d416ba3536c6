"""What a recovery decides: why the request goes again, what that costs, and what is sent."""

from typing import Literal

from msgspec import Struct

from proxy.guard.assistant_message import AssistantMessage
from proxy.wire.codec import Json
from proxy.wire.items import TAG

FallsBackOn = Literal["refusal", "failure"] | None


def note(text: str) -> Json:
    """The model is told things in one way, which every server takes: a last message from the user."""
    return {"type": "message", "role": "user", "content": f"{TAG} {text}"}


class Retry(Struct, frozen=True):
    kind: Literal["heal", "wait", "retry", "resume"]
    """After a heal or a wait, the request goes again for the same attempt, since nothing was generated."""
    cause: str
    is_free: bool = True
    """Whether it leaves MAX_RETRIES alone."""
    delay: float = 0
    told: list[Json] = []
    """Goes at the end of `input`, for the rest of the turn."""
    shown: list[Json] = []
    """Goes behind that, for the next generation alone."""
    answer: AssistantMessage | None = None
    """The message that is to be resumed."""
    falls_back_on: FallsBackOn = None
    """If what follows is refused, or fails in any way, the turn ends with the present attempt instead."""

    @property
    def generates_again(self) -> bool:
        return self.kind in ("retry", "resume")
