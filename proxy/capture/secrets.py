"""The secrets of one turn, and where they stand in a text."""

import html
import re
from collections.abc import Iterator
from functools import cached_property
from html.entities import codepoint2name
from urllib.parse import unquote

from proxy.upstream.headers import Headers, may_name_the_account

BLANK = "[blanked]"
Span = tuple[int, int]

_NAMES_A_SECRET = re.compile(r"auth|token|secret|key|password|cookie|credential|^sig", re.IGNORECASE)
_SCHEMES = ("bearer", "basic", "token")
_BETWEEN_PARTS = re.compile(r"[\s,;]+")
_KEY_IN_A_PROTOCOL = re.compile(r"api-key\.([^\s,]+)")
# Blanking a shorter value wherever it stands would spoil the text, and protect nothing.
_SHORTEST_SECRET = 4
_SHORTEST_UNNAMED_SECRET = 8
_PLAIN_WORD = re.compile(r"[A-Za-z]{1,15}")
# An echo may be cut short. This much of a secret's start is enough to know it by.
_START_CHARS = 12
_LONGEST_PATTERN_CHARS = 4096
_JSON_ESCAPE = re.compile(r"\\++(?:u([0-9a-fA-F]{4}))?")
_URL_UP_TO_QUERY = r"""(?:[^\s"'<>?:]++|:(?!\\*+/))*+"""
_QUERY = r"""(?:[^\s"'<>\\`)]++|\\++(?:u00[23]\w|/))++"""
_IN_A_URL = (
    re.compile(rf":\\*+/\\*+/{_URL_UP_TO_QUERY}\?({_QUERY})"),
    re.compile(r""":\\*+/\\*+/([^\s"'<>/\\@?]++)@"""),  # a user and a password
)


def names_a_secret(name: str) -> bool:
    return _NAMES_A_SECRET.search(name) is not None


class _Secret:
    def __init__(self, value: str) -> None:
        self._value = value
        self.start = value[:_START_CHARS]
        self.plain_start = _unescaped(self.start)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches its start, and as much of the rest as follows, with any character escaped."""
        start = "".join(map(_any_spelling_of, self.start))
        if len(self._value) < _SHORTEST_UNNAMED_SECRET:
            return re.compile(rf"\b{start}(?!\w)")  # a local server's key may be `test`, which is in `latest`
        rest = self._value[_START_CHARS:_LONGEST_PATTERN_CHARS]
        beyond = r"[\w.+/=-]*" if len(self._value) > _LONGEST_PATTERN_CHARS else ""
        return re.compile(start + "".join(f"{_any_spelling_of(character)}?+" for character in rest) + beyond)


class Secrets:
    def __init__(self) -> None:
        self._known: dict[str, _Secret] = {}

    def add(self, value: str, *, is_sure: bool = True) -> None:
        """Each part of `Bearer KEY` or `a=KEY; b=KEY` is added. If it is not sure to be secret, plain words are not."""
        for part in _BETWEEN_PARTS.split(value):
            after_name = part.partition("=")[2]
            secret = after_name if after_name.strip("=") else part
            looks_like_a_key = len(secret) >= _SHORTEST_UNNAMED_SECRET and not _PLAIN_WORD.fullmatch(secret)
            can_be_a_key = len(secret) >= _SHORTEST_SECRET and secret.lower() not in _SCHEMES
            if looks_like_a_key or (is_sure and can_be_a_key):
                self._known.setdefault(secret, _Secret(secret))

    def add_headers(self, headers: Headers) -> None:
        for raw_name, raw_value in headers:
            name, value = raw_name.decode("latin-1"), raw_value.decode(errors="replace")
            if name == "sec-websocket-protocol":
                self.add(" ".join(_KEY_IN_A_PROTOCOL.findall(value)))
            elif name != "host" and may_name_the_account(raw_name):
                self.add(value, is_sure=names_a_secret(name))

    def add_query(self, query: str) -> None:
        for pair in query.split("&"):
            name, has_value, value = pair.partition("=")
            if name != "api-version":
                secret = value if has_value else name
                for spelling in (secret, unquote(secret)):
                    self.add(spelling, is_sure=names_a_secret(name))

    def spans_in(self, text: str) -> list[Span]:
        """What must be blanked: the secrets, and the query and user of any URL. They are in order and apart."""
        merged: list[Span] = []
        for start, end in sorted(self._find(text)):
            if merged and start <= merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            else:
                merged.append((start, end))
        return merged

    def blank(self, text: str) -> str:
        return blank_spans(text, self.spans_in(text))

    def _find(self, text: str) -> Iterator[Span]:
        for pattern in _IN_A_URL:
            yield from (found.span(1) for found in pattern.finditer(text))
        plain = _unescaped(text)
        for secret in self._known.values():
            if secret.start in text or secret.plain_start in plain:  # far quicker than the pattern
                yield from (found.span() for found in secret.pattern.finditer(text))


def blank_spans(text: str, spans: list[Span], offset: int = 0) -> str:
    """The text may be one piece of that in which the spans were found. It then starts at `offset`."""
    pieces = []
    kept_from = 0
    for start, end in spans:
        if end > offset and start < offset + len(text):
            if start >= offset:
                pieces += [text[kept_from : start - offset], BLANK]
            kept_from = end - offset
    return "".join([*pieces, text[kept_from:]])


def _unescaped(text: str) -> str:
    without_json = _JSON_ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "", text)
    return html.unescape(unquote(without_json))


def _any_spelling_of(character: str) -> str:
    """As it is, or escaped for JSON (up to four times over), for a URL or for HTML."""
    code = ord(character)
    escapes = [rf"\\{{1,16}}+u{code:04x}", f"%{code:02x}", f"&#0*{code};", f"&#x0*{code:x};"]
    if code in codepoint2name:
        escapes.append(f"&{codepoint2name[code]};")
    return rf"(?:(?i:{'|'.join(escapes)})|\\{{0,16}}{re.escape(character)})"
