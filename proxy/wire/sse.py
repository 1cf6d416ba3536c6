"""Server-sent events as raw frames, so that what leaves can be the bytes that came."""

import re

_BLANK_LINE = re.compile(rb"(?:\r\n|\r(?!\n)|\n)(?:\r\n|\r(?=[^\n])|\n)")
_LONGEST_BLANK_LINE = len(b"\r\n\r\n")
_BOM = b"\xef\xbb\xbf"


class Framer:
    """Cuts a byte stream into frames, each with its closing blank line."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        searched = max(0, len(self.pending) - _LONGEST_BLANK_LINE + 1)
        self.pending += chunk
        ends = self._frame_ends(searched)
        if not ends:
            return []
        whole = bytes(self.pending[: ends[-1]])
        del self.pending[: ends[-1]]
        return [whole[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def _frame_ends(self, start: int) -> list[int]:
        if self.pending.find(b"\r", start) >= 0:
            return [blank.end() for blank in _BLANK_LINE.finditer(self.pending, start)]
        # The usual line end. `find` is some twenty times faster than the pattern.
        ends = []
        while (start := self.pending.find(b"\n\n", start) + 2) > 1:
            ends.append(start)
        return ends


def field(frame: bytes, name: bytes) -> bytes | None:
    """The value of a frame's field, with its lines joined."""
    lines = (line.partition(b":") for line in frame.removeprefix(_BOM).splitlines())
    values = [value.removeprefix(b" ") for key, _, value in lines if key == name]
    return b"\n".join(values) if values else None


def frame(name: str, data: bytes) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), data)


def with_data(frame: bytes, data: bytes) -> bytes:
    others = [line for line in frame.removeprefix(_BOM).splitlines() if line and not line.startswith(b"data:")]
    return b"\n".join([*others, b"data: " + data]) + b"\n\n"


def comment(text: bytes, *, beside: bytes) -> bytes:
    """A comment for a stream whose frames look like `beside`.

    After an `id:` field, openai-python takes any blank line for an event and crashes on its empty data.
    There the comment has no blank line, and becomes a line of the next frame.
    """
    has_ids = beside.startswith(b"id:") or b"\nid:" in beside
    return b": " + text + (b"\n" if has_ids else b"\n\n")
