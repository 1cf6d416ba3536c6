"""Images and files that upstream cannot read. Nothing here fetches a URL."""

import binascii
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import chain, islice

from proxy.repair import text, wording
from proxy.repair.history import History
from proxy.repair.match import Match, Targets
from proxy.wire.codec import Json, as_object, as_text
from proxy.wire.items import CALL_TYPES, is_message, type_of

_IMAGE_TYPES = ("input_image", "computer_screenshot", "image_url", "image")
_MEDIA_TYPES = (*_IMAGE_TYPES, "input_file", "file", "input_audio", "input_video")
_SOURCES = ("image_url", "file_data", "file_url", "file_id", "data")
_LONGEST_ADDRESS = 8192
_TRANSIENT = re.compile(r"time(?:d )?out", re.IGNORECASE)
_ABOUT_IMAGES = re.compile(r"image|screenshot", re.IGNORECASE)
_ADDRESS = re.compile(r"""\b(?:\w{2,8}://|file[-_])[^\s'"`<>\]]*[^\s'"`<>\].,:;)]""")
_ORIGIN = re.compile(r"\w+://[^/?]*|data:[^;,]*|file[-_]|")
_DATA = re.compile(rb"(?:data:([^;,]*)[^,]*,)?([A-Za-z0-9+/\r\n]*+)={0,2}\s*")
# How each format that models read begins, and what a whole file has near its end.
_IMAGE_FORMATS = {b"\x89PNG": b"IEND", b"\xff\xd8\xff": b"\xff\xd9", b"GIF8": b";", b"RIFF": b""}
_NEVER_READ = re.compile(
    r"\.(?:svg|bmp|tiff?|heic|heif|avif|ico)$|^data:(?:video/|audio/|application/(?:octet-stream|zip))", re.IGNORECASE
)
_SAMPLED_CHARACTERS = 4096
_NAMED_ONE_BY_ONE = 8


class _Damage(IntEnum):
    NONE = 0
    LIKELY = 1
    CERTAIN = 2


@dataclass
class _Media:
    position: int
    index: int
    part: Json
    is_newest: bool
    """Whether it is in the user message that ends `input`, whose sender needs the error."""

    @property
    def is_image(self) -> bool:
        return self.part["type"] in _IMAGE_TYPES

    @cached_property
    def source(self) -> text.Text:
        given = next((self.part[name] for name in _SOURCES if self.part.get(name)), "")
        given = as_object(given).get("url", given)
        return given if text.is_text(given) else ""

    @cached_property
    def address(self) -> str:
        """The URL or file id. Of inline data, only its header."""
        start = text.head(self.source, _LONGEST_ADDRESS)
        return start.partition(",")[0] if start.startswith("data:") else start

    @property
    def is_link(self) -> bool:
        return self.address.lower().startswith(("http://", "https://"))

    @property
    def origin(self) -> str:
        found = _ORIGIN.match(self.address)
        return found[0] if found else ""

    @property
    def damage(self) -> _Damage:
        if self.part.get("file_id") or self.part["type"] in ("input_audio", "input_video", "file"):
            return _Damage.NONE
        found = _Damage.NONE if self.is_link else _damage_in_data(text.as_utf8(self.source), self.is_image)
        return found or _Damage(bool(_NEVER_READ.search(self.address.partition("?")[0])))


def _damage_in_data(source: bytearray, is_image: bool) -> _Damage:
    found = _DATA.fullmatch(source)
    if not found or found.start(2) == found.end(2):
        return _Damage.CERTAIN
    mime, (start, end) = found[1] or b"", found.span(2)
    breaks = source.count(b"\n", start, end) + source.count(b"\r", start, end)
    size = end - start - breaks
    opening = source[start : min(end, start + _SAMPLED_CHARACTERS)].translate(None, b"\r\n")
    ending = source[max(start, end - _SAMPLED_CHARACTERS) : end].translate(None, b"\r\n")
    try:
        first = binascii.a2b_base64(opening[: len(opening) // 4 * 4] if size > len(opening) else opening + b"==")
        last = binascii.a2b_base64(ending[(len(ending) - size) % 4 :] + b"==")
    except binascii.Error:
        return _Damage.CERTAIN
    if is_image:
        marks = [mark for magic, mark in _IMAGE_FORMATS.items() if first.startswith(magic)]
        return _Damage(marks[0] not in last) if marks and mime.startswith(b"image/") else _Damage.CERTAIN
    if mime == b"application/pdf":
        return _Damage(b"%%EOF" not in last) if b"%PDF" in first else _Damage.CERTAIN
    return _Damage(not mime)


def _parts_in(item: Json) -> list[object]:
    parts = item.get("content" if type_of(item) == "message" else "output")
    return parts if isinstance(parts, list) else [parts] if type_of(item) == "computer_call_output" else []


def _media_in(history: History) -> Iterator[_Media]:
    for position, item in enumerate(history):
        for index, part in enumerate(_parts_in(item)):
            if isinstance(part, dict) and as_text(part.get("type")) in _MEDIA_TYPES:
                yield _Media(position, index, part, is_newest(history, position, item))


def is_newest(history: History, position: int, item: Json) -> bool:
    return position == len(history) - 1 and is_message(item, "user") and not wording.is_quote(item)


def pick_at_place(match: Match) -> Targets:
    path = match.error.path
    is_screenshot = type_of(match.item) == "computer_call_output" and "output" in path
    index = 0 if is_screenshot else next((int(step) for step in path if step.isdecimal()), None)
    return _widened(match, [media for media in _media_of_named_item(match) if media.index == index])


def pick_in_item(match: Match) -> Targets:
    """Upstream names an item but no part of it, and none of its parts looks broken."""
    return {} if _names_a_part(match) else _widened(match, _media_of_named_item(match))


def _media_of_named_item(match: Match) -> list[_Media]:
    return [media for media in _media_in(match.history) if media.position in match.named]


def _names_a_part(match: Match) -> bool:
    return any(map(str.isdecimal, match.error.path))


def pick_by_address(match: Match) -> Targets:
    stated = set(_ADDRESS.findall(match.error.text))

    def is_stated(media: _Media) -> bool:
        return media.address in stated or media.address.partition("?")[0] in stated

    exact = [media for media in _media_in(match.history) if media.address in stated] if stated else []
    return _widened(match, exact or (list(filter(is_stated, _media_in(match.history))) if stated else []))


def pick_only_link(match: Match) -> Targets:
    """A download failed, and upstream does not say which. If it had but one to make, that is the one."""
    if "download" not in match.error.words.lower() or "://" in match.error.text or match.history.request.chained:
        return {}
    links = [media for media in _media_in(match.history) if media.is_link]
    return _widened(match, links) if len({media.address for media in links}) == 1 else {}


def pick_by_content(match: Match) -> Targets:
    """Upstream does not say which one it means, so the worst are taken. Those that look good are never touched."""
    history, words = match.history, match.error.words
    if _TRANSIENT.search(words) or _names_a_part(match):
        return {}
    about_images = bool(_ABOUT_IMAGES.search(words))
    damages = {
        (media.position, media.index, media.is_newest): media.damage
        for media in _media_in(history)
        if media.is_image == about_images or "download" in words
    }
    worst = max(damages.values(), default=_Damage.NONE)
    chosen = [place for place, damage in damages.items() if damage and damage == worst]
    return {} if any(newest for *_, newest in chosen) else _as_targets(chosen)


def _widened(match: Match, named: list[_Media]) -> Targets:
    if not named or _TRANSIENT.search(match.error.words) or any(media.is_newest for media in named):
        return {}
    first, damage = named[0], named[0].damage

    def is_as_bad(media: _Media) -> bool:
        if any(media.source == each.source for each in named if media.address == each.address):
            return True
        return bool(damage) and media.is_image == first.is_image and media.damage >= damage

    chosen = chain(filter(is_as_bad, _media_in(match.history)), () if damage else _likely_to_follow(first, match))
    return _as_targets(sorted({(media.position, media.index, False) for media in chosen if not media.is_newest}))


def _likely_to_follow(named: _Media, match: Match) -> list[_Media]:
    """Links expire oldest first, so a long run of errors takes ever more of the next ones, but never the later half."""
    if match.firings < _NAMED_ONE_BY_ONE:
        return []
    # Upstream names the first that it cannot read, so those before it are good.
    later = [
        media
        for media in _media_in(match.history)
        if (media.position, media.index) > (named.position, named.index)
        if media.is_image == named.is_image and media.origin.startswith("data:") == named.origin.startswith("data:")
    ]
    alike = [media for media in later if media.origin == named.origin] or later
    return alike[: min(_NAMED_ONE_BY_ONE << (match.firings - _NAMED_ONE_BY_ONE), len(alike) // 2)]


def count_older_images(history: History) -> int:
    return sum(media.is_image and not media.is_newest for media in _media_in(history))


def blames_newest_image(history: History, position: int | None) -> bool:
    """Whether an error about an image, at this position or at none, is about one in the newest message."""
    newest = [media for media in _media_in(history) if media.is_image and media.is_newest]
    if not newest or position is not None:
        return any(media.position == position for media in newest)
    return any(media.damage for media in newest) or not count_older_images(history)


def drop_oldest_images(history: History, *, count: int) -> int:
    images = ((media.position, media.index, False) for media in _media_in(history) if media.is_image)
    return replace(history, _as_targets(islice(images, count)))


def drop_files(history: History) -> int:
    files = ((media.position, media.index, False) for media in _media_in(history) if not media.is_image)
    return replace(history, _as_targets(files))


def _as_targets(places: Iterable[tuple[int, int, bool]]) -> Targets:
    targets: Targets = {}
    for position, index, _ in places:
        targets[position] = (*targets.get(position, ()), index)
    return targets


def replace(history: History, targets: Targets) -> int:
    replaced = 0
    for position, indexes in targets.items():
        item = history.at(position)
        if is_newest(history, position, item):
            continue
        if type_of(item) == "computer_call_output":
            blank = CALL_TYPES["computer_call"].failure("")
            if item["output"] == blank["output"]:
                continue
            item |= blank
        else:
            parts, text_type = _parts_in(item), "output_text" if is_message(item, "assistant") else "input_text"
            for index in indexes:
                is_image = as_object(parts[index])["type"] in _IMAGE_TYPES
                parts[index] = wording.part_saying(wording.LOST_IMAGE if is_image else wording.LOST_FILE, text_type)
        history.put(position, item)
        replaced += len(indexes)
    return replaced
