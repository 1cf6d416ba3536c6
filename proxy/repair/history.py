"""A request under repair: its items, its tools and its parameters.

Each of those is a *piece*, and stays the bytes that came. It is read when a rule looks at it, and written anew only if
the rule puts it back. The cache knows a piece by its fingerprint.
"""

import hashlib
from array import array
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec import Raw

from proxy.wire.body import opening_of, write_body
from proxy.wire.codec import Bytes, Json, Reader, as_object, encode
from proxy.wire.request import Request

Piece = Raw | Bytes
Fingerprint = tuple[int, bytes]
"""A piece's size and its hash. The size spares most pieces from being hashed."""
Path = tuple[str, ...]
"""Names a parameter: `("temperature",)`, or `("reasoning", "effort")`."""

NOT_AN_ITEM = -1
"""The position of a tool or a parameter."""
TEXT_INPUT: Fingerprint = (0, b"text input")
"""Stands for every `input` that is a string, since a server that refuses one refuses all."""

_LONG_BYTES = 256 * 1024
_DEEPEST_TEXT = 4
_MOST_TOUCHED = 64
_DROPPED = b"{ }"
_SAMPLING = (("temperature",), ("top_p",))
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
        self._items: list[Piece] = fields["input"] if isinstance(fields.get("input"), list) else []
        self._insertions: dict[int, list[Piece]] = {}

    # Items.

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Json]:
        return (_read(piece) or {} for piece in self._items)

    def at(self, position: int) -> Json:
        """A copy of the item, or an empty one if there is none."""
        if not 0 <= position < len(self):
            return {}
        return _read(self._items[position]) or {}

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
        self._insertions.setdefault(before, []).append(self._items[position])
        self.drop(position)

    def make_list(self) -> bool:
        """Items can only be added to a list, and `input` may be a string, or absent. True if it was a string."""
        given = self._fields.get("input")
        is_text = isinstance(given, Raw) and opening_of(given) == '"'
        if is_text and len(self._fields["input"]) > len('""'):
            self._items.append(msgspec.json.encode({"type": "message", "role": "user", "content": given}))
        self._fields["input"] = self._items
        return is_text

    def prepend(self, items: bytes) -> None:
        self.make_list()
        self._items[:0] = _read_array(b"[%s]" % items) or []

    def settle(self) -> None:
        """Carry out the drops and insertions."""
        if not self._insertions and not any(piece is _DROPPED for piece in self._items):
            return
        settled: list[Piece] = []
        for position, piece in enumerate([*self._items, _DROPPED]):
            settled += self._insertions.pop(position, ())
            if piece is not _DROPPED:
                settled.append(piece)
        self._items[:] = settled

    @contextmanager
    def only_first(self, count: int) -> Iterator[None]:
        """Within this block, the history ends after so many items."""
        later = self._items[count:]
        del self._items[count:]
        yield
        self.settle()
        self._items += later

    # Tools.

    def edit_tools(self, edit: Callable[[Json], object]) -> int:
        """Like `edit_each`, for the entries of `tools`. One that `edit` has emptied is removed."""
        kept: list[object] = []
        edited = 0
        for piece in self._tools():
            tool = _read(piece)
            if not isinstance(tool, dict) or not edit(tool):
                kept.append(piece)
                continue
            self.touched.append(_fingerprint(piece))
            edited += 1
            if tool:
                kept.append(tool)
        if edited:
            self._fields["tools"] = Raw(msgspec.json.encode(kept))
        return edited

    def _tools(self) -> list[Raw]:
        return _read_array(self._fields.get("tools", b"[]")) or []

    # Parameters.

    def parameters(self) -> Iterator[tuple[Path, Raw]]:
        """Each field that is not a list of items, and then each of its members if it is an object."""
        for name, value in list(self._fields.items()):
            if isinstance(value, Raw):
                yield (name,), value
                yield from (((name, member), inner) for member, inner in _members(value).items())

    def has(self, *path: str) -> bool:
        return self._parameter(path) is not None

    def get(self, *path: str) -> Any:
        value = self._parameter(path)
        return None if value is None else _read(value)

    def set(self, path: Path, value: object) -> None:
        """None removes the parameter, and with it an object that has nothing else."""
        self.touched.append(self._parameter_fingerprint(path, self._parameter(path) or b""))
        name = path[0]
        if len(path) > 1:
            members: Json = {**_members(self._fields[name]), path[1]: value}
            if value is None:
                del members[path[1]]
            value = members or None
        if value is None:
            self._fields.pop(name, None)
        else:
            self._fields[name] = Raw(msgspec.json.encode(value))

    def _parameter(self, path: Path) -> Raw | None:
        value = self._fields.get(path[0])
        if not isinstance(value, Raw):
            return None
        return _members(value).get(path[1]) if len(path) > 1 else value

    # The whole.

    def rewrite_json(self, rewrite: Callable[[Piece], tuple[Bytes, int]], fields: Iterable[str]) -> int:
        """Pass every item and these fields through `rewrite`, which says how many changes it made."""
        total = 0
        for position in range(len(self)):
            rewritten, changes = rewrite(self._items[position])
            if changes:
                self._replace(position, rewritten)
                total += changes
        for name in fields:
            value = self._parameter((name,)) or b""
            rewritten, changes = rewrite(value)
            if changes:
                self.touched.append(self._parameter_fingerprint((name,), value))
                self._fields[name] = Raw(rewritten)
                total += changes
        return total

    def fingerprint(self, position: int) -> Fingerprint:
        return _fingerprint(self._items[position])

    def fingerprints(self, is_wanted: Callable[[int], bool]) -> Iterator[tuple[int, Fingerprint]]:
        """The position and fingerprint of each piece whose size is wanted."""
        parameters: dict[Path, Piece] = {("instructions",): b""}  # some servers refuse its absence
        parameters.update(self.parameters())
        for path, value in parameters.items():
            if is_wanted(len(value)):
                yield NOT_AN_ITEM, self._parameter_fingerprint(path, value)
        if self.has("input") and is_wanted(TEXT_INPUT[0]):
            yield NOT_AN_ITEM, TEXT_INPUT
        for tool in self._tools():
            if is_wanted(len(tool)):
                yield NOT_AN_ITEM, _fingerprint(tool)
        for position, item in enumerate(self._items):
            if is_wanted(len(item)):
                yield position, _fingerprint(item)

    def prefixes(self) -> Iterator[Fingerprint]:
        """A fingerprint of the first item, of the first two, and so on. A later turn of a session shares them."""
        text_input = self._parameter(("input",))
        size = 0
        digest = hashlib.sha256(encode([self.get("previous_response_id"), self.request.conversation_id]))
        for piece in [text_input] if text_input else self._items:
            size += len(piece)
            digest.update(piece)
            yield size, digest.digest()

    def digest(self) -> Fingerprint:
        """The last of the prefixes, which covers all the items."""
        return max(self.prefixes(), default=(0, b""))

    def size(self) -> int:
        fields = (value for value in self._fields.values() if isinstance(value, Raw))
        return sum(map(len, self._items)) + sum(map(len, fields))

    def write(self) -> Bytes:
        """The body. This uses the history up."""
        self.settle()
        return write_body(self._fields)

    def _replace(self, position: int, piece: Piece) -> None:
        if self._items[position] is not _DROPPED:
            self.touched.append(self.fingerprint(position))
            self._items[position] = piece

    def _parameter_fingerprint(self, path: Path, value: Piece) -> Fingerprint:
        # What is taken depends on the model, which a stored prompt may name. Sampling also depends on the reasoning.
        prompt_version = as_object(self.get("prompt")).get("version")
        reasoning = self.get("reasoning") if path in _SAMPLING else None
        digest = hashlib.sha256(encode([path, prompt_version, reasoning]))
        digest.update(value)
        return len(value), digest.digest()


def positions(found: Iterable[int]) -> Sequence[int]:
    """Collects positions in a fifth of the memory that a list would take."""
    return array("L", found)


def _fingerprint(piece: Piece) -> Fingerprint:
    return len(piece), hashlib.sha256(piece).digest()


def _members(value: Raw) -> dict[str, Raw]:
    """The members of a JSON object. Any other value has none."""
    if opening_of(value) != "{":
        return {}
    return _read_object(value) or {}


def _read(piece: Piece, depth: int = 0) -> Any:
    """The value, in which each long string is still a view of its JSON."""
    if len(piece) < _LONG_BYTES:
        return _read_value(piece)
    if depth < _DEEPEST_TEXT and opening_of(piece) == "{":
        return {name: _read(inner, depth + 1) for name, inner in (_read_object(piece) or {}).items()}
    if depth < _DEEPEST_TEXT and opening_of(piece) == "[":
        return [_read(inner, depth + 1) for inner in _read_array(piece) or []]
    return piece
