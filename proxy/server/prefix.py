"""The start of a path may name a profile, a label, or both in either order: `/profiles/voice/labels/billing/v1`."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from proxy.wire.errors import Problem, Refused

MAIN = ""
"""The name of the profile that serves paths which name none."""

_PART = re.compile(r"/(?P<kind>profiles|labels)/(?P<name>[^/]+)")
KEYWORDS = frozenset({"profile", "profiles", "label", "labels"})
_MAY_HAVE_A_KEYWORD = re.compile(r"profile|label|%", re.IGNORECASE)
_NEAR_MISS = Problem(
    404,
    "unknown_profile",
    "Turnguard: a path may start with /profiles/NAME, /labels/NAME or both, as in /profiles/voice/v1. "
    "This one is only like that, so it was sent nowhere.",
)


@dataclass(frozen=True)
class Prefix:
    profile: str
    label: str
    rest: str
    """The path that follows, with its escapes as they came."""


def split_prefix(raw_path: str) -> Prefix | None:
    """Raises `Refused` for a near miss. To pass it on could send one provider's key to another."""
    if not _MAY_HAVE_A_KEYWORD.search(raw_path):
        return None
    names: dict[str, str] = {}
    rest = raw_path
    while part := _PART.match(rest):
        name = unquote(part["name"])
        if part["kind"] in names or name.lower() in KEYWORDS:
            raise Refused(_NEAR_MISS)
        names[part["kind"]] = name
        rest = rest[part.end() :]
    segments = [segment for segment in unquote(rest).lower().split("/") if segment]
    if not KEYWORDS.isdisjoint(segments[:2]):
        raise Refused(_NEAR_MISS)
    if not names:
        return None
    return Prefix(names.get("profiles", MAIN).lower(), names.get("labels", ""), rest or "/")
