"""Server-sent events as raw frames, so that what leaves can be the bytes that came."""

import re
from itertools import pairwise

_BLANK_LINE = re.compile(rb"(?:\r\n|\r(?!\n)|\n)(?:\r\n|\r(?=[^\n])|\n)")
_LONGEST_BLANK_LINE = len(b"\r\n\r\n")
_CR = ord("\r")  # `in` finds a number several times faster than it finds bytes
_BOM = b"\xef\xbb\xbf"


class Framer:
    """Cuts a byte stream into frames, each with its closing blank line."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        if self.pending or _CR in chunk:
            searched = max(0, len(self.pending) - _LONGEST_BLANK_LINE + 1)
            self.pending += chunk
            if self.pending.find(b"\r", searched) >= 0:
                return self._cut_at_any_blank_line(searched)
            if self.pending.find(b"\n\n", searched) < 0:
                return []
            chunk, self.pending = bytes(self.pending), bytearray()
        if chunk.find(b"\n\n") == len(chunk) - 2 >= 0:  # one whole frame, as nearly every token comes
            return [chunk]
        *frames, rest = chunk.split(b"\n\n")
        self.pending += rest
        return [frame + b"\n\n" for frame in frames]

    def _cut_at_any_blank_line(self, searched: int) -> list[bytes]:
        """Lines may also end in CRLF or CR. The pattern is many times slower than a split."""
        ends = [0, *(blank.end() for blank in _BLANK_LINE.finditer(self.pending, searched))]
        frames = [bytes(self.pending[start:end]) for start, end in pairwise(ends)]
        del self.pending[: ends[-1]]
        return frames


def field(frame: bytes, name: bytes) -> bytes | None:
    """The value of a frame's field, with its lines joined."""
    lines = (line.partition(b":") for line in frame.removeprefix(_BOM).splitlines())
    values = [value.removeprefix(b" ") for key, _, value in lines if key == name]
    return b"\n".join(values) if values else None


def frame(name: str, data: bytes) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (b" ".join(name.encode().splitlines()), data)


def comment(text: bytes) -> bytes:
    """With no blank line after it: openai-go, and openai-python after an `id:`, would take that for an empty event."""
    return b": " + text + b"\n"
