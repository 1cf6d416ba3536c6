"""What the settings, the request and the retries so far together ask of one attempt."""

import re
from collections.abc import Collection
from fnmatch import translate
from functools import lru_cache

from msgspec import Struct

from proxy.guard.transport import HTTP, Transport
from proxy.settings import Settings
from proxy.wire.request import Request

# A small MAX_HELD_BYTES must not refuse an ordinary terminal event, which repeats the whole response.
_LEAST_READ_LIMIT = 1024 * 1024
_LONGEST_MODEL_NAME = 256


class Policy(Struct, frozen=True):
    settings: Settings
    request: Request
    """The request as it is really sent, with its repairs."""
    transport: Transport = HTTP
    is_generation: bool = True
    """False for a request such as a compaction, whose reply is not a response to judge."""
    inherits_effects: bool = False
    """Whether an earlier turn of the chain has declared a hosted MCP tool."""
    hold_all: bool = False
    """Whether the user asked for each response to be held until it ends."""
    keeps_deltas: bool = True
    """False if the client gets every event directly, so that only those which a verdict depends on need be held."""
    awaits_cause: bool = True
    """Whether a `response.failed` with no cause waits for an `error` event, which is how Azure gives the cause."""
    holds_for_proof: bool = False
    """Whether nothing may leave before the end, since the attempt is a retry that may yet have to be thrown away."""
    may_retry_after_text: bool = False
    """Whether a leak behind a message's first word could still be retried."""
    own_syntax: tuple[str, ...] = ()
    """How the proxy's quotes and notes begin, of those that the model is shown in this request."""

    @property
    def tool_names(self) -> Collection[str]:
        return self.request.tool_names

    @property
    def is_observed(self) -> bool:
        """Whether the client gets upstream's own bytes, whatever is made of them here."""
        return not self.keeps_deltas

    @property
    def is_streamed(self) -> bool:
        return self.request.stream or not self.transport.has_status

    @property
    def has_effects(self) -> bool:
        """Whether sending the request again could do something again, whatever its reply shows."""
        return self.request.has_effects or self.inherits_effects or not self.is_generation

    def scans(self, model: str) -> bool:
        """Whether this model's text is scanned for Harmony, the call syntax of OpenAI's models."""
        return bool(model) and _matches(model[-_LONGEST_MODEL_NAME:], self.settings.leak_models)

    @property
    def scans_other_families(self) -> bool:
        if self.request.asks_for_json:
            return False
        return bool(self.settings.leak_models and self.tool_names)


def read_limit(settings: Settings) -> int:
    """The size of one event, or of a reply in one piece, past which upstream is broken."""
    return max(settings.max_held_bytes, _LEAST_READ_LIMIT)


@lru_cache(maxsize=256)
def _matches(model: str, patterns: tuple[str, ...]) -> bool:
    """A pattern matches from any word boundary, since hosts put their own words first, as in `us.openai.gpt-5.4`."""
    return any(
        re.search(rf"(?<![a-z0-9]){translate(pattern.rpartition('/')[2])}", model, re.IGNORECASE)
        for pattern in patterns
    )
