"""What the settings and the request together ask of the guard."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec import Struct

from proxy.settings import Settings
from proxy.wire.codec import as_text
from proxy.wire.request import Request

# A small MAX_HELD_BYTES must not refuse an ordinary terminal event, which repeats the whole response.
_LEAST_READ_LIMIT = 1024 * 1024
_LONGEST_MODEL_NAME = 256


class Policy(Struct, frozen=True):
    hold_all: bool
    live_reasoning: bool
    fail_on_cut_call: bool
    leak_models: tuple[str, ...]
    head_chars: int
    max_held_bytes: int
    model: str
    tool_names: Collection[str]
    max_output_tokens: int | None
    has_effects: bool
    """Whether sending the request again would do something again."""

    @classmethod
    def of(cls, settings: Settings, request: Request, hold: str | None = None) -> "Policy":
        uses_hosted_mcp = any(tool.get("type") == "mcp" for tool in request.tools)
        return cls(
            hold_all=(hold or settings.hold) == "all",
            live_reasoning=settings.reasoning == "live",
            fail_on_cut_call=settings.on_cut_call == "fail",
            leak_models=settings.leak_models,
            head_chars=settings.leak_head_chars,
            max_held_bytes=settings.max_held_bytes,
            model=request.model,
            tool_names={as_text(tool.get("name")) for tool in request.tools} - {""},
            max_output_tokens=request.max_output_tokens,
            has_effects=request.in_conversation or request.background or uses_hosted_mcp,
        )

    @property
    def read_limit(self) -> int:
        """The size of one event, or of a reply in one piece, past which upstream is broken."""
        return max(self.max_held_bytes, _LEAST_READ_LIMIT)

    def scans(self, model: str) -> bool:
        return bool(model) and _matches(model[-_LONGEST_MODEL_NAME:], self.leak_models)


@lru_cache(maxsize=256)
def _matches(model: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(_bare(model), _bare(pattern)) for pattern in patterns)


def _bare(name: str) -> str:
    return name.rpartition("/")[2].lower()
