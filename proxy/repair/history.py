"""A request under repair.

Items stay the bytes that came. One is read when a rule looks at it, and written anew only if the rule puts it back.
"""

import hashlib
from array import array
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from proxy.wire.codec import Bytes, Json, Reader, as_object, encode
from proxy.wire.request import Request, opening_of, write_body

Piece = Raw | Bytes
"""The JSON of an item, or of a top-level field."""
Fingerprint = tuple[int, bytes]
"""A piece's size and its hash. The size spares most pieces from being hashed."""

_LONG_BYTES = 256 * 1024
_DEEPEST_TEXT = 4
_MOST_TOUCHED = 64
_DROPPED = b"{ }"
_read_value = Reader[Any](object).read
_read_object = Reader(dict[str, Raw]).read
_read_array = Reader(list[Raw]).read


class History:
    """Positions hold still until `settle`: a dropped item reads as empty, and an inserted one is not yet there."""

    def __init__(self, request: Request, fields: Json) -> None:
        self.request = request
        self.repairs: Counter[str] = Counter()
        self.answered_tools: list[str] = []
        """The tools whose calls were given an output."""
        self.has_new_quotes = False
        self.touched: deque[Fingerprint] = deque(maxlen=_MOST_TOUCHED)
        """The latest pieces that were changed, as they were before."""
        self._fields = fields
        self._pieces: list[Piece] = fields["input"] if isinstance(fields.get("input"), list) else []
        self._insertions: dict[int, list[Piece]] = {}

    def __len__(self) -> int:
        return len(self._pieces)

    def __iter__(self) -> Iterator[Json]:
        return (_read(piece) or {} for piece in self._pieces)

    def at(self, position: int) -> Json:
        """A copy of the item, or an empty one if there is none."""
        return (_read(self._pieces[position]) if 0 <= position < len(self) else None) or {}

    def backwards(self) -> Iterator[tuple[int, Json]]:
        return ((position, self.at(position)) for position in reversed(range(len(self))))

    def where(self, test: Callable[[Json], object]) -> Sequence[int]:
        return positions(position for position, item in enumerate(self) if test(item))

    def put(self, position: int, item: Json) -> None:
        self._replace(position, msgspec.json.encode(item))

    def edit_each(self, edit: Callable[[Json], object]) -> int:
        """Put back each item that `edit` says it has changed, and count them."""
        edited = 0
        for position, item in enumerate(self):
            if edit(item):
                self.put(position, item)
                edited += 1
        return edited

    def map(self, change: Callable[[Json], Json]) -> int:
        """Put back what `change` makes of each item, if that differs, and count those."""
        changed = 0
        for position, item in enumerate(self):
            if (new := change(item)) != item:
                self.put(position, new)
                changed += 1
        return changed

    def drop(self, position: int) -> None:
        self._replace(position, _DROPPED)

    def insert(self, before: int, item: Json) -> None:
        self._insertions.setdefault(before, []).append(msgspec.json.encode(item))

    def move(self, position: int, before: int) -> None:
        self._insertions.setdefault(before, []).append(self._pieces[position])
        self.drop(position)

    def make_list(self) -> bool:
        """Items can only be added to a list, and `input` may be a string, or absent. True if it was a string."""
        given = self._fields.get("input")
        is_text = isinstance(given, Raw) and opening_of(given) == '"'
        if is_text and len(self._fields["input"]) > len('""'):
            self._pieces.append(msgspec.json.encode({"type": "message", "role": "user", "content": given}))
        self._fields["input"] = self._pieces
        return is_text

    def prepend(self, items: bytes) -> None:
        self.make_list()
        self._pieces[:0] = _read_array(b"[%s]" % items) or []

    def settle(self) -> None:
        if self._insertions or any(piece is _DROPPED for piece in self._pieces):
            self._pieces[:] = [
                piece
                for position, old in enumerate([*self._pieces, _DROPPED])
                for piece in (*self._insertions.pop(position, ()), old)
                if piece is not _DROPPED
            ]

    def has_field(self, name: str) -> bool:
        return name in self._fields

    def field(self, name: str) -> Any:
        return _read(self._fields[name]) if name in self._fields else None

    def set_field(self, name: str, value: object) -> None:
        """None removes the field."""
        self._fields[name] = Raw(msgspec.json.encode(value))
        if value is None:
            del self._fields[name]

    def drop_field(self, name: str) -> None:
        self.touched.append(self._field_fingerprint(name))
        del self._fields[name]

    def rewrite_json(self, rewrite: Callable[[Piece], tuple[Bytes, int]], fields: Iterable[str]) -> int:
        """Pass every item and these fields through `rewrite`, which says how many changes it made."""
        total = 0
        for position in range(len(self)):
            rewritten, changes = rewrite(self._pieces[position])
            if changes:
                self._replace(position, rewritten)
                total += changes
        for name in fields:
            if isinstance(self._fields.get(name), Raw):
                rewritten, changes = rewrite(self._fields[name])
                if changes:
                    self.touched.append(self._field_fingerprint(name))
                    self._fields[name] = Raw(rewritten)
                    total += changes
        return total

    def field_names(self) -> list[str]:
        return list(self._fields)

    def fingerprint(self, position: int) -> Fingerprint:
        piece = self._pieces[position]
        return len(piece), hashlib.sha256(piece).digest()

    def fingerprints(self, is_wanted: Callable[[int], bool]) -> Iterator[tuple[int, Fingerprint]]:
        """The position and fingerprint of each piece whose size is wanted. A field's position is -1."""
        for name, value in self._fields.items():
            if isinstance(value, Raw) and is_wanted(len(value)):
                yield -1, self._field_fingerprint(name)
        yield from ((at, self.fingerprint(at)) for at, piece in enumerate(self._pieces) if is_wanted(len(piece)))

    def prefixes(self) -> Iterator[Fingerprint]:
        """A fingerprint of the first item, of the first two, and so on. A later turn of a session shares them."""
        given = self._fields.get("input")
        size, digest = 0, hashlib.sha256(b"prefix")
        for piece in [given] if isinstance(given, Raw) else self._pieces:
            digest.update(piece)
            yield (size := size + len(piece)), digest.digest()

    def digest(self) -> Fingerprint:
        """The last of these, which covers all the items."""
        return max(self.prefixes(), default=(0, b""))

    def size(self) -> int:
        return sum(map(len, self._pieces)) + sum(
            len(value) for value in self._fields.values() if isinstance(value, Raw)
        )

    def write(self) -> Bytes:
        """The body. This uses the history up."""
        self.settle()
        return write_body(self._fields)

    def _replace(self, position: int, piece: Piece) -> None:
        if self._pieces[position] is not _DROPPED:
            self.touched.append(self.fingerprint(position))
            self._pieces[position] = piece

    def _field_fingerprint(self, name: str) -> Fingerprint:
        # Whether `temperature` is taken depends on the reasoning effort, and on the model that a stored prompt names.
        digest = hashlib.sha256(encode([name, self.field("reasoning"), as_object(self.field("prompt")).get("version")]))
        digest.update(self._fields[name])
        return len(self._fields[name]), digest.digest()


def positions(found: Iterable[int]) -> Sequence[int]:
    """A fifth of the size of a list."""
    return array("L", found)


def _read(piece: Piece, depth: int = 0) -> Any:
    """The value, in which each long string is still a view of its JSON."""
    if len(piece) < _LONG_BYTES:
        return _read_value(piece)
    if depth < _DEEPEST_TEXT and opening_of(piece) == "{":
        return {name: _read(inner, depth + 1) for name, inner in (_read_object(piece) or {}).items()}
    if depth < _DEEPEST_TEXT and opening_of(piece) == "[":
        return [_read(inner, depth + 1) for inner in _read_array(piece) or []]
    return piece
