"""Text that grows a token at a time."""

_BLOCK_CHARS = 1024


class GrowingText:
    """It keeps blocks of equal length. A `StringIO` would take four bytes a character, and a list of tokens fifteen."""

    def __init__(self) -> None:
        self._blocks: list[str] = []
        self._tail = ""

    def __len__(self) -> int:
        return len(self._blocks) * _BLOCK_CHARS + len(self._tail)

    def add(self, piece: str) -> None:
        self._tail = tail = self._tail + piece
        if len(tail) >= _BLOCK_CHARS:
            whole = len(tail) - len(tail) % _BLOCK_CHARS
            self._blocks += [tail[start : start + _BLOCK_CHARS] for start in range(0, whole, _BLOCK_CHARS)]
            self._tail = tail[whole:]

    def slice(self, start: int = 0, end: int | None = None) -> str:
        end = len(self) if end is None else end
        first, last = min(start // _BLOCK_CHARS, len(self._blocks)), end // _BLOCK_CHARS
        text = "".join(self._blocks[first : last + 1]) + (self._tail if last >= len(self._blocks) else "")
        return text[start - first * _BLOCK_CHARS : max(0, end - first * _BLOCK_CHARS)]
