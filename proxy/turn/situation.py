"""All that a recovery or the gate may know. It is frozen, so they can only decide."""

from enum import Enum, auto

from msgspec import Struct

from proxy.guard.assistant_message import AssistantMessage
from proxy.guard.verdict import Verdict, error_of
from proxy.repair.diagnosis import Cause
from proxy.settings import Settings
from proxy.turn.retry import Retry
from proxy.wire.errors import ApiError


class Answer(Struct, frozen=True):
    """A message that the client has, in whole or in part, and would get twice from another generation."""

    message: AssistantMessage
    text: str
    phase: str
    can_be_resumed: bool


class Received(Struct, frozen=True):
    """What the client has of the turn."""

    has_output: bool
    has_call: bool
    has_json: bool
    """Whether it has some of an answer in JSON, which no second answer could follow."""
    answer: Answer | None


class Tried(Struct, frozen=True):
    """What is known of the attempt that has just ended."""

    had_reply: bool
    has_items: bool
    has_calls: bool
    may_have_acted: bool
    """Whether sending the request again could do something twice."""
    may_have_been_billed: bool
    """Whether upstream worked for long before it failed, though no item came."""
    was_resume: bool
    lacks_only_its_ending: bool
    stated_delay: float | None


class Leeway(Struct, frozen=True):
    """How many more seconds may go by before the client has to get the error."""

    of_client: float
    """The limit that the client's own timeout sets."""
    of_request: float
    """The smaller of `of_client` and what is left of the one wait that a request gets."""
    of_outage: float
    """The smaller of `of_request` and what is left of the one wait that an outage gets."""


class ChainState(Enum):
    NONE = auto()
    """The request does not continue a response that lives only in upstream's socket."""
    KEPT = auto()
    LOST = auto()


class Situation(Struct, frozen=True):
    verdict: Verdict
    cause: Cause | None
    """The cause of upstream's error, if there is an error."""
    names_what_was_just_stored: bool
    """Whether that error is about a parent or an item which upstream has only just made, and may yet find."""
    tried: Tried
    received: Received
    leeway: Leeway
    retries: tuple[Retry, ...]
    settings: Settings
    chain: ChainState
    is_warm_up: bool
    """Whether the request asks for no output, and only fills upstream's cache."""
    is_interrupted: bool
    was_accepted: bool
    """Whether upstream has taken this history in some attempt."""
    route_has_answered: bool

    @property
    def refusal(self) -> ApiError | None:
        """Upstream's error, if it came before any item."""
        return None if self.tried.has_items else error_of(self.verdict)

    @property
    def refusal_of_request(self) -> ApiError | None:
        """The `refusal`, unless it is about the model's output. Such an error echoes that, so it could say anything."""
        return None if self.cause is Cause.MODEL_OUTPUT else self.refusal

    def count(self, cause: str) -> int:
        """How often the request has gone again for this cause."""
        return sum(retry.cause == cause for retry in self.retries)
