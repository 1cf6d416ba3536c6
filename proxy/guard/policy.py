"""What the settings and the request together ask of a turn."""

import math
import re
from collections.abc import Collection
from fnmatch import translate
from functools import lru_cache

from msgspec import Struct

from proxy.settings import Settings
from proxy.wire import events
from proxy.wire.events import Event
from proxy.wire.request import Request

# A small MAX_HELD_BYTES must not refuse an ordinary terminal event, which repeats the whole response.
_LEAST_READ_LIMIT = 1024 * 1024
_LONGEST_MODEL_NAME = 256


class Policy(Struct, frozen=True):
    settings: Settings
    request: Request
    on_socket: bool = False
    is_observing: bool = False
    is_generation: bool = True
    """False for a request such as a compaction, whose reply is not a response to judge."""
    hold_all: bool = False
    client_timeout: float = math.inf
    """How long the client says that it waits for the first byte."""
    may_retry_after_text: bool = False
    """Whether a leak behind a message's first word could still be retried."""

    @property
    def tool_names(self) -> Collection[str]:
        return self.request.tool_names

    @property
    def has_effects(self) -> bool:
        """Whether sending the request again could do something again."""
        return self.request.has_effects or not self.is_generation

    def scans(self, model: str) -> bool:
        """Whether this model's text is scanned for Harmony, the call syntax of OpenAI's models."""
        return bool(model) and _matches(model[-_LONGEST_MODEL_NAME:], self.settings.leak_models)

    @property
    def scans_other_families(self) -> bool:
        return bool(self.settings.leak_models and self.tool_names) and not self.request.asks_for_json

    def to_frame(self, event: Event) -> bytes:
        return events.to_socket(event, self.request.stream_id) if self.on_socket else events.to_sse(event)

    def from_frame(self, frame: bytes) -> Event:
        return events.from_socket(frame) if self.on_socket else events.from_sse(frame)


def read_limit(settings: Settings) -> int:
    """The size of one event, or of a reply in one piece, past which upstream is broken."""
    return max(settings.max_held_bytes, _LEAST_READ_LIMIT)


@lru_cache(maxsize=256)
def _matches(model: str, patterns: tuple[str, ...]) -> bool:
    """From any word boundary, since hosts put their own words first: `us.openai.gpt-5.4`, `ft:gpt-5`."""
    return any(
        re.search(rf"(?<![a-z0-9]){translate(pattern.rpartition('/')[2])}", model, re.IGNORECASE)
        for pattern in patterns
    )
