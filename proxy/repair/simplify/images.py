"""Which images to leave out, for an error that speaks of images but names none. Those of the newest message stay."""

import binascii
import hashlib
import re
import struct
from collections.abc import Callable, Iterator
from functools import partial

from proxy.repair import media, text
from proxy.repair.errors import ParsedError
from proxy.repair.history import History
from proxy.repair.media import Media

Drop = Callable[[History], int]

_TAKES_NO_IMAGES = (
    r"\A(?!.*(?:format|mime|animated|valid image))"
    r".*(?:support\W+(?:\w+\W+)?(?:image|vision|multi.?modal)|only supports? text|text.only|mmproj"
    r"|(?:images?|image_url|vision)\b.{0,30}(?:not|only) (?:supported|allowed|enabled)|not an? multi.?modal)"
)
_TOO_MANY = r"too many|image count|number of images|\d+ image|images? per"
_TOO_LARGE = r"too.(?:large|big|long)|exceed|patches|pixel|dimension|resolution|\bsize\b|\blimit|maximum|larger"
_TOO_SMALL = r"too.small|at least \d|minimum|smaller than the|must be (?:larger|greater)"
_IN_BYTES = r"\d ?[kmg]i?b\b|bytes|(?:file|payload) size"
_BY_SIDE = r"dimension|width|height|\bside\b|\bedge\b"
_MOST_SINGLES = 8
_MOST_TOGETHER = 4
_MOST_HALVINGS = 5
_HEADER_CHARACTERS = 128 * 1024
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)


def drops_for(error: ParsedError, history: History) -> Iterator[Drop]:
    """The ways to drop what the error blames, from the least loss to the most."""
    images = _images(history)
    older = [image for image in images if not image.is_newest]
    if error.says(_TOO_MANY):
        stated = {int(number) for number in re.findall(r"\b\d{1,4}\b", error.start)}
        for limit in sorted((number for number in stated if number < len(images)), reverse=True)[:2]:
            yield partial(keep_newest, count=limit)
        yield partial(keep_newest, count=len(images) - 1)
    elif not error.says(_TAKES_NO_IMAGES):
        yield from _drops_of_suspects(error, older)
    if not error.says(_TAKES_NO_IMAGES):
        newest = len(images) - len(older)
        halves = {len(older) >> halvings for halvings in range(1, _MOST_HALVINGS + 1)} | {1}
        for kept in sorted(halves - {0}, reverse=True):
            yield partial(keep_newest, count=newest + kept)
    yield partial(keep_newest, count=0)


def _drops_of_suspects(error: ParsedError, older: list[Media]) -> Iterator[Drop]:
    """A limit on size is broken by the largest first. Of any other fault, each image is suspected in turn."""
    if error.says(f"{_TOO_LARGE}|{_TOO_SMALL}"):
        measured = [image for image in older if _measure(error, image)]
        measured.sort(key=partial(_measure, error), reverse=not error.says(_TOO_SMALL))
        ranked = list(dict.fromkeys(map(_identity, measured)))
        for count in range(1, min(len(ranked), _MOST_TOGETHER) + 1):
            yield partial(drop_these, identities=frozenset(ranked[:count]))
        older = [image for image in older if not _measure(error, image)]
    # The session has worked until now, so the latest image is the likeliest.
    for identity in list(dict.fromkeys(map(_identity, reversed(older))))[:_MOST_SINGLES]:
        yield partial(drop_these, identities=frozenset([identity]))


def blames_newest_message(error: ParsedError, history: History) -> bool:
    """Whether an error about an image is about one that its sender is waiting to hear of."""
    images = _images(history)
    newest = [image for image in images if image.is_newest]
    if error.position is not None or not newest:
        return any(image.position == error.position for image in newest)
    is_likely_culprit = len(newest) == len(images) or any(image.damage for image in newest)
    if is_likely_culprit or error.says(_TAKES_NO_IMAGES):
        return True
    if error.says(_TOO_LARGE) and not error.says(f"{_TOO_MANY}|{_TOO_SMALL}"):
        return max(images, key=partial(_measure, error)).is_newest
    return False


def keep_newest(history: History, *, count: int) -> int:
    images = _images(history)
    return media.replace(history, media.as_targets(images[: max(len(images) - count, 0)]))


def drop_these(history: History, *, identities: frozenset[bytes]) -> int:
    chosen = (image for image in _images(history) if _identity(image) in identities)
    return media.replace(history, media.as_targets(chosen))


def drop_files(history: History) -> int:
    return media.replace(history, media.as_targets(each for each in media.media_in(history) if not each.is_image))


def _images(history: History) -> list[Media]:
    return [each for each in media.media_in(history) if each.is_image]


def _identity(image: Media) -> bytes:
    digest = hashlib.sha256()
    for chunk in text.chunks(image.source):
        digest.update(chunk.encode())
    return digest.digest()


def _measure(error: ParsedError, image: Media) -> int:
    """The image's size in the error's own terms. It is 0 for a link or a file id, as nothing here fetches one."""
    if not image.address.startswith("data:"):
        return 0
    width, height = _dimensions(image)
    if error.says(_IN_BYTES) or not width:
        return len(image.source)
    return max(width, height) if error.says(_BY_SIDE) else width * height


def _dimensions(image: Media) -> tuple[int, int]:
    encoded = text.head(image.source, _HEADER_CHARACTERS).partition(",")[2]
    try:
        return _dimensions_in(binascii.a2b_base64(encoded[: len(encoded) // 4 * 4]))
    except (ValueError, IndexError, struct.error):
        return 0, 0


def _dimensions_in(data: bytes) -> tuple[int, int]:
    if data.startswith(b"\x89PNG"):
        width, height = struct.unpack_from(">II", data, 16)
    elif data.startswith(b"GIF8"):
        width, height = struct.unpack_from("<HH", data, 6)
    elif data.startswith(b"\xff\xd8"):
        at = 2
        while data[at + 1] not in _JPEG_FRAME_MARKERS:
            at += 2 + struct.unpack_from(">H", data, at + 2)[0]
        height, width = struct.unpack_from(">HH", data, at + 5)
    else:
        width = height = 0
    return width, height
