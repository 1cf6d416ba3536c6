"""What the settings and the request together ask of a turn."""

import re
from collections.abc import Collection
from fnmatch import translate
from functools import lru_cache

from msgspec import Struct

from proxy.settings import Settings
from proxy.wire.codec import as_text
from proxy.wire.request import Request

# A small MAX_HELD_BYTES must not refuse an ordinary terminal event, which repeats the whole response.
_LEAST_READ_LIMIT = 1024 * 1024
_LONGEST_MODEL_NAME = 256


class Policy(Struct, frozen=True):
    settings: Settings
    request: Request
    tool_names: Collection[str]
    has_effects: bool
    """Whether sending the request again could do something again."""
    hold_all: bool
    max_silence: float
    on_socket: bool
    parent_is_unstored: bool
    """The request continues a response that lives only in upstream's socket, so it cannot be sent twice."""

    @classmethod
    def of(
        cls,
        settings: Settings,
        request: Request,
        *,
        hold: str = "",
        max_silence: float | None = None,
        on_socket: bool = False,
        parent_is_unstored: bool = False,
    ) -> "Policy":
        uses_hosted_mcp = any(tool.get("type") == "mcp" for tool in request.tools)
        return cls(
            settings,
            request,
            tool_names={as_text(tool.get("name")) for tool in request.tools} - {""},
            has_effects=request.in_conversation or request.background or uses_hosted_mcp or not request.readable,
            hold_all=(hold or settings.hold) == "all",
            max_silence=max_silence or settings.max_silence_seconds,
            on_socket=on_socket,
            parent_is_unstored=parent_is_unstored,
        )

    def scans(self, model: str) -> bool:
        return bool(model) and _matches(model[-_LONGEST_MODEL_NAME:], self.settings.leak_models)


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
