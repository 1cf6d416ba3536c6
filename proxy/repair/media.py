"""Images and files that upstream cannot read. Nothing here fetches a URL."""

import binascii
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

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
_DATA = re.compile(rb"(?:data:([^;,]*)[^,]*,)?([A-Za-z0-9+/\r\n]*+)={0,2}\s*")
# How each format that models read begins, and what a whole file has near its end.
_IMAGE_FORMATS = {b"\x89PNG": b"IEND", b"\xff\xd8\xff": b"\xff\xd9", b"GIF8": b";", b"RIFF": b""}
_NEVER_READ = re.compile(
    r"\.(?:svg|bmp|tiff?|heic|heif|avif|ico)$|^data:(?:video/|audio/|application/(?:octet-stream|zip))", re.IGNORECASE
)
_SAMPLED_CHARACTERS = 4096


class Damage(IntEnum):
    NONE = 0
    LIKELY = 1
    CERTAIN = 2


@dataclass
class Media:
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

    @cached_property
    def damage(self) -> Damage:
        is_opaque = self.part.get("file_id") or self.part["type"] in ("input_audio", "input_video", "file")
        if is_opaque:
            return Damage.NONE
        if not self.is_link and (in_data := _damage_in_data(text.as_utf8(self.source), self.is_image)):
            return in_data
        return Damage.LIKELY if _NEVER_READ.search(self.address.partition("?")[0]) else Damage.NONE


def _damage_in_data(source: bytearray, is_image: bool) -> Damage:
    """A wrong start is certain damage. A wrong end is only likely to be, since a file may have more behind it."""
    found = _DATA.fullmatch(source)
    sample = _decoded_ends(source, *found.span(2)) if found else None
    if not found or not sample:
        return Damage.CERTAIN
    mime = found[1] or b""
    first, last = sample
    if is_image:
        end_marks = [mark for magic, mark in _IMAGE_FORMATS.items() if first.startswith(magic)]
        if not end_marks or not mime.startswith(b"image/"):
            return Damage.CERTAIN
        is_sound = end_marks[0] in last
    elif mime == b"application/pdf":
        if b"%PDF" not in first:
            return Damage.CERTAIN
        is_sound = b"%%EOF" in last
    else:
        is_sound = bool(mime)
    return Damage.NONE if is_sound else Damage.LIKELY


def _decoded_ends(source: bytearray, start: int, end: int) -> tuple[bytes, bytes] | None:
    """The first and the last bytes that this stretch of base64 stands for. None if it is empty or is not base64."""
    size = end - start - source.count(b"\n", start, end) - source.count(b"\r", start, end)
    opening = source[start : min(end, start + _SAMPLED_CHARACTERS)].translate(None, b"\r\n")
    ending = source[max(start, end - _SAMPLED_CHARACTERS) : end].translate(None, b"\r\n")
    # Base64 can be decoded only from a multiple of four characters, and up to one.
    if size > len(opening):
        opening = opening[: len(opening) // 4 * 4]
    ending = ending[(len(ending) - size) % 4 :]
    try:
        ends = binascii.a2b_base64(opening + b"=="), binascii.a2b_base64(ending + b"==")
    except binascii.Error:
        return None
    return ends if end > start else None


def _parts_in(item: Json) -> list[object]:
    parts = item.get("content" if type_of(item) == "message" else "output")
    if isinstance(parts, list):
        return parts
    return [parts] if type_of(item) == "computer_call_output" else []


def media_in(history: History) -> Iterator[Media]:
    for position, item in enumerate(history):
        for index, part in enumerate(_parts_in(item)):
            if isinstance(part, dict) and as_text(part.get("type")) in _MEDIA_TYPES:
                yield Media(position, index, part, is_newest(history, position, item))


def is_newest(history: History, position: int, item: Json) -> bool:
    """Whether this is the user's message that ends `input`. Its sender is there to fix it, so it loses nothing."""
    return position == len(history) - 1 and is_message(item, "user") and not wording.is_quote(item)


def pick_at_place(match: Match) -> Targets:
    indexes = [int(step) for step in match.error.path if step.isdecimal()]
    if type_of(match.item) == "computer_call_output" and "output" in match.error.path:
        indexes = [0]  # its screenshot is in no list
    return _widened(match, [media for media in _media_of_named_item(match) if media.index in indexes[:1]])


def pick_in_item(match: Match) -> Targets:
    """Upstream names an item but no part of it, and none of its parts looks broken."""
    return {} if _names_a_part(match) else _widened(match, _media_of_named_item(match))


def _media_of_named_item(match: Match) -> list[Media]:
    return [media for media in media_in(match.history) if media.position in match.named]


def _names_a_part(match: Match) -> bool:
    return any(map(str.isdecimal, match.error.path))


def pick_by_address(match: Match) -> Targets:
    stated = set(_ADDRESS.findall(match.error.text))
    if not stated:
        return {}
    exact = [media for media in media_in(match.history) if media.address in stated]
    without_query = (media for media in media_in(match.history) if media.address.partition("?")[0] in stated)
    return _widened(match, exact or list(without_query))


def pick_only_link(match: Match) -> Targets:
    """A download failed, and upstream does not say which. If it had but one to make, that is the one."""
    is_unnamed_download = "download" in match.error.words.lower() and "://" not in match.error.text
    if not is_unnamed_download or match.history.request.chained:
        return {}
    links = [media for media in media_in(match.history) if media.is_link]
    return _widened(match, links) if len({media.address for media in links}) == 1 else {}


def pick_by_content(match: Match) -> Targets:
    """Upstream does not say which one it means, so the worst are taken. Those that look good are never touched."""
    history = match.history
    words = match.error.words
    if _TRANSIENT.search(words) or _names_a_part(match):
        return {}
    about_images = bool(_ABOUT_IMAGES.search(words))
    suspects = [media for media in media_in(history) if media.is_image == about_images or "download" in words]
    worst = max((media.damage for media in suspects), default=Damage.NONE)
    chosen = [media for media in suspects if media.damage and media.damage == worst]
    return {} if any(media.is_newest for media in chosen) else as_targets(chosen)


def _widened(match: Match, named: list[Media]) -> Targets:
    """The media that upstream names, and others with the same damage. One that looks good is never guessed at."""
    must_stay = _TRANSIENT.search(match.error.words) or any(media.is_newest for media in named)
    if must_stay or not named:
        return {}
    first = named[0]

    def is_as_bad(media: Media) -> bool:
        if any(media.source == each.source for each in named if media.address == each.address):
            return True
        return bool(first.damage) and media.is_image == first.is_image and media.damage >= first.damage

    return as_targets(media for media in media_in(match.history) if not media.is_newest and is_as_bad(media))


def as_targets(chosen: Iterable[Media]) -> Targets:
    """For each item, the indexes of its parts."""
    targets: Targets = {}
    for media in chosen:
        targets[media.position] = (*targets.get(media.position, ()), media.index)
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
            parts = _parts_in(item)
            text_type = "output_text" if is_message(item, "assistant") else "input_text"
            for index in indexes:
                is_image = as_object(parts[index])["type"] in _IMAGE_TYPES
                parts[index] = wording.part_saying(wording.LOST_IMAGE if is_image else wording.LOST_FILE, text_type)
        history.put(position, item)
        replaced += len(indexes)
    return replaced
